"""Trees of numbers as vectors of integers, whose sum over the sites cannot overflow."""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fairfl_flower.trees import Tree, flatten, unflatten


class TooLarge(ValueError):
    """A value that is past a site's part of the range, or is not finite."""


@dataclass(frozen=True)
class FixedPoint:
    # In bytes.
    width: int
    step: float
    # Of the sum over all sites. It leaves room for their rounding.
    limit: float

    def encode(self, tree: Tree, *, part: float, scale: float = 1) -> tuple[str, np.ndarray]:
        """The layout, which holds no value, and `scale` times the values. The sites' parts add up to 1."""
        outline, arrays = flatten(_mapped(tree, _as_array))
        # The last stays 0, and shows whether the masks have cancelled.
        vector, start = np.zeros(sum(each.size for each in arrays) + 1, f"<i{self.width}"), 0
        for array in arrays:
            values = np.multiply(array.ravel(), scale / self.step, dtype=np.float64)
            if not np.abs(values).max(initial=0) <= part * self.limit / self.step:
                raise TooLarge
            vector[start : start + array.size] = np.rint(values, out=values)
            start += array.size
        forms = [[each.shape, each.dtype.kind != "f"] for each in arrays]
        return json.dumps([outline, forms]), vector.view(f"<u{self.width}")

    def require_fit(self, layout: str, vector: np.ndarray) -> None:
        size = sum(math.prod(shape) for shape, _ in json.loads(layout)[1]) + 1
        if (vector.shape, vector.dtype) != ((size,), np.dtype(f"<u{self.width}")):
            raise ValueError("its masked vector does not fit its layout")

    def decode(self, layout: str, total: np.ndarray) -> Tree:
        if total[-1]:
            raise ValueError("the masks did not cancel")
        (outline, forms), signed, arrays, start = json.loads(layout), total.view(f"<i{self.width}"), [], 0
        for shape, whole in forms:
            values = signed[start : (start := start + math.prod(shape))] * self.step
            arrays.append((np.rint(values).astype(np.int64) if whole else values).reshape(shape))
        return unflatten(outline, arrays)


# For counts, statistics and a model's buffers, which are few and may be large.
WIDE = FixedPoint(8, step=2.0**-30, limit=8e9)
# For the change in a model's parameters. As long as float32.
NARROW = FixedPoint(4, step=2.0**-24, limit=100)


def _mapped(node: Any, function: Callable[[Any], Any]) -> Any:
    if isinstance(node, Mapping):
        return {key: _mapped(node[key], function) for key in sorted(node)}
    if isinstance(node, list | tuple):
        return [_mapped(each, function) for each in node]
    return None if node is None else function(node)


def _as_array(leaf: Any) -> np.ndarray:
    """Whether a plain number is whole may depend on the data, so it counts as a fraction."""
    if isinstance(leaf, str):
        raise TypeError("secure aggregation can add up only numbers, and the method sends text")
    return leaf if isinstance(leaf, np.ndarray) else np.asarray(leaf, np.float64)
