"""Nested dicts and lists of arrays and plain values: what messages and state files hold, without pickle."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

Tree = dict[str, Any]
Weights = Mapping[str, np.ndarray]

_ARRAY = "\0array"
_PLAIN = (str, int, float, bool, type(None))


def flatten(tree: Mapping[str, Any]) -> tuple[str, list[np.ndarray]]:
    """A JSON outline of the tree, and the arrays that it points to. Tuples come back as lists."""
    arrays: list[np.ndarray] = []

    def outline(node: Any, path: str) -> Any:
        if isinstance(node, np.generic):
            return node.item()
        if node is None or isinstance(node, str | int | float):
            return node
        if isinstance(node, np.ndarray) and node.dtype.kind in "biuf":
            arrays.append(np.asarray(node, order="C"))
            return {_ARRAY: len(arrays) - 1}
        if isinstance(node, list | tuple):
            return [item if type(item) in _PLAIN else outline(item, path) for item in node]
        if isinstance(node, Mapping) and all(isinstance(key, str) for key in node):
            return {
                key: value if type(value) in _PLAIN else outline(value, f"{path}.{key}")
                for key, value in node.items()
            }
        raise TypeError(
            f"'{path[1:]}' is a {type(node).__name__} that cannot be stored or sent. Use numbers, text, "
            "numeric NumPy arrays, lists, and dicts with text keys."
        )

    return json.dumps(outline(tree, "")), arrays


def unflatten(outline: str, arrays: Sequence[np.ndarray]) -> Tree:
    return json.loads(outline, object_hook=lambda node: arrays[node[_ARRAY]] if _ARRAY in node else node)


def non_finite(node: Any, path: str = "") -> Iterator[str]:
    """The paths at which a tree holds NaN or an infinity."""
    if isinstance(node, float | np.floating | np.ndarray):
        if not np.isfinite(node).all():
            yield path
    elif isinstance(node, list | tuple):
        for item in node:
            if not _plainly_finite(item):
                yield from non_finite(item, path)
    elif isinstance(node, Mapping):
        for key, value in node.items():
            if not _plainly_finite(value):
                yield from non_finite(value, f"{path}/{key}" if path else key)


def _plainly_finite(node: Any) -> bool:
    return math.isfinite(node) if type(node) is float else type(node) in _PLAIN
