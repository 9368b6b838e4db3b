"""With `model.freeze`, each input goes through the backbone once, and its features are looked up after that.

The look-up is inside the model and goes by the input's content. So every hook still sees and may alter the
inputs, and one that was altered is simply not found.
"""

import sqlite3
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn
from xxhash import xxh3_128_digest

from fairfl_flower.clients.feature_store import FeatureStore, feature_store, file_of, give_up
from fairfl_flower.datasets.examples import Examples
from fairfl_flower.datasets.joined import Joined
from fairfl_flower.models.backbone import Backbone, Trial, as_rows, from_rows

# Always so many at once, since rounding may depend on it, and no result on what was stored before.
BATCH = 16
BYTES_A_WRITE = 1 << 19


class Shortcut:
    """Stands in for a model's `forward`."""

    def __init__(self, model: nn.Module) -> None:
        # Not a cycle, which would keep a large model until the garbage collector's next full search.
        self._model = weakref.ref(model)
        self._hooks: int | None = None
        self._weights = ""
        self._stamp: list[Any] = []
        self.trial: Trial | None = None
        # During a pass.
        self.store: FeatureStore | None = None

    @property
    def backbone(self) -> Backbone:
        model = self._model()
        assert model is not None
        return Backbone(model)

    def __call__(self, inputs: Any, *more: Any, **named: Any) -> Any:
        model, trial = (backbone := self.backbone).model, self.trial
        plain = (
            isinstance(inputs, torch.Tensor)
            and inputs.numel()
            and not (more or named or inputs.requires_grad)
        )
        if not (self.store and trial and plain and self._stamp == self._stamped()):
            return type(model).forward(model, inputs, *more, **named)
        rows, missing = np.empty((len(inputs), trial.width), np.float32), []
        for place, key in enumerate(_keys(inputs)):
            if (stored := self.store.get(key)) is None:
                missing.append(place)
            else:
                rows[place] = np.frombuffer(stored, np.float32)
        if missing:
            rows[missing] = as_rows(backbone.features(inputs[missing])).cpu().numpy()
        features = from_rows(torch.from_numpy(rows).to(inputs.device), trial.like)
        return model.from_maps(features, inputs) if isinstance(features, list) else self._head(features)  # type: ignore[operator]

    def prepare(self, shape: tuple[int, ...], device: torch.device) -> Trial | None:
        """Before a pass. None if features cannot be kept, or if a method trains or watches the backbone."""
        backbone = self.backbone
        self._head, self._layers, self._tensors = backbone.head, backbone.layers(), backbone.tensors()
        hooks, *_ = stamp = self._stamped()
        if any(each.requires_grad for each in self._tensors) or hooks != self._hooks:
            return None
        if stamp != self._stamp and (weights := backbone.weights_digest()) != self._weights:
            self._weights, self.trial = weights, backbone.trial(shape, device, weights)
        self._stamp = stamp
        return self.trial

    def _stamped(self) -> list[Any]:
        return [
            _hooks_on(self._layers),
            *((id(each), each._version, each.requires_grad) for each in self._tensors),
        ]

    def __deepcopy__(self, memo: dict[int, Any]) -> "Shortcut":
        copy = Shortcut(memo[id(self._model())])
        copy._hooks, copy._weights, copy.trial = self._hooks, self._weights, self.trial
        return copy

    def __reduce__(self) -> tuple[Any, ...]:
        model = self.backbone.model
        return partial, (type(model).forward, model)


def with_shortcut(model: nn.Module) -> nn.Module:
    if "forward" not in vars(model) and not isinstance(model, torch.jit.ScriptModule):
        shortcut = vars(model)["forward"] = Shortcut(model)
        shortcut._hooks = _hooks_on(shortcut.backbone.layers())
    return model


@contextmanager
def stored_features(
    model: nn.Module, examples: Examples, device: torch.device, batch_size: int, *, training: bool = False
) -> Iterator[None]:
    """Around passes over the examples. Those for `training` have new sensor noise each time."""
    if not isinstance(shortcut := vars(model).get("forward"), Shortcut) or shortcut.store:
        yield
        return
    splits = examples.members if isinstance(examples, Joined) else [examples]
    steady = [each for each in splits if len(each) and not (training and each.data.sensor.noise_std)]
    trial = shortcut.prepare(examples.schema.shape, device) if steady else None
    if not trial or (training and not trial.holds_in_training):
        yield
        return
    with ExitStack() as stack:
        try:
            store = stack.enter_context(feature_store(trial.identity))
            for each in steady:
                _fill(store, shortcut.backbone, trial, each, device, batch_size)
            shortcut.store = store
        except (OSError, sqlite3.Error) as error:
            give_up(file_of(trial.identity), error)
        stack.callback(setattr, shortcut, "store", None)
        yield


def _fill(
    store: FeatureStore, backbone: Backbone, trial: Trial, examples: Examples, device: torch.device, size: int
) -> None:
    done = trial.identity, examples.fixed_seed, examples.rows.tobytes(), examples.schema.mean, size
    if done in examples.data.with_features:
        return
    backbone.model.eval()
    new: dict[bytes, bytes] = {}
    for keys, inputs in _lacking(store, examples, device, size):
        if not new and not store.make_room(4 * trial.width * len(examples)):
            break
        padded = torch.stack([*inputs, *[inputs[0]] * (BATCH - len(inputs))])
        rows = as_rows(backbone.features(padded)).cpu().numpy()
        new |= {key: row.tobytes() for key, row in zip(keys, rows, strict=False)}
        if 4 * trial.width * len(new) >= BYTES_A_WRITE:
            store.add(new)
            new.clear()
    store.add(new)
    examples.data.with_features.add(done)


def _lacking(
    store: FeatureStore, examples: Examples, device: torch.device, size: int
) -> Iterator[tuple[list[bytes], list[torch.Tensor]]]:
    """In batches of at most BATCH."""
    waiting: dict[bytes, torch.Tensor] = {}
    for batch in examples.batches(size, examples.fixed_seed, device):
        for key, each in zip(_keys(batch.inputs), batch.inputs, strict=True):
            if store.lacks(key):
                waiting[key] = each
            if len(waiting) == BATCH:
                yield list(waiting), list(waiting.values())
                waiting.clear()
    if waiting:
        yield list(waiting), list(waiting.values())


def _keys(inputs: torch.Tensor) -> list[bytes]:
    return [xxh3_128_digest(each) for each in np.ascontiguousarray(inputs.float().cpu().numpy())]


def _hooks_on(layers: list[nn.Module]) -> int:
    return sum(len(each._forward_hooks) + len(each._forward_pre_hooks) for each in layers)
