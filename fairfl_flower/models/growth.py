"""Weights for a model with more inputs or classes, with which it predicts as the smaller one did.

No layer is known by name. An array belongs to the inputs or the classes if its shape follows their number,
and the result is tried against the smaller model before it is used.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from fairfl_flower.errors import UserError
from fairfl_flower.models.trees import BoostedTrees, with_inputs_moved
from fairfl_flower.trees import Weights

# A new class starts this far below the mean logit of the others, so with a probability under 0.1%.
MARGIN = 7.0
TOLERANCE, TRIED_EXAMPLES = 1e-3, 4
AFRESH = "Use the earlier columns, categories and classes, or train afresh."


@dataclass(frozen=True)
class Growth:
    # From an example's shape and the number of classes.
    build: Callable[[tuple[int, ...], int], nn.Module]
    old_shape: tuple[int, ...]
    old_classes: int
    classes: int
    # Whether the classes share one probability, as findings do not.
    compete: bool
    # Of a table: each input's place among the old ones or -1, and the values of the old ones that are gone.
    places: np.ndarray | None = None
    gone: np.ndarray | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.old_shape if self.places is None else (len(self.places),)

    @property
    def moves_inputs(self) -> bool:
        return self.places is not None and not np.array_equal(self.places, np.arange(self.old_shape[0]))

    def of(self, weights: Weights) -> Weights:
        """Raises UserError unless the result predicts as `weights` do."""
        old = self.build(self.old_shape, self.old_classes).eval()
        try:
            old.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()})
        except (KeyError, RuntimeError) as error:
            raise UserError(
                f"its weights do not fit this model: {' '.join(str(error).split())[:300]} Give model.name, "
                "model.pretrained and model.batch_norm as in that run, or leave them out."
            ) from error
        if not self.moves_inputs and self.classes == self.old_classes:
            return weights
        new = self.build(self.shape, self.classes).eval()
        grown = self._trees(weights) if isinstance(new, BoostedTrees) else self._network(weights, new)
        try:
            new.load_state_dict({name: torch.from_numpy(array) for name, array in grown.items()})
            fits = self._agree(old, new)
        except RuntimeError:
            fits = False
        if not fits:
            raise UserError(
                "its model cannot be widened so that it predicts as before. That takes a first layer which "
                f"weighs each input, and a last one with a row and a bias for each class. {AFRESH}"
            )
        return grown

    def _trees(self, weights: Weights) -> Weights:
        assert self.places is not None
        if self.classes != self.old_classes or (self.places >= 0).sum() < self.old_shape[0]:
            raise UserError(
                f"its trees can take further inputs, but no new class and no loss of a column. {AFRESH}"
            )
        return with_inputs_moved(
            weights, [self.places.tolist().index(k) for k in range(self.old_shape[0])], self.shape[0]
        )

    def _network(self, weights: Weights, new: nn.Module) -> Weights:
        grown, fresh = dict(weights), new.state_dict()
        if self.moves_inputs:
            assert self.places is not None
            assert self.gone is not None
            width = self.old_shape[0]
            for name, axis in _axes(weights, self.build((width + 1,), self.old_classes), width):
                array, bias = grown[name], name.removesuffix("weight") + "bias"
                if array.ndim == 2 and axis == 1 and bias in grown and bias != name:
                    grown[bias] = grown[bias] + array @ self.gone
                taken = np.moveaxis(array.take(self.places.clip(0), axis), axis, 0).copy()
                # A layer that normalises the inputs keeps its own starting values for the new ones.
                is_vector = array.ndim == 1 and name in fresh
                taken[self.places < 0] = fresh[name].numpy()[self.places < 0] if is_vector else 0
                grown[name] = np.ascontiguousarray(np.moveaxis(taken, 0, axis))
        if added := self.classes - self.old_classes:
            for name, axis in _axes(
                weights, self.build(self.old_shape, self.old_classes + 1), self.old_classes
            ):
                array = grown[name]
                row = array.mean(axis, keepdims=True) * self.compete - MARGIN * (array.ndim == 1)
                grown[name] = np.concatenate([array, row.repeat(added, axis)], axis).astype(array.dtype)
        return grown

    @torch.no_grad()
    def _agree(self, old: nn.Module, new: nn.Module) -> bool:
        inputs = before = torch.randn(TRIED_EXAMPLES, *self.shape, generator=torch.Generator().manual_seed(0))
        if self.places is not None and self.gone is not None:
            before = torch.from_numpy(self.gone).repeat(TRIED_EXAMPLES, 1)
            places = torch.from_numpy(self.places)
            before[:, places[places >= 0]] = inputs[:, places >= 0]
        expected, found = (
            logits.softmax(1) if self.compete else logits.sigmoid() for logits in (old(before), new(inputs))
        )
        kept, added = found[:, : self.old_classes], found[:, self.old_classes :]
        kept = kept / kept.sum(1, keepdim=True) if self.compete else kept
        return bool(torch.allclose(kept, expected, atol=TOLERANCE) and (added < TOLERANCE).all())


def _axes(weights: Weights, larger: nn.Module, size: int) -> Iterator[tuple[str, int]]:
    """Those that go from `size` to one more in the larger model."""
    for name, tensor in larger.state_dict().items():
        if name in weights and weights[name].ndim == tensor.ndim:
            for axis, sizes in enumerate(zip(weights[name].shape, tensor.shape, strict=True)):
                if sizes == (size, size + 1):
                    yield name, axis
