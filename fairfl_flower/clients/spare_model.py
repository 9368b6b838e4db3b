"""One network for request after request: building it takes longer than a small site's training."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn

from fairfl_flower.clients.features import with_shortcut
from fairfl_flower.clients.frozen import FrozenCopy
from fairfl_flower.config import Experiment
from fairfl_flower.datasets.schema import Schema
from fairfl_flower.models import build_model
from fairfl_flower.models.frozen import set_apart

# At most one: what it was built for -> the network, and its `_structure` when new.
_spare: dict[tuple[Any, ...], tuple[nn.Module, list[Any]]] = {}


def new_model(experiment: Experiment, schema: Schema, frozen: FrozenCopy | None) -> nn.Module:
    model = build_model(
        experiment.model, schema.shape, len(schema.classes), experiment.seed, task=schema.task
    )
    set_apart(model, frozen.read() if frozen else {})
    # Under privacy, nothing that was computed from a record is stored.
    return with_shortcut(model) if experiment.model.freeze and experiment.privacy.epsilon is None else model


@contextmanager
def borrowed_model(experiment: Experiment, schema: Schema, frozen: FrozenCopy | None) -> Iterator[nn.Module]:
    """As good as new, but for its weights, which the borrower must set."""
    # A user's network may keep anything between calls, and trees change their shape.
    if ":" in experiment.model.name or experiment.model.name == "xgboost":
        yield new_model(experiment, schema, frozen)
        return
    purpose = (
        experiment.model,
        schema.shape,
        len(schema.classes),
        schema.task,
        experiment.seed,
        frozen and frozen.digest,
    )
    spare = _spare.pop(purpose, None)
    model, structure = spare or (built := new_model(experiment, schema, frozen), _structure(built))
    yield model
    _spare.clear()
    if _structure(model) == structure:
        model.train().zero_grad()
        _spare[purpose] = model, structure


def _structure(model: nn.Module) -> list[Any]:
    """Differs if a method has added a hook, or has swapped, frozen, converted or set anything."""
    return [
        (
            id(module),
            [
                len(value) if isinstance(value, dict) else id(value)
                for name, value in vars(module).items()
                if name != "training"
            ],
            [
                (id(each), each.requires_grad, each.dtype, each._backward_hooks)
                for each in module._parameters.values()
                if each is not None
            ],
        )
        for module in model.modules()
    ]
