"""Numbers by which a record is known again in a later export, whatever the order of its rows and columns."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from fairfl_flower.datasets.cache import in_pieces
from fairfl_flower.datasets.names import NUMBER, column_key, columns_named, fold
from fairfl_flower.datasets.source import Source
from fairfl_flower.datasets.splitting.layout import Layout

if TYPE_CHECKING:
    import pandas as pd


def hashed(items: Iterable[Any]) -> np.ndarray:
    """Of bytes or arrays."""
    return np.frombuffer(b"".join([hashlib.sha256(item).digest()[:8] for item in items]), "<u8")


def of_names(names: Iterable[str]) -> np.ndarray:
    return hashed(fold(name).encode() for name in names)


def mixed(salt: str, first: np.ndarray, second: np.ndarray | int = 0) -> np.ndarray:
    """A salted hash of each pair of numbers: half of its AES block, since that takes no Python loop."""
    blocks = np.column_stack(np.broadcast_arrays(first, np.asarray(second, "<u8"))).astype("<u8")
    cipher = Cipher(algorithms.AES(hashlib.sha256(salt.encode()).digest()), modes.ECB())
    return np.frombuffer(cipher.encryptor().update(blocks.tobytes()), "<u8")[::2].copy()


def columns_of(source: Source) -> list[str]:
    return sorted(map(str, source.inputs.columns), key=column_key) if source.kind == "table" else []


def of_inputs(source: Source, columns: Sequence[str]) -> np.ndarray | None:
    """For every row. None if the table lacks one of the `columns`, even among those that are no features."""
    if (key := tuple(columns)) not in source.hashes:
        source.hashes[key] = _of_inputs(source, columns)
    return source.hashes[key]


def _of_inputs(source: Source, columns: Sequence[str]) -> np.ndarray | None:
    if (source.kind == "table") != bool(columns):
        return None
    if not columns:
        return np.concatenate([hashed(piece) for piece in in_pieces(source.inputs)])
    cells = np.empty((len(source.inputs), len(columns)), "<u4")
    frames = [frame for frame in (source.inputs, source.details) if frame is not None]
    for place, name in enumerate(columns):
        if not (found := [frame[own] for frame in frames for own in columns_named([name], frame.columns)]):
            return None
        cells[:, place] = _cells(found[0])
    return hashed(cells)


def of_outcomes(source: Source, layout: Layout, groups: Sequence[str], rows: np.ndarray) -> np.ndarray | None:
    """Of each row's class, and its values in the `groups` columns. None if one of those is not at hand."""
    found = np.zeros(len(rows), "<u8")
    if source.targets is None:
        found = np.append(of_names(source.classes), np.uint64(0))[source.labels[rows]]
    attributes = {column_key(attribute.name): (attribute, codes) for attribute, codes in layout.attributes}
    for name in groups:
        if name not in attributes:
            return None
        attribute, codes = attributes[name]
        found = mixed(name, found, of_names([*attribute.levels, ""])[codes[rows]])
    return found


def of_patients(layout: Layout, rows: np.ndarray) -> np.ndarray | None:
    if layout.patients is None:
        return None
    present, places = np.unique(layout.patients.codes[rows], return_inverse=True)
    # A spreadsheet drops an id's leading zeros.
    names = (re.sub(r"^0+(?=[0-9]+$)", "", layout.patients.names[code]) for code in present)
    return of_names(names)[places]


def _cells(column: "pd.Series") -> np.ndarray:
    """Alike for 1, 1.0 and '1', and for numbers that another program has saved with other last digits."""
    from fairfl_flower.datasets.tables.columns import is_numeric, levels_of
    from fairfl_flower.datasets.tables.numerals import BOUND

    if is_numeric(column):
        return _bits(column.to_numpy(float, na_value=np.nan))
    codes, levels = levels_of(column)
    numerals = [re.sub(f"^{BOUND}", "", level) for level in levels]
    numbers = np.array(
        [*(float(each) if re.fullmatch(NUMBER, each) else np.nan for each in numerals), np.nan]
    )
    words = np.append(of_names(levels).astype("<u4"), _bits(numbers[-1:]))
    return np.where(np.isnan(numbers), words, _bits(numbers))[codes]


def _bits(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.where(np.isnan(values), np.uint32(0x7FC00000), (values.astype("<f4") + 0).view("<u4"))
