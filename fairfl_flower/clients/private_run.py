"""A site's part in one run under `privacy.epsilon`."""

import hashlib
import secrets
from dataclasses import asdict, dataclass, replace
from typing import Self

from fairfl_flower.clients.halves import Halves
from fairfl_flower.config import Experiment
from fairfl_flower.config.privacy import SiteLimits, Unit
from fairfl_flower.datasets.history import History
from fairfl_flower.datasets.splitting.splits import SiteData
from fairfl_flower.privacy.accounting import Charge
from fairfl_flower.privacy.curator import Curator
from fairfl_flower.privacy.description import describe_privately, planned_for
from fairfl_flower.privacy.failures import Refusal
from fairfl_flower.privacy.ledger import Ledger
from fairfl_flower.privacy.plan import Planned, plan_statistics, plan_training
from fairfl_flower.privacy.splits import drawn_apart, given_splits, marked_splits, planned_sizes
from fairfl_flower.privacy.units import in_one_split_each, one_record_each
from fairfl_flower.trees import Tree

# Not in the settings' schema, so that a stored run with another value still opens.
LEAST_NORM, GREATEST_NORM = 1e-4, 1e4


def require_cover(experiment: Experiment, halves: Halves) -> None:
    """Refuses what `privacy.epsilon` could not honestly cover. The server checks, and so does each site."""
    problems = list(halves.why_not_private())
    if experiment.training.site_offsets:
        problems.append(
            "training.site_offsets: privacy.epsilon cannot cover their fitting. Remove one of the two."
        )
    if experiment.training.precision != "float32":
        problems.append("training.precision: privacy.epsilon needs float32, so that clipping is exact.")
    if not LEAST_NORM <= experiment.privacy.max_grad_norm <= GREATEST_NORM:
        problems.append(f"privacy.max_grad_norm: should be from {LEAST_NORM:g} to {GREATEST_NORM:g}. Try 1.")
    if problems:
        raise Refusal("\n".join(problems))


@dataclass(frozen=True)
class PrivateRun:
    """What the site fixes and stores when the run opens."""

    fingerprint: str
    # Draws the splits.
    secret: str
    # In the ledger.
    run: str
    plan: list[Tree]
    # As it was released.
    description: Tree
    # The splits that are not drawn. Version 1 of the site state does not hold them.
    given: list[str] | None = None
    unit: Unit = "record"

    @classmethod
    def begin(
        cls,
        data: SiteData,
        experiment: Experiment,
        planned: list[Planned],
        ledger: Ledger,
        limits: SiteLimits,
        min_count: int,
        notes: tuple[str, ...],
    ) -> Self:
        dataset, unit, secret = experiment.dataset, experiment.privacy.unit, secrets.token_hex(32)
        if unit == "patient":
            data = in_one_split_each(data)
        opening = [*planned_sizes(data, dataset), *planned_for(data.source)]
        plan = plan_statistics(experiment, [*opening, *planned])
        curator = Curator(ledger, limits, secrets.token_hex(16), plan, unit)
        with curator.charging():
            given = given_splits(data, dataset, curator)
            drawn = drawn_apart(data, dataset, secret, given)
            described = {"train": one_record_each(data, drawn.rows["train"], unit)}
            told = describe_privately(replace(drawn, rows=drawn.rows | described), curator, min_count)
        plan.append(plan_training(experiment, plan, told.examples))
        if dataset.split and "test" not in given:
            notes += ("Too few rows marked as test stand out from the privacy noise, so more are drawn.",)
        added = {"privacy": curator.receipt(experiment.privacy.delta), "notes": (*notes, *told.notes)}
        if data.layout.earlier:
            added["history"] = History(listed=data.layout.earlier.listed)
        return cls(
            _fingerprint(data, experiment),
            secret,
            curator.run,
            [charge.model_dump() for charge in plan],
            told.model_copy(update=added).model_dump(),
            given,
            unit,
        )

    def to_tree(self) -> Tree:
        return asdict(self)

    def curator(self, ledger: Ledger, limits: SiteLimits) -> Curator:
        return Curator(ledger, limits, self.run, [Charge(**each) for each in self.plan], self.unit)

    def splits_of(self, data: SiteData, experiment: Experiment) -> SiteData:
        """The same for every request. A record that moved to another split would be paid for in only one."""
        given = marked_splits(data) if self.given is None else self.given
        if self.given is None or self.unit == "patient":
            data = in_one_split_each(data)
        if self.fingerprint != _fingerprint(data, experiment):
            raise Refusal("Its data or the settings have changed since the run began. Start a new run.")
        return drawn_apart(data, experiment.dataset, self.secret, given)


def _fingerprint(data: SiteData, experiment: Experiment) -> str:
    digest = hashlib.sha256(experiment.model_dump_json(exclude={"runtime"}, exclude_defaults=True).encode())
    patients = [data.layout.patients.codes] if data.layout.patients else []
    earlier = [data.layout.earlier.splits] if data.layout.earlier else []
    for column in (data.source.truth, data.layout.given, *patients, *earlier):
        digest.update(column[data.pool].tobytes())
    return digest.hexdigest()
