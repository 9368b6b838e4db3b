"""The sites of one sum: their public keys, who shares secrets with whom, and how many must be left."""

import hashlib
import json
from collections.abc import Collection, Mapping
from typing import Annotated

from pydantic import BaseModel, Field

# Of two, each could subtract its own part.
MIN_SITES = 3
# A site and its neighbours. In a group up to this size, all are neighbours.
NEIGHBOURHOOD = 31

PublicKey = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class Advert(BaseModel):
    """A site's X25519 public keys for one sum."""

    channel: PublicKey
    mask: PublicKey
    # A deployed site's long-term public key, and its signature of the two above.
    identity: str | None = None
    signature: str | None = None


def threshold_for(sites: int) -> int:
    """Over two thirds, so that even a server which tells each site another story unmasks none."""
    return max(MIN_SITES, 2 * min(sites, NEIGHBOURHOOD) // 3 + 1)


class Group:
    def __init__(self, adverts: Mapping[str, Advert]) -> None:
        self.adverts, self.threshold = dict(adverts), threshold_for(len(adverts))
        self.id = digest(sorted([site, each.channel, each.mask] for site, each in adverts.items()))
        # A Harary graph, in an order that changes with each sum.
        self._ring = sorted(adverts, key=lambda site: digest([self.id, site]))
        self._places = {site: place for place, site in enumerate(self._ring)}

    def neighbourhood(self, site: str) -> list[str]:
        """Those that hold shares of its seeds, itself among them. The first has share 1."""
        if len(self._ring) <= NEIGHBOURHOOD:
            return self._ring
        first = self._places[site] - NEIGHBOURHOOD // 2
        return [self._ring[(first + k) % len(self._ring)] for k in range(NEIGHBOURHOOD)]

    def neighbours(self, site: str, among: Collection[str]) -> list[str]:
        return [each for each in self.neighbourhood(site) if each != site and each in among]

    def suffice(self, sites: Collection[str]) -> bool:
        """Whether they reach the threshold in every neighbourhood, which also keeps them connected."""
        left = set(sites)
        return left <= self.adverts.keys() and all(
            len(left.intersection(self.neighbourhood(site))) >= self.threshold for site in self._ring
        )


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
