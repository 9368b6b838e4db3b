"""The server's side of `fairfl evaluate`: the sites describe their data, and then test a finished model."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Self

from pydantic import BaseModel

from fairfl_flower.config import Experiment, StrategySettings
from fairfl_flower.datasets.drift.usual import Usual
from fairfl_flower.datasets.names import some
from fairfl_flower.datasets.schema import Description
from fairfl_flower.datasets.suitability import regrouped, shifts, unfamiliar
from fairfl_flower.errors import UserError
from fairfl_flower.protocol.receipt import Receipt
from fairfl_flower.provenance import Lineage, Origin
from fairfl_flower.runtime.drift import drift
from fairfl_flower.runtime.earlier import WHY_UNLISTED, briefing_of, unlisted_sites
from fairfl_flower.runtime.lineage import write_provenance
from fairfl_flower.runtime.results import Standing, write_results
from fairfl_flower.runtime.roll_call import call_roll, left_out_notes
from fairfl_flower.runtime.run_folder import RunFolder
from fairfl_flower.runtime.scoring import Fitted, score
from fairfl_flower.runtime.site_notes import sites_notes
from fairfl_flower.security.sealed_grid import SealedGrid
from fairfl_flower.storage import load_state, save_state
from fairfl_flower.trees import Tree

KIND = "evaluation"
TEST_ALL = "To test on all the records anyway, add --set dataset.test_share=1."
SAME_IDS = "If these are other people with the same ids, start each id with its site's name."
ON_TEST_SPLIT = "The model of {run} was tested, with no training, on the test split that it held out."
FLATTERED = "{sites} helped to train this model. Records that it trained on flatter these results."
_MODELS: dict[str, type[BaseModel]] = {"origin": Origin, "lineage": Lineage, "usual": Usual}


class DataChanged(UserError):
    """The run's test split cannot be drawn again."""


@dataclass(frozen=True)
class Evaluation:
    """All that it needs of the finished run, whose folder may then move."""

    run: str
    fitted: Fitted
    # How the run's sites described their data, if its checkpoint is still there.
    trained_on: Mapping[str, Description]
    # Whether the sites draw that run's test split again, rather than test other data.
    held_out: bool
    warnings: list[str]
    # An evaluation from before these were kept has none of them.
    origin: Origin | None = None
    lineage: Lineage | None = None
    usual: Usual | None = None
    # The run's own test results, by site. Empty where they are of another model.
    results: Tree = field(default_factory=dict)
    # The sites or files that are known to have helped train the model.
    returning: list[str] = field(default_factory=list)

    def save(self, folder: RunFolder) -> None:
        described = {site: each.model_dump() for site, each in self.trained_on.items()}
        stored = vars(self) | {"fitted": self.fitted.to_tree(), "trained_on": described}
        stored |= {key: each.model_dump(mode="json") for key in _MODELS if (each := getattr(self, key))}
        save_state(folder.evaluation_file, KIND, stored)

    @classmethod
    def of(cls, folder: RunFolder) -> Self:
        stored = load_state(folder.evaluation_file, KIND)
        described = {site: Description.model_validate(each) for site, each in stored["trained_on"].items()}
        stored |= {"fitted": Fitted.from_tree(stored["fitted"]), "trained_on": described}
        stored |= {
            key: stored.get(key) and model.model_validate(stored[key]) for key, model in _MODELS.items()
        }
        return cls(**stored)

    def suited_to(self, descriptions: Mapping[str, Description]) -> Fitted:
        """Raises UserError unless the model can be tested on what the sites describe."""
        changed = [
            site
            for site, view in descriptions.items()
            if self.held_out and not (site in self.trained_on and self.trained_on[site].of_same_data(view))
        ]
        if changed:
            raise DataChanged(
                f"The data of {some(changed)}, or how it is read or split, has changed since {self.run}, so "
                f"its test split cannot be drawn again. {TEST_ALL}"
            )
        if self.lineage and not any(view.examples or view.privacy for view in descriptions.values()):
            raise UserError(
                f"The model of {self.run} trained on every patient in this data, so none is left to test "
                f"it. {SAME_IDS} {TEST_ALL}"
            )
        return replace(self.fitted, schema=regrouped(self.fitted.schema, descriptions))

    def unchecked(self, descriptions: Mapping[str, Description], deployed: bool) -> list[str]:
        """The sites whose test patients the model may have trained on."""
        if self.held_out:
            return []
        return unlisted_sites(self.lineage, descriptions, deployed) if self.lineage else list(descriptions)

    def notes_for(self, descriptions: Mapping[str, Description], deployed: bool) -> Iterator[str]:
        if self.fitted.site_models:
            yield f"The results at {some(self.fitted.site_models)} are those of the site's own model."
        if self.held_out:
            yield ON_TEST_SPLIT.format(run=self.run)
            return
        yield f"The model of {self.run} was tested, with no training."
        if unchecked := self.unchecked(descriptions, deployed):
            why = f" {WHY_UNLISTED}" * bool(self.lineage)
            yield f"Nothing checks that the patients of {some(unchecked)} are new to it.{why}"
        told = self.left_out(descriptions)
        counts = [
            f"{each['records']:,} records"
            + f" of {each['patients'] or 0:,} patients" * bool(each["patients"])
            + f" at {site}"
            for site, each in told.items()
            if each["records"]
        ]
        if counts:
            others = any(each["patients"] for site, each in told.items() if site not in self.results)
            yield f"Left out, as they helped to train the model: {some(counts)}." + f" {SAME_IDS}" * others
        if silent := [site for site, each in told.items() if each["records"] is None]:
            yield f"{some(silent)} left out any patients who helped to train it, but withheld how many."
        if self.usual is None or (self.usual.filled is None and not self.usual.noised):
            yield (
                f"{self.run} has no full record of its inputs, so drift in their categories, or in an "
                "image's or signal's contrast and grain, may go unseen."
            )

    def left_out(self, descriptions: Mapping[str, Description]) -> dict[str, Tree]:
        """Of the sites that could tell whom the model trained on."""
        return {
            site: view.history.model_dump(include={"records", "patients"})
            for site, view in descriptions.items()
            if view.history and view.history.listed and not self.held_out
        }

    def warnings_for(self, descriptions: Mapping[str, Description], deployed: bool) -> list[str]:
        if self.held_out:
            return self.warnings
        unchecked = self.unchecked(descriptions, deployed)
        flattered = [
            site for site in self.returning if site in unchecked or (unchecked and site not in descriptions)
        ]
        return (
            self.warnings
            + [FLATTERED.format(sites=some(flattered))] * bool(flattered)
            + unfamiliar(self.fitted.schema, descriptions)
            + shifts(self.trained_on, descriptions)
        )


def as_sent_to_sites(experiment: Experiment) -> Experiment:
    """Without the method, which a site then need not have, and with nothing left to fit."""
    training = experiment.training.model_copy(update={"site_offsets": False})
    # The model's classes settle whether the sites' labels agree.
    clients = experiment.clients.model_copy(update={"disjoint_labels": True})
    sections = {"strategy": StrategySettings(name="fedavg"), "training": training, "clients": clients}
    # There is no sum, and the test results are all that is asked for.
    privacy = experiment.privacy.model_copy(update={"secure_aggregation": False, "withhold_results": False})
    return experiment.model_copy(
        update={**sections, "privacy": privacy, "only_evaluates": True, "decision": None}
    )


def evaluate_at_sites(grid: SealedGrid, folder: RunFolder) -> None:
    started, evaluation, sent = time.monotonic(), Evaluation.of(folder), as_sent_to_sites(folder.experiment)
    descriptions = call_roll(grid, replace(folder, experiment=sent), checkpoint=None)
    fitted = evaluation.suited_to(descriptions)
    briefing, deployed = briefing_of(replace(folder, experiment=sent)), folder.is_deployed
    scoring = score(grid, briefing, list(descriptions), fitted, round=1, quorum=sent.runtime.quorum)
    closing = scoring.round
    closing.offsets = dict(fitted.offsets)
    receipts = {site: each.privacy for site, each in descriptions.items() if each.privacy}
    standing = Standing(
        strategy=scoring,
        model=fitted.model,
        sizes=scoring.federation.sizes,
        tested=closing.results,
        rounds_completed=0,
        shared_test_set=any(each.shares_test_set for each in descriptions.values()),
        notes=[
            *evaluation.notes_for(descriptions, deployed),
            *sites_notes(descriptions),
            *left_out_notes(folder),
        ],
        receipts=receipts | {site: Receipt.model_validate(each) for site, each in closing.receipts.items()},
        cost={"seconds": time.monotonic() - started, **asdict(grid.traffic)},
        events=closing.exchange.events,
        warnings=evaluation.warnings_for(descriptions, deployed),
        entries={
            "rounds_planned": 0,
            "evaluation": {"run": evaluation.run, "records": "held out" if evaluation.held_out else "all"},
        },
    )

    def complete(summary: Tree) -> None:
        write_provenance(folder, descriptions, evaluates=evaluation.origin)
        if (usual := evaluation.usual) is None:
            return
        usual.save(folder.path)
        if not evaluation.held_out:
            then = usual, evaluation.trained_on, evaluation.results
            summary["evaluation"] |= {
                "left_out": evaluation.left_out(descriptions),
                "unchecked": evaluation.unchecked(descriptions, deployed),
                "drift": drift(fitted.schema, *then, descriptions, summary["sites"]),
            }

    write_results(folder, standing, complete=complete)
