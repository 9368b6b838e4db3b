"""The server's side of `fairfl evaluate`: the sites describe their data, and then test a finished model."""

import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Self

from fairfl_flower.clients.protocol import Briefing
from fairfl_flower.config import Experiment, StrategySettings
from fairfl_flower.datasets.names import some
from fairfl_flower.datasets.schema import Description
from fairfl_flower.datasets.suitability import regrouped, shifts, unfamiliar
from fairfl_flower.errors import UserError
from fairfl_flower.protocol.receipt import Receipt
from fairfl_flower.runtime.preflight import sites_notes
from fairfl_flower.runtime.results import Standing, write_results
from fairfl_flower.runtime.roll_call import call_roll, left_out_notes
from fairfl_flower.runtime.run_folder import RunFolder
from fairfl_flower.runtime.scoring import Fitted, score
from fairfl_flower.security.sealed_grid import SealedGrid
from fairfl_flower.storage import load_state, save_state

KIND = "evaluation"
TEST_ALL = "To test on all the records anyway, add --set dataset.test_share=1."
ON_TEST_SPLIT = "The model of {run} was tested, with no training, on the test split that it held out."
ON_OTHER_DATA = (
    "The model of {run} was tested, with no training. Nothing checks that these patients are new to it."
)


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

    def save(self, folder: RunFolder) -> None:
        described = {site: each.model_dump() for site, each in self.trained_on.items()}
        stored = vars(self) | {"fitted": self.fitted.to_tree(), "trained_on": described}
        save_state(folder.evaluation_file, KIND, stored)

    @classmethod
    def of(cls, folder: RunFolder) -> Self:
        stored = load_state(folder.evaluation_file, KIND)
        described = {site: Description.model_validate(each) for site, each in stored["trained_on"].items()}
        stored |= {"fitted": Fitted.from_tree(stored["fitted"]), "trained_on": described}
        return cls(**stored)

    def suited_to(self, descriptions: Mapping[str, Description]) -> Fitted:
        """Raises UserError unless the model can be tested on what the sites describe."""
        changed = [
            site
            for site, view in descriptions.items()
            if self.held_out and not (site in self.trained_on and self.trained_on[site].of_same_data(view))
        ]
        if changed:
            raise UserError(
                f"The data of {some(changed)}, or how it is read or split, has changed since {self.run}, so "
                f"its test split cannot be drawn again. {TEST_ALL}"
            )
        return replace(self.fitted, schema=regrouped(self.fitted.schema, descriptions))

    def warnings_for(self, descriptions: Mapping[str, Description]) -> list[str]:
        if self.held_out:
            return self.warnings
        return (
            self.warnings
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
    briefing = Briefing(experiment_id=folder.experiment_id, experiment=sent)
    scoring = score(grid, briefing, list(descriptions), fitted, round=1, quorum=sent.runtime.quorum)
    closing = scoring.round
    closing.offsets = dict(fitted.offsets)
    note = (ON_TEST_SPLIT if evaluation.held_out else ON_OTHER_DATA).format(run=evaluation.run)
    receipts = {site: each.privacy for site, each in descriptions.items() if each.privacy}
    standing = Standing(
        strategy=scoring,
        model=fitted.model,
        sizes=scoring.federation.sizes,
        tested=closing.results,
        rounds_completed=0,
        shared_test_set=any(each.shares_test_set for each in descriptions.values()),
        notes=[note, *sites_notes(descriptions), *left_out_notes(folder)],
        receipts=receipts | {site: Receipt.model_validate(each) for site, each in closing.receipts.items()},
        cost={"seconds": time.monotonic() - started, **asdict(grid.traffic)},
        events=closing.exchange.events,
        warnings=evaluation.warnings_for(descriptions),
        entries={
            "rounds_planned": 0,
            "evaluation": {"run": evaluation.run, "records": "held out" if evaluation.held_out else "all"},
        },
    )
    write_results(folder, standing)
