"""The one round loop."""

import time
from contextlib import suppress
from dataclasses import asdict

import numpy as np
import torch

from fairfl_flower.errors import RunFailed, UserError, as_failure, explain
from fairfl_flower.federation.frozen import send_once
from fairfl_flower.federation.method import to_record, to_weights
from fairfl_flower.federation.round import BudgetSpent, Round
from fairfl_flower.federation.secure_sums import SecureSums
from fairfl_flower.federation.summed_round import close_by_sums, train_by_sums
from fairfl_flower.metrics.site_results import SiteResults
from fairfl_flower.runtime.assembly import assemble, try_model
from fairfl_flower.runtime.earlier import briefing_of
from fairfl_flower.runtime.lineage import leave_records
from fairfl_flower.runtime.progress import announce
from fairfl_flower.runtime.results import Standing, write_results
from fairfl_flower.runtime.roll_call import call_roll, left_out_notes
from fairfl_flower.runtime.run_folder import RunFolder
from fairfl_flower.runtime.scaling import scaling_to_keep
from fairfl_flower.runtime.scoring import Fitted, score
from fairfl_flower.runtime.site_notes import gather_notes
from fairfl_flower.security.sealed_grid import SealedGrid, Traffic
from fairfl_flower.storage import WriteFailed
from fairfl_flower.trees import Tree, Weights, flatten


class RoundLoop:
    """Takes a run from its last checkpoint, or from the start, to its results."""

    def __init__(self, grid: SealedGrid, folder: RunFolder) -> None:
        self.grid, self.folder, self.experiment = grid, folder, folder.experiment
        self.started = time.monotonic()
        checkpoint = folder.load_checkpoint()
        secure = self.experiment.privacy.secure_aggregation
        self.sums = SecureSums(grid, folder.checkpoints / "sums") if secure else None
        self.descriptions = call_roll(grid, folder, checkpoint, self.sums.adverts if self.sums else None)
        self.strategy, self.model = assemble(self.experiment, self.descriptions, checkpoint)
        schema = self.strategy.federation.schema
        if folder.is_deployed:
            # A site would keep the reason to itself.
            try_model(self.experiment, schema, torch.zeros(2, *schema.shape))
        grid.narrow_to(self.strategy.federation.sites)
        # `model` is without them.
        self.frozen = self.strategy.federation.frozen
        self.terms = briefing_of(folder, agreed=schema, frozen=send_once(grid, self.frozen))
        self.briefing = self.terms.to_record()
        self.tested: dict[str, SiteResults] = {}
        # The last round with a checkpoint, and the sum of the rounds' models if their mean is wanted.
        self.finished = -1
        self.model_sum: Weights = {}
        if checkpoint:
            self._restore(checkpoint)

    def run(self) -> None:
        """Writes the results, also when it fails; they then hold the last good model."""
        rounds = self.experiment.training.rounds
        self.strategy.summary()
        self.folder.clear_results()
        described = {site: each.model_dump() for site, each in self.descriptions.items()}
        self.folder.save_constants(described, self.frozen)
        try:
            if self.finished < 0:
                self.strategy.prepare_all(self._begin(0))
                self._checkpoint()
            announce(self.finished, rounds)
            self.close(earlier_events=self._train_while_allowed(rounds))
            members = self.strategy.federation.sites
            outcome = self.strategy.all_outcomes(
                {site: self.tested[site].counts for site in members if site in self.tested}
            )
            flatten({"outcome": outcome})  # Names a value that the summary could not hold.
        except Exception as error:
            known = isinstance(error, RunFailed | UserError)
            reason = str(error) if known else f"Round {self.finished + 1}: {explain(error)}"
            # A full disk must not hide the reason.
            with suppress(WriteFailed):
                self.folder.save_journal(self.strategy.round.journal())
                write_results(self.folder, self.standing(), error=reason, complete=self._leave_records)
                reason += f"\n{self.folder.path} holds the last good model."
            raise as_failure(error, reason) from error
        write_results(self.folder, self.standing(), outcome=outcome, complete=self._leave_records)
        if self.sums:
            self.sums.clear()

    def _begin(self, number: int) -> Round:
        round = self.strategy.begin(number, to_record(self.model), self.briefing, self.grid)
        round.sums = self.sums
        return round

    def _leave_records(self, summary: Tree) -> None:
        leave_records(self.folder, self.descriptions, self.strategy.round, summary)

    def _train_while_allowed(self, rounds: int) -> list[Tree]:
        """Returns the events of a round that was dropped because a site's privacy budget is spent."""
        while self.finished < rounds:
            try:
                self._train(self.finished + 1)
            except BudgetSpent:
                if not self.finished:
                    raise
                return self.strategy.round.exchange.events
            self._checkpoint()
            announce(self.finished, rounds)
        return []

    def _train(self, round: int) -> None:
        if self.sums:
            self.model = train_by_sums(self.strategy, self._begin(round))
        else:
            requests = self.strategy.configure_train(round, to_record(self.model), self.briefing, self.grid)
            replies = self.grid.send_and_receive(requests, timeout=self.experiment.runtime.round_timeout)
            self.model = to_weights(self.strategy.aggregate_train(round, replies)[0])
        if self.experiment.training.output == "mean":
            self.model_sum = {
                name: np.asarray(self.model_sum.get(name, 0) + array.astype(np.float64))
                for name, array in self.model.items()
            }

    def close(self, earlier_events: list[Tree]) -> None:
        round = self.finished + 1
        if self.model_sum:
            self.model = {
                name: np.asarray(self.model_sum[name] / self.finished, array.dtype)
                for name, array in self.model.items()
            }
        if self.sums:
            requests = self.strategy.test_requests(self._begin(round))
        else:
            requests = self.strategy.configure_evaluate(
                round, to_record(self.model), self.briefing, self.grid
            )
        self.strategy.round.exchange.events += earlier_events
        replies = self.grid.send_and_receive(requests, timeout=self.experiment.runtime.round_timeout)
        self.strategy.aggregate_evaluate(round, replies)
        if self.sums:
            close_by_sums(self.strategy.round, pools_tests=not self.shares_test_set)
        self.tested = dict(self.strategy.round.results)
        if self.experiment.dataset.fold:
            self._test_the_rest(round)
        self.folder.save_journal(self.strategy.round.journal())

    def _test_the_rest(self, round: int) -> None:
        """The sites that this fold leaves too few examples to train on."""
        federation = self.strategy.federation
        if rest := [site for site in self.descriptions if site not in federation.sizes]:
            fitted = Fitted(federation.schema, self.model, rule=self.strategy.round.rule)
            closing = score(self.grid, self.terms, rest, fitted, round=round, quorum=0).round
            self.tested |= closing.results
            self.strategy.round.withheld += closing.withheld
            for site in rest if federation.personal else ():
                closing.event(
                    site, "note", "it had too few examples to train, so its own layers are untrained"
                )
            self.strategy.round.exchange.events += closing.exchange.events

    def _checkpoint(self) -> None:
        self.folder.save_journal(self.strategy.round.journal())
        self.folder.save_checkpoint(
            {
                "round": self.strategy.round.number,
                "model": self.model,
                "model_sum": self.model_sum,
                "scaling": scaling_to_keep(self.strategy.federation.schema),
                "strategy": self.strategy.snapshot(),
                "seconds": time.monotonic() - self.started,
                "traffic": asdict(self.grid.traffic),
            }
        )
        self.finished = self.strategy.round.number

    def _restore(self, checkpoint: Tree) -> None:
        self.finished, self.model, self.model_sum = (
            checkpoint["round"],
            {name: array for name, array in checkpoint["model"].items() if name not in self.frozen},
            checkpoint["model_sum"],
        )
        self.strategy.restore(checkpoint["strategy"])
        self.started -= checkpoint["seconds"]
        self.grid.traffic = Traffic(**checkpoint["traffic"])

    @property
    def shares_test_set(self) -> bool:
        return any(each.shares_test_set for each in self.descriptions.values())

    def standing(self) -> Standing:
        return Standing(
            strategy=self.strategy,
            model=self.model,
            sizes={site: self.strategy.federation.sizes.get(site, 0) for site in self.descriptions},
            tested=self.tested,
            rounds_completed=max(self.finished, 0),
            shared_test_set=self.shares_test_set,
            notes=[
                *gather_notes(self.descriptions, self.strategy.federation.schema),
                *left_out_notes(self.folder),
            ],
            receipts={site: each.privacy for site, each in self.descriptions.items() if each.privacy},
            cost={"seconds": time.monotonic() - self.started, **asdict(self.grid.traffic)},
        )
