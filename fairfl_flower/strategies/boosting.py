"""Federated XGBoost, with MWR's group weights as sample weights when `eta` is above 0.

Bagging: every site grows trees on the global model, and the server appends them all in the sites' order.
Their outputs add up, so the step size is divided by the number of sites that train.
Cyclic: one site grows trees in each round, in turn.

`training.lr` is the step size, and `training.local_epochs` the boosting rounds that a site adds.
A site sends only its new trees. Lambda moves once a round, by the received model's group losses.

It needs `model.name: xgboost` and the `xgboost` extra.
"""

from typing import Annotated, Any

import torch
from pydantic import Field, PositiveInt

from fairfl_flower.config.former import Formerly
from fairfl_flower.errors import UserError
from fairfl_flower.federation import Round, Tree, Update, Weights
from fairfl_flower.models import get_weights, set_weights
from fairfl_flower.models.trees import BoostedTrees, trees_of, with_trees
from fairfl_flower.reweighting import Target
from fairfl_flower.strategies.mwr import MWR, MWRSite
from fairfl_flower.trees import non_finite


class BoostingSite(MWRSite):
    class Instruction(MWRSite.Instruction):
        sites: PositiveInt

    model: BoostedTrees

    @classmethod
    def why_not_private(cls, settings: Any) -> str | None:
        return "a tree's splits and leaves are read straight off the records, with no gradient to clip"

    def learn(self) -> None:
        self.update_lambda(self.measure(self.train))
        old = len(trees_of(get_weights(self.model)))
        inputs = torch.cat([batch.inputs for batch in self.train.batches(4096, self.train.fixed_seed)])
        self.model.grow(
            inputs,
            self.train.labels,
            self.task.example_weights(self.weights, torch.from_numpy(self.train.groups)).numpy(),
            self.experiment.training.local_epochs,
            eta=self.lr / self.instruction["sites"],
            max_depth=self.settings.max_depth,
            alpha=self.settings.l1,
        )
        grown = get_weights(self.model)
        set_weights(self.model, with_trees(grown, trees_of(grown)[old:]))


class Bagging(MWR):
    class Settings(MWR.Settings):
        target: Annotated[Target, Formerly("observed")] = "observed"
        """`uniform` starts with sample weights that give every group the same total."""
        eta: float = Field(default=0, ge=0, le=1)
        """Above 0, MWR's group weights are the sample weights. They move once a round, so try 0.1."""
        l1: float = Field(default=0, ge=0)
        """XGBoost's L1 penalty on leaf values."""
        max_depth: int = Field(default=4, ge=1, le=16)
        """The depth of a tree."""

    local = BoostingSite
    grows_trees = needs_one_class = True

    def setup(self) -> None:
        experiment = self.federation.experiment
        if experiment.training.output == "mean":
            raise UserError("training.output: trees cannot be averaged over rounds. Use last.")
        if any(adversary.kind != "label-flip" for adversary in experiment.clients.adversaries.values()):
            raise UserError("clients.adversaries: only label-flip applies to trees.")

    def instruct(self, round: Round, site: str) -> Tree:
        return {"p": self.p, "sites": len(round.selected)}

    def aggregate(self, round: Round, updates: list[Update]) -> Weights:
        new = [tree for update in updates for tree in trees_of(update.model)]
        return with_trees(updates[0].model, trees_of(round.model) + new)

    def fault_in(self, model: Weights, like: Weights) -> str | None:
        trees = trees_of(model)
        if not trees or len(trees) % len(self.federation.schema.classes):
            return f"its {len(trees)} trees are not whole rounds of one for each class"
        return next((f"a tree's '{path}' is not finite" for path in non_finite(trees)), None)


class Cyclic(Bagging):
    def setup(self) -> None:
        super().setup()
        if self.federation.experiment.training.participation < 1:
            raise UserError(
                "training.participation does not apply to xgboost-cyclic: one site trains a round."
            )

    def select(self, round: Round) -> list[str]:
        sites = self.federation.sites
        return [sites[(round.number - 1) % len(sites)]]
