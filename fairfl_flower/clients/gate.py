"""The gate between a private site's records and all that the site sends.

Nothing outside it holds a record, so no other code's reply or error can depend on one. Inside:

1. A run is admitted by its settings and the ledger, before anything is read.
2. The site describes its data once, with noise. A schema is checked against that description alone.
3. A method reaches the records only through `PrivateRelease`, which bounds each record's or patient's
   part in a sum, passes over a record on which the computation fails, and adds the noise.
4. Noise that was drawn is charged, also when the request then fails.
5. An error's text stays at the site, unless it is a `Refusal`.
"""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from fairfl_flower.clients.halves import Halves
from fairfl_flower.clients.private_release import Guarded, PrivateRelease
from fairfl_flower.clients.private_run import PrivateRun, require_cover
from fairfl_flower.clients.records import Records, Work
from fairfl_flower.datasets.schema import Description, Schema
from fairfl_flower.datasets.splitting.rosters import ROSTER, enrol, listings_of
from fairfl_flower.privacy.curator import Curator
from fairfl_flower.privacy.description import EVERY_OPENING
from fairfl_flower.privacy.failures import OutOfBudget, Refusal
from fairfl_flower.privacy.fit import require_fit
from fairfl_flower.privacy.ledger import LEDGER_FILE, Ledger
from fairfl_flower.privacy.plan import plan_statistics
from fairfl_flower.storage import write_atomically
from fairfl_flower.trees import Tree

OPENING = 0, "private-opening"


@dataclass(frozen=True)
class Gate(Records):
    halves: Halves

    def describe(self) -> Tree:
        with self._admitted():
            run = PrivateRun(**self.state.once(*OPENING, self._open))
            data, folder = run.splits_of(self.read(), self.experiment), self.state.folder
            if not self.experiment.only_evaluates:
                # Only here are the splits known. The list is never sent.
                enrol(folder / ROSTER, listings_of([data], folder.name))
            return run.description

    def answer(
        self, round: int, name: str, schema: Schema, work: Work, *, with_test: bool
    ) -> tuple[Tree, int]:
        with self._admitted():
            run = PrivateRun(**self.state.once(*OPENING, _refuse_without_opening))
            description, curator = Description(**run.description), run.curator(self._ledger, self.limits)
            require_fit(schema, description)

            def compute() -> Tree:
                splits = self._examples(run.splits_of(self.read(), self.experiment), schema, with_test)
                guarded = {split: Guarded(split, each.schema) for split, each in splits.items()}
                guarded["train"] = Guarded("train", schema, description.examples)
                with curator.charging():
                    return work(guarded, PrivateRelease(self.min_count, curator=curator, splits=splits))

            try:
                reply = self.state.once(round, name, compute)
            except OutOfBudget as reason:
                reply = {"declined": str(reason)}
            receipt = curator.receipt(self.experiment.privacy.delta)
            return reply | {"privacy": receipt.model_dump()}, description.examples

    def _open(self) -> Tree:
        planned = self.halves.planned
        # Which figures describe the data depends on the data, so the budget must have room for all of them.
        dearest = plan_statistics(self.experiment, [*EVERY_OPENING, *planned])
        Curator(self._ledger, self.limits, "", dearest).require_room(each.what for each in EVERY_OPENING)
        return PrivateRun.begin(
            self.read(), self.experiment, planned, self._ledger, self.limits, self.min_count, self.notes
        ).to_tree()

    @property
    def _ledger(self) -> Ledger:
        return Ledger(self.state.folder.parent / LEDGER_FILE)

    @contextmanager
    def _admitted(self) -> Iterator[None]:
        try:
            if self.experiment.privacy.epsilon is None:
                raise Refusal("It has a privacy budget, so it joins only runs that set privacy.epsilon.")
            if self.limits.unit == "patient" and self.experiment.privacy.unit != "patient":
                raise Refusal("Its budget is for patients, so it joins only runs with privacy.unit: patient.")
            require_cover(self.experiment, self.halves)
            yield
        except Refusal:
            raise
        except Exception:
            write_atomically(self.state.folder / "error.txt", traceback.format_exc(), private=True)
            raise Refusal(
                "It failed. The reason may quote a record, so it stays in error.txt in the site's own folder "
                "for this run (in a simulation, under checkpoints/sites)."
            ) from None


def _refuse_without_opening() -> Tree:
    raise Refusal("It has lost its state of this run, and with it the plan. Start a new run.")
