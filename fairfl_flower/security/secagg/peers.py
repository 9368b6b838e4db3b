"""Who the others in a group are. Unless a site checks, the server could make them up."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field

from fairfl_flower.security import identity
from fairfl_flower.security.cipher import Refused
from fairfl_flower.security.disclosure import Declined
from fairfl_flower.security.secagg.group import Advert, Group

PURPOSE = "secagg advert"


@dataclass(frozen=True)
class Peers:
    site: str
    run: str
    # A deployed site's long-term key.
    key: identity.PrivateKey | None = None
    # From its own file: the fingerprints of the only sites that it will sum with. If empty, any.
    known: Mapping[str, str] = field(default_factory=dict)

    def signed(self, advert: Advert) -> Advert:
        if self.key is None:
            return advert
        signature = identity.sign(self.key, PURPOSE, self._statement(self.site, advert))
        return advert.model_copy(
            update={"identity": identity.public_half(self.key), "signature": signature.hex()}
        )

    def require_known(self, group: Group) -> None:
        for site, advert in group.adverts.items() if self.known else ():
            if site == self.site:
                continue
            if site not in self.known:
                raise Declined(f"{site!r} is not among the privacy.peers of its site file")
            try:
                key, signature = advert.identity or "", bytes.fromhex(advert.signature or "")
                identity.verify(key, PURPOSE, self._statement(site, advert), signature)
                genuine = identity.fingerprint(key) == self.known[site]
            except (Refused, ValueError):
                genuine = False
            if not genuine:
                raise Declined(f"the keys of {site!r} are not signed with the key in its privacy.peers")

    def _statement(self, site: str, advert: Advert) -> bytes:
        return json.dumps([self.run, site, advert.channel, advert.mask]).encode()
