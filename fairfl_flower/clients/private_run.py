"""A site's part in one run under `privacy.epsilon`."""

import hashlib
import secrets
from dataclasses import dataclass
from typing import Any, Self

from fairfl_flower.clients.local import Local
from fairfl_flower.clients.state import SiteState
from fairfl_flower.config import Experiment
from fairfl_flower.config.privacy import SiteLimits
from fairfl_flower.datasets.splits import SiteData
from fairfl_flower.privacy.accounting import Charge
from fairfl_flower.privacy.curator import Curator
from fairfl_flower.privacy.description import describe_privately, planned_for
from fairfl_flower.privacy.failures import Refusal
from fairfl_flower.privacy.ledger import LEDGER_FILE, Ledger
from fairfl_flower.privacy.plan import TRAINING_COUNTS, Planned, plan_statistics, plan_training
from fairfl_flower.privacy.splits import drawn_apart
from fairfl_flower.trees import Tree


def require_cover(experiment: Experiment, hooks: type[Local], settings: Any) -> None:
    """Refuses what `privacy.epsilon` could not honestly cover. The server checks, and so does each site."""
    problems = []
    if reason := hooks.why_not_private(settings):
        problems.append(f"strategy.name: privacy.epsilon cannot cover {experiment.strategy.name}: {reason}.")
    if experiment.training.site_offsets:
        problems.append(
            "training.site_offsets: privacy.epsilon cannot cover their fitting. Remove one of the two."
        )
    if experiment.training.precision != "float32":
        problems.append("training.precision: privacy.epsilon needs float32, so that clipping is exact.")
    if problems:
        raise Refusal("\n".join(problems))


@dataclass(frozen=True)
class PrivateRun:
    # In the run's own secret splits.
    data: SiteData
    curator: Curator
    # As it was released.
    description: Tree

    @classmethod
    def open(
        cls,
        data: SiteData,
        state: SiteState,
        limits: SiteLimits,
        experiment: Experiment,
        planned: list[Planned] | None,
    ) -> Self:
        """Given the method's `planned` releases it may begin the run. That happens once, and is stored."""
        ledger, fingerprint = Ledger(state.folder.parent / LEDGER_FILE), _fingerprint(data, experiment)

        def begin() -> Tree:
            if planned is None:
                raise Refusal("It has lost its state of this run, and with it the plan. Start a new run.")
            secret, plan = (
                secrets.token_hex(32),
                plan_statistics(experiment, [*planned_for(data.source), *planned]),
            )
            curator = Curator(ledger, limits, secrets.token_hex(16), plan)
            min_count = max(experiment.privacy.min_count, limits.min_count)
            description = describe_privately(
                drawn_apart(data, experiment.dataset, secret), curator, min_count
            )
            plan.append(plan_training(experiment, plan, description.examples))
            curator.settle()
            receipt = curator.receipt(experiment.privacy.delta)
            return {
                "fingerprint": fingerprint,
                "secret": secret,
                "run": curator.run,
                "plan": [charge.model_dump() for charge in plan],
                "description": description.model_copy(update={"privacy": receipt}).model_dump(),
            }

        opening = state.once(0, "private-opening", begin)
        if opening["fingerprint"] != fingerprint:
            # A record could otherwise move to another split, and be paid for in only one.
            raise Refusal("Its data or the settings have changed since the run began. Start a new run.")
        curator = Curator(ledger, limits, opening["run"], [Charge(**each) for each in opening["plan"]])
        return cls(drawn_apart(data, experiment.dataset, opening["secret"]), curator, opening["description"])


def planned_by(hooks: type[Local]) -> list[Planned]:
    """`measures_training` implies its release, unless the method gives it another share."""
    implied = hooks.measures_training and all(each.what != TRAINING_COUNTS.what for each in hooks.releases)
    return [*hooks.releases, *([TRAINING_COUNTS] if implied else [])]


def _fingerprint(data: SiteData, experiment: Experiment) -> str:
    digest = hashlib.sha256(experiment.model_dump_json(exclude={"runtime"}, exclude_defaults=True).encode())
    patients = [data.layout.patients.codes] if data.layout.patients else []
    for column in (data.source.labels, data.layout.given, *patients):
        digest.update(column[data.pool].tobytes())
    return digest.hexdigest()
