"""Refusals that several methods share."""

from collections.abc import Collection, Iterable

from fairfl_flower.errors import UserError, suggestion
from fairfl_flower.federation.members import Federation


def require_sgd(federation: Federation, reason: str, name: str | None = None) -> None:
    experiment = federation.experiment
    if experiment.training.optimizer != "sgd":
        raise UserError(
            f"training.optimizer: {name or experiment.strategy.name} needs sgd, because {reason}."
        )


def require_known(key: str, names: Iterable[str], kind: str, known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise UserError(f"strategy.{key}: there is no {kind} '{name}'. {suggestion(name, known)}")
