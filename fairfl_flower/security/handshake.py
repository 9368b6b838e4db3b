"""A deployed run's keys: signed ephemeral Diffie-Hellman on X25519, as in SIGMA (Krawczyk 2003).

1. The server's hello holds its share, signed with the key of its TLS certificate.
2. The site answers with its own share, signs both with its node key, and seals its proof with the result.
3. The first request that opens shows the site that the server has the result too.

The result starts a chain. Each request and its reply take one key from it, and both ends then move on by a
one-way step. So what either end holds at any time opens no message that has been answered.
"""

import json
from typing import NamedTuple, Self

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF, HKDFExpand

from fairfl_flower.security.cipher import KEY_BYTES, PROTOCOL, Refused, Uncached

# What each side's signature is for.
SERVERS_SHARE, SITES_SHARE = "server's share", "site's share"
# The record of a request that names its key.
SESSION = "session"


class Exchange(NamedTuple):
    """What a signature covers. The server knows only the first three when it signs."""

    run: int
    node: int
    servers_share: bytes
    site: str = ""
    sites_share: bytes = b""

    def to_bytes(self) -> bytes:
        return json.dumps([each.hex() if isinstance(each, bytes) else each for each in self]).encode()


class Chain(NamedTuple):
    # The site's share, which tells one exchange from another.
    name: bytes
    step: int
    secret: bytes

    @classmethod
    def agreed(cls, own: X25519PrivateKey, theirs: bytes, exchange: Exchange, sealing_key: bytes) -> Self:
        """`sealing_key` is the one that `provision` gave both sides, or empty."""
        try:
            shared = own.exchange(X25519PublicKey.from_public_bytes(theirs))
        except ValueError:
            raise Refused("its share of the key exchange is malformed") from None
        secret = HKDF(SHA256(), KEY_BYTES, salt=sealing_key, info=exchange.to_bytes()).derive(shared)
        return cls(exchange.sites_share, 0, secret)

    @property
    def key(self) -> bytes:
        return Uncached(self._derived("key"))

    def at(self, step: int) -> Self:
        chain = self
        while chain.step < step:
            chain = chain._replace(step=chain.step + 1, secret=chain._derived("next"))
        return chain

    def _derived(self, purpose: str) -> bytes:
        return HKDFExpand(SHA256(), KEY_BYTES, f"{PROTOCOL} {purpose}".encode()).derive(self.secret)


def share_of(secret: X25519PrivateKey) -> bytes:
    return secret.public_key().public_bytes_raw()
