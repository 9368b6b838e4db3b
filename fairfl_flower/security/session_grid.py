"""The server's half of the key exchange. Its chains are in the ServerApp's memory, and end with the run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from flwr.app import ConfigRecord, RecordDict
from flwr.serverapp import Grid

from fairfl_flower.security.cipher import Refused
from fairfl_flower.security.handshake import SERVERS_SHARE, SESSION, SITES_SHARE, Chain, Exchange, share_of
from fairfl_flower.security.identity import PrivateKey, sign, verify
from fairfl_flower.security.sealed_grid import Hello, Link, SealedGrid


class ServerIdentity(NamedTuple):
    private_key: PrivateKey
    certificate: bytes
    # A site's, as it is just now.
    public_key_of: Callable[[str], str]


@dataclass
class Session(Link):
    chain: Chain

    def label(self, content: RecordDict) -> None:
        content[SESSION] = ConfigRecord({"name": self.chain.name, "step": self.chain.step})

    def advance(self) -> None:
        self.chain = self.chain.at(self.chain.step + 1)
        self.key = self.chain.key


class SessionGrid(SealedGrid):
    """`keys` has the sealing key that `provision` gave each site, which is empty if it made its own keys."""

    def __init__(self, inner: Grid, run_id: int, keys: Mapping[str, bytes], identity: ServerIdentity) -> None:
        super().__init__(inner, run_id, keys)
        self._identity = identity
        # Site -> the node that is being greeted again.
        self._restarted: dict[str, int] = {}

    def _hello(self, node: int) -> Hello:
        secret = X25519PrivateKey.generate()
        exchange = Exchange(self._run_id, node, share_of(secret))
        signature = sign(self._identity.private_key, SERVERS_SHARE, exchange.to_bytes())
        more = {"certificate": self._identity.certificate, "signature": signature}
        return Hello(node, exchange.servers_share, more, secret)

    def _link(self, site: str, key: bytes, hello: Hello, answer: RecordDict) -> Link:
        if SESSION not in answer.config_records:
            if key:
                # As an earlier release answers. Its proof says which, and is good for nothing else.
                self._check_proof(site, key, hello, answer)
            raise Refused("a node answered in its name without a key exchange")
        half: Any = answer[SESSION]
        try:
            exchange = Exchange(
                self._run_id, hello.node, hello.challenge, site, bytes(memoryview(half["share"]))
            )
            verify(self._identity.public_key_of(site), SITES_SHARE, exchange.to_bytes(), half["signature"])
        except (Refused, KeyError, TypeError):
            raise Refused("a node answered in its name without its node key") from None
        chain = Chain.agreed(hello.secret, exchange.sites_share, exchange, key)
        return Session(hello.node, chain.key, chain)

    def _greet_again(self, site: str) -> None:
        """For a site that has lost its chain."""
        if link := self._links.pop(site, None):
            self._restarted[site] = link.node
            self._greeted.pop(link.node, None)

    def _is_rejoining(self, site: str) -> bool:
        greeted = site not in self._links and site not in self._obstacles
        return greeted and self._restarted.get(site) in set(self._inner.get_node_ids())
