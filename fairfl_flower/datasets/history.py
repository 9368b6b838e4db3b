"""What a site tells of its data's past: a digest of it, and how much of it an earlier run knew."""

import hashlib
import hmac
import secrets
from pathlib import Path
from typing import Self

import numpy as np
from filelock import FileLock
from pydantic import Field, NonNegativeInt

from fairfl_flower.datasets.names import column_key
from fairfl_flower.datasets.splitting import identities
from fairfl_flower.datasets.splitting.layout import NEW
from fairfl_flower.datasets.splitting.splits import SiteData
from fairfl_flower.datasets.summaries import Frozen
from fairfl_flower.storage import write_atomically, writing

DIGEST_KEY, DIGEST_DIGITS = "digest.key", 16


class History(Frozen):
    digest: str | None = Field(default=None, pattern=r"^(hmac-)?sha256:[0-9a-f]{16}$")
    # The latest run in the site's list. None if it has no list, or cannot know its records again by it.
    listed: str | None = Field(default=None, max_length=64)
    # Those that kept their earlier split or, in an evaluation, were left out. None where that is withheld.
    records: NonNegativeInt | None = None
    patients: NonNegativeInt | None = None

    @classmethod
    def of(cls, data: SiteData, min_count: int) -> Self | None:
        if (earlier := data.layout.earlier) is None:
            return cls(digest=data.digest) if data.digest else None
        rows = data.left_out if data.only_tests else data.pool[earlier.splits[data.pool] != NEW]
        people = len(np.unique(data.layout.patients.codes[rows])) if data.layout.patients else None
        if 0 < (len(rows) if people is None else people) < min_count:
            return cls(digest=data.digest, listed=earlier.listed)
        return cls(digest=data.digest, listed=earlier.listed, records=len(rows), patients=people)


def digest_of(data: SiteData, key_folder: Path | None) -> str:
    """Of the inputs, targets, groups and patients as they were read, in whatever order.

    Anyone can test a guess at the data against a plain one, and only the folder's owner against a keyed one.
    """
    source, layout = data.source, data.layout
    rows, columns = np.union1d(data.pool, data.rows["test"]), identities.columns_of(source)
    groups = sorted(column_key(each.name) for each, _ in layout.attributes)
    inputs = identities.of_inputs(source, columns)
    parts = (
        None if inputs is None else inputs[rows],
        identities.of_outcomes(source, layout, groups, rows),
        identities.of_patients(layout, rows),
        None if source.targets is None else identities.hashed(source.targets[row].tobytes() for row in rows),
    )
    records = np.zeros(len(rows), "<u8")
    for part in (each for each in parts if each is not None):
        records = identities.mixed("digest", records, part)
    content = identities.of_names(columns).tobytes() + np.sort(records).tobytes()
    if key_folder is None:
        return f"sha256:{hashlib.sha256(content).hexdigest()[:DIGEST_DIGITS]}"
    return f"hmac-sha256:{hmac.new(_key(key_folder), content, 'sha256').hexdigest()[:DIGEST_DIGITS]}"


def _key(folder: Path) -> bytes:
    with writing(file := folder / DIGEST_KEY):
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(file.with_suffix(".lock")):
            if not file.exists():
                write_atomically(file, secrets.token_hex(32), private=True)
    return file.read_bytes()
