"""The site's half of the key exchange.

Each message gets a new process, so the chain lies in the node's Context. The SuperNode holds that in memory
alone: no disk, backup or later theft has it, and after a restart the server greets the site again.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from flwr.app import ConfigRecord, Context, Message

from fairfl_flower.security.cipher import Address, Refused, Uncached, seal, unseal
from fairfl_flower.security.handshake import SERVERS_SHARE, SESSION, SITES_SHARE, Chain, Exchange, share_of
from fairfl_flower.security.identity import PrivateKey, sign, verify

# After more lost requests than this, a new exchange is quicker than catching up.
MOST_SKIPPED = 1000


class NoSession(Exception):
    """The site does not hold the chain that a request names."""


@dataclass(frozen=True)
class SiteSession:
    site: str
    sealing_key: bytes
    identity: Callable[[], PrivateKey]
    # From a certificate to its public key. Raises Refused unless it is of the site's own federation.
    vouched_for: Callable[[bytes], str]

    def agree(self, hello: Mapping[str, Any], node: int, context: Context) -> tuple[bytes, ConfigRecord]:
        """The key for the site's proof, and its half of the exchange."""
        share, certificate, signature = (hello.get(key) for key in ("challenge", "certificate", "signature"))
        if not (isinstance(share, bytes) and isinstance(certificate, bytes) and isinstance(signature, bytes)):
            raise Refused("the hello is not signed")
        exchange = Exchange(context.run_id, node, share)
        verify(self.vouched_for(certificate), SERVERS_SHARE, exchange.to_bytes(), signature)
        own = X25519PrivateKey.generate()
        exchange = exchange._replace(site=self.site, sites_share=share_of(own))
        chain = Chain.agreed(own, share, exchange, self.sealing_key)
        self._keep(chain.at(1), context)
        signed = sign(self.identity(), SITES_SHARE, exchange.to_bytes())
        return chain.key, ConfigRecord({"share": exchange.sites_share, "signature": signed})

    @contextmanager
    def key_for(self, request: Message, context: Context) -> Iterator[bytes]:
        """The chain moves past the key only if the block, which opens the request, succeeds."""
        label = request.content.config_records.get(SESSION, ConfigRecord())
        if not isinstance(step := label.get("step"), int):
            raise Refused("the message names no key exchange")
        chain = self._kept(context)
        if label.get("name") != chain.name or step > chain.step + MOST_SKIPPED:
            raise NoSession
        if step < chain.step:
            raise Refused("the message is a replay")
        chain = chain.at(step)
        yield chain.key
        self._keep(chain.at(step + 1), context)

    def _keep(self, chain: Chain, context: Context) -> None:
        """Sealed, because the Context passes over loopback, where other users of the machine can take it."""
        box = seal(*self._wrapping(chain.name, chain.step, context), chain.secret)
        context.state[SESSION] = ConfigRecord({"name": chain.name, "step": chain.step, "box": box})

    def _kept(self, context: Context) -> Chain:
        try:
            kept: Any = context.state[SESSION]
            name, step = kept["name"], kept["step"]
            return Chain(name, step, unseal(*self._wrapping(name, step, context), kept["box"]))
        except (KeyError, Refused):
            raise NoSession from None

    def _wrapping(self, name: bytes, step: int, context: Context) -> tuple[bytes, Address]:
        secret = Uncached(self.identity().private_numbers().private_value.to_bytes(48))
        return secret, Address(context.run_id, self.site, str(step), SESSION, "to-site", name.hex())
