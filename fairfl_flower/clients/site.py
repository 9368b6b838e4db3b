"""The NumPyClient that every site runs, whatever the method."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from flwr.client import NumPyClient
from flwr.common import NDArrays, Scalar

from fairfl_flower.clients import adversaries
from fairfl_flower.clients.compute import pick_device, repeatable
from fairfl_flower.clients.conditions import conditions
from fairfl_flower.clients.evaluation import count_results
from fairfl_flower.clients.local import Local
from fairfl_flower.clients.offsets import fit_offsets
from fairfl_flower.clients.state import SiteState
from fairfl_flower.config import Experiment
from fairfl_flower.datasets.examples import Examples
from fairfl_flower.datasets.schema import Schema, describe
from fairfl_flower.datasets.splits import SiteData
from fairfl_flower.metrics.scores import ScoreCounts
from fairfl_flower.models import build_model, get_weights, set_weights, trainable_names
from fairfl_flower.randomness import keyed_rng, keyed_seed
from fairfl_flower.trees import Tree, flatten, unflatten

Fields = dict[str, Scalar]


@dataclass
class SiteClient(NumPyClient):
    """Arrays come and go as Flower's list, the model's first; the `outline` field names them."""

    data: SiteData
    state: SiteState
    experiment: Experiment
    agreed: Schema | None
    # The method's half at a site, and its settings.
    hooks: type[Local]
    settings: Any

    def get_properties(self, config: Mapping[str, Scalar]) -> Fields:
        return {"outline": flatten(describe(self.data).model_dump())[0]}

    def fit(self, parameters: NDArrays, config: Mapping[str, Scalar]) -> tuple[NDArrays, int, Fields]:
        """Validates the received model and, if the site is selected, trains it."""
        request = unflatten(str(config["outline"]), parameters)
        outline, arrays = flatten(self._answer(request, "train", lambda local: self._fit(local, request)))
        return arrays, len(self.data.rows["train"]), {"outline": outline}

    def evaluate(self, parameters: NDArrays, config: Mapping[str, Scalar]) -> tuple[float, int, Fields]:
        """The closing exchange, and the only code that reads the test split."""

        def results(local: Local) -> Tree:
            test = Examples.of(self.data, "test", local.train.schema)
            logits, offsets = local.logits(test), None
            if self.experiment.training.site_offsets:
                offsets = fit_offsets(local.logits(local.validation), local.validation).tolist()
                logits = logits + logits.new_tensor(offsets)
            return {
                "offsets": offsets,
                "validation": local.measure(local.validation).to_tree(),
                "test": count_results(logits, test).to_tree(),
                "scores": ScoreCounts.tally(logits.numpy(), test.groups, len(test.schema.strata)).to_tree(),
            }

        reply = self._answer(unflatten(str(config["outline"]), parameters), "test", results)
        n = sum(reply["test"]["n"])
        return sum(reply["test"]["loss"]) / n if n else float("nan"), n, {"outline": flatten(reply)[0]}

    def query(self, parameters: NDArrays, config: Mapping[str, Scalar]) -> tuple[NDArrays, Fields]:
        """One of the further exchanges that the method declares."""
        request = unflatten(str(config["outline"]), parameters)
        if (topic := request["topic"]) not in self.hooks.queries:
            raise ValueError(f"'{topic}' is not among {self.hooks.__name__}.queries")
        digest = hashlib.sha256(str(config["outline"]).encode())
        for array in parameters:
            digest.update(array.tobytes())
        name = f"{topic}-{digest.hexdigest()[:16]}"
        outline, arrays = flatten(self._answer(request, name, lambda local: getattr(local, topic)()))
        return arrays, {"outline": outline}

    def _fit(self, local: Local, request: Tree) -> Tree:
        validation = local.measure(local.validation)
        device = conditions(self.experiment, local.site, local.round)
        if not (request["selected"] and device.available):
            return {"validation": validation.to_tree(), "update": None}
        training = local.measure(local.train).to_tree() if local.measures_training else None
        adversary = self.experiment.clients.adversaries.get(local.site)
        local.start(validation)
        if adversaries.trains(adversary):
            local.learn()
        extra = local.finish()
        self.state.remember(local.round, local.memory)
        rng = keyed_rng(self.experiment.seed, local.site, local.round, "adversary")
        model = adversaries.tamper(
            request["model"], get_weights(local.model), trainable_names(local.model), adversary, rng
        )
        seconds = device.seconds(
            examples=len(local.train) * self.experiment.training.local_epochs,
            megabytes=float(np.sum([array.nbytes for array in model.values()])) / 1e6,
            cold=self.state.last_trained_before(local.round) != local.round - 1,
        )
        update = {"model": model, "training": training, "extra": extra, "seconds": seconds}
        return {"validation": validation.to_tree(), "update": update}

    def _answer(self, request: Tree, name: str, work: Callable[[Local], Tree]) -> Tree:
        def compute() -> Tree:
            seed = keyed_seed(self.experiment.seed, self.data.name, request["round"], name)
            with repeatable(self.experiment.runtime.threads, seed, pick_device(self.experiment.runtime)):
                return work(self._local(request))

        return self.state.once(request["round"], name, compute)

    def _local(self, request: Tree) -> Local:
        if (schema := self.agreed) is None:
            raise ValueError("the request carries no schema")
        experiment, site, device = self.experiment, self.data.name, pick_device(self.experiment.runtime)
        model = build_model(experiment.model, schema.shape, len(schema.classes), experiment.seed)
        if request["model"] is not None:
            set_weights(model, request["model"])
        adversary = experiment.clients.adversaries.get(site)
        return self.hooks(
            site=site,
            round=request["round"],
            experiment=experiment,
            settings=self.settings,
            instruction=request.get("instruction", {}),
            memory=self.state.recall(request["round"]),
            model=model.to(device),
            device=device,
            train=adversaries.poison(Examples.of(self.data, "train", schema), adversary),
            validation=Examples.of(self.data, "validation", schema),
        )
