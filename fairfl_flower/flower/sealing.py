"""AES-256-GCM round every message of a Flower app of your own: the engine's sealing, with plain arguments."""

import itertools
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from flwr.app import Context, Message, MessageType
from flwr.clientapp.typing import ClientAppCallable
from flwr.serverapp import Grid

from fairfl_flower.errors import UserError
from fairfl_flower.security import sealed_grid, site_mod
from fairfl_flower.security.cipher import KEY_BYTES, PROTOCOL


@dataclass(frozen=True)
class SiteKey:
    """A node's name, its 32 secret bytes, and a folder of its own in which it notes what it has answered."""

    name: str
    key: bytes = field(repr=False)
    folder: str | Path

    def __post_init__(self) -> None:
        _check_key(self.name, self.key)


class SealingMod(site_mod.SealingMod):
    """Opens each request and seals its reply. It comes first in `ClientApp(mods=[...])`.

    `key_of` finds the node's key from its Context. An error's text stays in the node's log, since Flower's
    strategies print what they are told, and Flower stores what they print.
    """

    def __init__(self, key_of: Callable[[Context], SiteKey]) -> None:
        def sites_of(context: Context) -> dict[str, site_mod.Credentials]:
            site = key_of(context)
            return {site.name: site_mod.Credentials(site.key, Path(site.folder), release=PROTOCOL)}

        super().__init__(sites_of)

    def __call__(self, message: Message, context: Context, app: ClientAppCallable) -> Message:
        def as_sent(request: Message, context: Context) -> Message:
            del request.content[site_mod.RECIPIENT]
            if (reply := app(request, context)).has_error():
                raise UserError(f"error {reply.error.code}: {reply.error.reason}")
            return reply

        return super().__call__(message, context, as_sent)

    def is_hello(self, message: Message) -> bool:
        return "hello" in message.content.config_records


class SealedGrid(sealed_grid.SealedGrid):
    """Stands in for Flower's Grid, and seals all that passes. `keys` has each site's 32 secret bytes.

    It waits up to `timeout` seconds for `min_sites`, or for all, to prove their keys; others may join later.
    Its node ids are places in `sites`.
    """

    # Flower runs a mod only for a type that the app has a function for, and every app trains.
    hello_type = MessageType.TRAIN

    def __init__(
        self, grid: Grid, keys: Mapping[str, bytes], *, min_sites: int | None = None, timeout: float = 300
    ) -> None:
        needed = len(keys) if min_sites is None else min_sites
        if not 0 < needed <= len(keys):
            raise ValueError(f"There are keys for {len(keys)} sites, so {needed} cannot be waited for.")
        for name, key in keys.items():
            _check_key(name, key)
        super().__init__(grid, grid.run.run_id, dict(keys))
        # Sites refuse a number that they have seen, and an app may wrap its Grid more than once.
        self._sequence = itertools.count(time.time_ns())
        self._await_sites(needed, timeout)
        if len(present := self.get_node_ids()) < needed:
            reasons = "".join(
                f"\n  {site}: {self._obstacles.get(site, 'no node answered in its name')}"
                for place, site in enumerate(self.sites)
                if place not in present
            )
            raise TimeoutError(
                f"{len(present)} of {needed} sites proved their key in {timeout:g} s. Each ClientApp needs "
                f"SealingMod first among its mods, and a function under @app.train().{reasons}"
            )

    def get_node_ids(self) -> list[int]:
        self._greet()
        online = set(self._inner.get_node_ids())
        return [place for place in super().get_node_ids() if self._links[self.sites[place]].node in online]

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:  # type: ignore[override]
        """As Flower's own, it sends whether or not the replies are read. They are in the sites' order."""
        replies = super().send_and_receive(messages, timeout=timeout)
        return sorted(replies, key=lambda reply: reply.metadata.src_node_id)


def _check_key(name: str, key: bytes) -> None:
    if not isinstance(name, str):
        raise ValueError(f"A site's name must be text, but one is {name!r}.")
    if not isinstance(key, bytes) or len(key) != KEY_BYTES:
        raise ValueError(f"The key of {name} must be {KEY_BYTES} bytes, as from secrets.token_bytes(32).")
