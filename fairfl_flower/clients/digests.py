"""Whether sites still hold the data with which they began a run.

Whoever has a digest can test guesses at a record, so digests stay in the sites' own state and are never sent.
"""

import hashlib
import json
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from fairfl_flower.datasets.cache import in_pieces
from fairfl_flower.datasets.names import some
from fairfl_flower.datasets.source import Source
from fairfl_flower.datasets.splitting.splits import SPLITS, SiteData
from fairfl_flower.errors import UserError
from fairfl_flower.storage import load_state, save_state

KIND = "data digests"


def require_same_data(file: Path, sites: Mapping[str, SiteData]) -> None:
    """The first call stores the digests in `file`. It reads every example, so it is for a run's opening."""
    sources = {id(data.source): data.source for data in sites.values()}
    checksums = {key: _checksums(source) for key, source in sources.items()}
    found = {site: _digests(data, checksums[id(data.source)]) for site, data in sites.items()}
    if not file.exists():
        save_state(file, KIND, found)
        return
    stored = load_state(file, KIND)
    changes = [
        (site, part)
        for site in stored | found
        for part, digest in (stored.get(site) or found[site]).items()
        if site not in stored or found.get(site, {}).get(part) != digest
    ]
    if changes:
        changed_sites, parts = (list(dict.fromkeys(each)) for each in zip(*changes, strict=True))
        raise UserError(
            f"The {', '.join(parts)} of {some(changed_sites)} have changed since the run began. "
            "Restore the data, or start a new run."
        )


def _digests(data: SiteData, checksums: np.ndarray) -> dict[str, str]:
    source, layout, splits = data.source, data.layout, [data.rows[split] for split in SPLITS]
    rows = np.unique(np.concatenate([data.pool, *splits]))
    columns = list(source.inputs.columns) if source.kind == "table" else source.inputs.shape[1:]
    patients = [layout.patients.codes[rows]] if layout.patients else []
    return {
        "inputs": _digest(columns, checksums[rows]),
        "labels": _digest(
            source.classes, source.labels[rows] if source.targets is None else _crcs(source.targets)[rows]
        ),
        "groups": _digest(
            [attribute.levels for attribute, _ in layout.attributes],
            *(codes[rows] for _, codes in layout.attributes),
        ),
        "splits": _digest(
            [], layout.given[rows], *patients, *(np.searchsorted(rows, each) for each in splits)
        ),
    }


def _checksums(source: Source) -> np.ndarray:
    """One for each example, so that a test set which all sites share is read once."""
    if source.kind == "table":
        from pandas.util import hash_pandas_object

        return hash_pandas_object(source.inputs, index=False).to_numpy()
    return _crcs(source.inputs)


def _crcs(examples: np.ndarray) -> np.ndarray:
    pieces = in_pieces(np.asanyarray(examples))
    return np.array([zlib.crc32(example.tobytes()) for piece in pieces for example in piece], np.int64)


def _digest(names: object, *arrays: np.ndarray) -> str:
    digest = hashlib.sha256(json.dumps([names, [len(array) for array in arrays]]).encode())
    for array in arrays:
        digest.update(array.astype("<i8").tobytes())
    return digest.hexdigest()
