"""Random streams keyed by what they are for, so that no result depends on what ran before.

Keys, nonces and privacy noise never come from here.
"""

import hashlib
import json

import numpy as np


def keyed_seed(seed: int, *purpose: str | int) -> int:
    digest = hashlib.sha256(json.dumps([seed, *purpose]).encode()).digest()
    return int.from_bytes(digest[:8], "big") >> 1


def keyed_rng(seed: int, *purpose: str | int) -> np.random.Generator:
    return np.random.default_rng(keyed_seed(seed, *purpose))
