"""Flower's arrays, byte for byte. NumPy takes far longer over an .npy header than over a small array."""

import io
import math
from collections.abc import Iterable
from functools import lru_cache

import numpy as np
from flwr.app import Array, ArrayRecord
from flwr.common.constant import SType

_NUMERIC = {str(dtype): dtype for dtype in map(np.dtype, "?bhiqBHIQefd")}
_NAMES = {dtype: name for name, dtype in _NUMERIC.items()}


def record_of(arrays: Iterable[np.ndarray]) -> ArrayRecord:
    record = ArrayRecord()
    for place, array in enumerate(arrays):
        record[str(place)] = to_flower(array)
    return record


def to_flower(array: np.ndarray) -> Array:
    if (name := _NAMES.get(array.dtype)) is None:
        return Array(array)
    return Array(name, array.shape, SType.NUMPY, _header(array.dtype, array.shape) + array.tobytes())


def to_numpy(array: Array) -> np.ndarray:
    """Whatever is not exactly as `to_flower` writes it is left to Flower's own reader."""
    dtype, shape = _NUMERIC.get(array.dtype), tuple(array.shape)
    if dtype is not None and array.stype == SType.NUMPY:
        header = _header(dtype, shape)
        size = len(header) + dtype.itemsize * math.prod(shape)
        if len(array.data) == size and array.data.startswith(header):
            return np.frombuffer(array.data, dtype, offset=len(header)).reshape(shape).copy()
    return array.numpy()


@lru_cache(maxsize=1024)
def _header(dtype: np.dtype, shape: tuple[int, ...]) -> bytes:
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(file, {"descr": dtype.str, "fortran_order": False, "shape": shape})
    return file.getvalue()
