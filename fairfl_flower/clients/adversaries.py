"""Simulated sites that cheat (Xu and Lyu 2021; `sign-flip` is ours). They wrap the data or the update."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from fairfl_flower.config.clients import Adversary
from fairfl_flower.datasets.examples import Examples
from fairfl_flower.errors import UserError, suggestion
from fairfl_flower.trees import Weights

_ATTACKS: dict[str, Callable[[np.ndarray, np.random.Generator], np.ndarray]] = {
    "sign-randomise": lambda change, rng: change * rng.choice([-1, 1], change.shape),
    "sign-flip": lambda change, rng: -change,
    "rescale": lambda change, rng: change * rng.uniform(-100, 100, change.shape),
    "invert": lambda change, rng: np.divide(
        1, change, out=change.copy(), where=(rng.random(change.shape) < 0.5) & (change != 0)
    ),
    "free-rider": lambda change, rng: rng.uniform(-1, 1, change.shape),
}


def trains(adversary: Adversary | None) -> bool:
    return adversary is None or adversary.kind != "free-rider"


def poison(examples: Examples, adversary: Adversary | None) -> Examples:
    if adversary is None or adversary.kind != "label-flip":
        return examples
    classes = examples.schema.classes
    for key, name in (("from_class", adversary.from_class), ("to_class", adversary.to_class)):
        if name not in classes:
            raise UserError(
                f"clients.adversaries: {key} '{name}' is not a class. {suggestion(name, classes)}"
            )
    flipped = examples.labels == classes.index(adversary.from_class)
    return replace(examples, labels=np.where(flipped, classes.index(adversary.to_class), examples.labels))


def tamper(
    received: Weights,
    trained: Weights,
    parameters: Iterable[str],
    adversary: Adversary | None,
    rng: np.random.Generator,
) -> Weights:
    """The model that the site sends. Only trainable parameters are attacked."""
    if adversary is None or adversary.kind not in _ATTACKS:
        return trained
    sent = dict(trained)
    for name in parameters:
        change = np.asarray(trained[name].astype(np.float64) - received[name])
        sent[name] = np.asarray(received[name] + _ATTACKS[adversary.kind](change, rng), received[name].dtype)
    return sent
