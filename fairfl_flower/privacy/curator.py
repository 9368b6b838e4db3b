"""The one place where a site spends privacy."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from fairfl_flower.config.privacy import SiteLimits, Unit
from fairfl_flower.privacy.accounting import Charge, epsilon_of
from fairfl_flower.privacy.failures import OutOfBudget, Refusal
from fairfl_flower.privacy.ledger import Entries, Ledger
from fairfl_flower.privacy.noise import gaussian
from fairfl_flower.privacy.plan import TRAINING
from fairfl_flower.protocol.receipt import AllRuns, Receipt, Training


@dataclass
class Curator:
    """Serves one request. Nothing that it noised may be stored or sent before `settle`."""

    ledger: Ledger
    limits: SiteLimits
    run: str
    plan: list[Charge]
    unit: Unit = "record"
    _pending: list[Charge] = field(default_factory=list)

    def planned(self, what: str) -> Charge:
        for charge in self.plan:
            if charge.what == what:
                return charge
        raise Refusal(
            f"The method releases '{what}', which was not planned. Add it to its Local's `releases`."
        )

    def spend(self, what: str, count: int = 1, *, coarser: float = 1) -> Charge:
        """The terms of so many releases, if the plan and the budget allow them."""
        charge = self._charge(what, count, coarser)
        self._admit(self.ledger.read(), [*self._pending, charge])
        self._pending.append(charge)
        return charge

    def allows(self, what: str, *, coarser: float) -> bool:
        try:
            self._admit(self.ledger.read(), [*self._pending, self._charge(what, 1, coarser)])
        except OutOfBudget:
            return False
        return True

    def noised(
        self, what: str, sums: np.ndarray, sensitivity: float, *, coarser: float = 1
    ) -> tuple[np.ndarray, float]:
        """`sums`, which one unit moves by at most `sensitivity` in L2, with noise; and its spread."""
        std = sensitivity * self.spend(what, coarser=coarser).noise_multiplier
        return (sums + gaussian(std, *sums.shape).numpy()).astype(np.float32).astype(np.float64), std

    def require_room(self, releases: Iterable[str]) -> None:
        """Whether the budget allows each of them once. Nothing is spent."""
        entries = self.ledger.read()
        for what in releases:
            self._admit(entries, [self.planned(what)])

    @contextmanager
    def charging(self) -> Iterator[None]:
        """Settles a request that fails, too: whether it failed may depend on what was noised."""
        try:
            yield
        except Exception:
            self.settle()
            raise
        self.settle()

    def settle(self) -> None:
        if self._pending:
            with self.ledger.amending() as entries:
                self._admit(entries, self._pending)
            self._pending = []

    def receipt(self, delta: float) -> Receipt:
        entries = self.ledger.read()
        runs = entries.runs
        charges = runs[self.run].charges if self.run in runs else []
        steps = [charge for charge in charges if charge.what == TRAINING]
        training = self.planned(TRAINING)
        return Receipt(
            epsilon=epsilon_of([charges], delta),
            delta=delta,
            unit=self.unit,
            covered=list(dict.fromkeys(charge.what for charge in charges)),
            training=Training(
                epsilon=epsilon_of([steps], delta),
                steps=sum(charge.count for charge in steps),
                noise_multiplier=training.noise_multiplier,
                sampling_rate=training.sampling_rate,
            ),
            all_runs=self._all_runs(entries, delta),
        )

    def _charge(self, what: str, count: int, coarser: float) -> Charge:
        planned = self.planned(what)
        noise = planned.noise_multiplier * max(coarser, 1)
        return planned.model_copy(update={"count": count, "noise_multiplier": noise})

    def _all_runs(self, entries: Entries, delta: float) -> AllRuns:
        runs = [run.charges for run in entries.runs.values()]
        delta = self.limits.delta if self.limits.epsilon else delta
        epsilon = epsilon_of(runs, delta)
        finite = epsilon if np.isfinite(epsilon) else None
        return AllRuns(
            runs=len(runs), epsilon=finite, delta=delta, budget=self.limits.epsilon, unit=entries.unit
        )

    def _admit(self, entries: Entries, charges: list[Charge]) -> None:
        entries.add(self.run, self.unit, charges)
        what = charges[-1].what
        for planned in self.plan:
            made = sum(each.count for each in entries.runs[self.run].charges if each.what == planned.what)
            if made > planned.count:
                raise OutOfBudget(f"it has released its {planned.what} as often as privacy.epsilon allows")
        budget, delta = self.limits.epsilon, self.limits.delta
        if budget and epsilon_of((run.charges for run in entries.runs.values()), delta) > budget:
            raise OutOfBudget(
                f"its {what} would pass its own privacy budget (epsilon {budget:g}, delta {delta:g})"
            )
