"""What a request carries under secure aggregation."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat

from fairfl_flower.protocol.messages import Fields
from fairfl_flower.trees import Weights

# The type of the messages that only move keys and shares.
KEYS = "query.keys"
# Stands for a site's name where a figure is the sum over the sites.
ALL_SITES = "all sites"
# In every reply but the test's: the site's unused public keys, so that no exchange need ask for them.
ADVERT = "public_keys"


class Terms(Fields):
    """Of one sum. All its sites must get the same, or their masks do not cancel."""

    id: str
    # The sites that have shared their seeds.
    roster: list[str]
    # Of a round: each site's weight in the mean model, and the arrays that are parameters.
    weights: dict[str, NonNegativeFloat] = Field(default_factory=dict)
    parameters: list[str] = Field(default_factory=list)
    # Of the closing exchange: which split's counts are added up.
    split: Literal["validation", "test"] | None = None

    def context(self, round: int, briefing: Mapping[str, Any], model: Weights | None) -> str:
        """What the masks are derived for: a server that sends one site another model gets only noise."""
        told = json.loads(briefing["briefing"])
        # They may be edited before a resume.
        told["experiment"].pop("runtime", None)
        digest = hashlib.sha256(json.dumps([self.model_dump(), round, told], sort_keys=True).encode())
        for name, array in sorted((model or {}).items()):
            digest.update(json.dumps([name, array.dtype.str, array.shape]).encode())
            digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        return digest.hexdigest()
