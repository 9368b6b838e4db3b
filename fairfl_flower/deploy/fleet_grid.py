"""The sealed Grid of a real federation, whose sites come and go and whose messages get lost."""

import math
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, cast

from flwr.app import Error, Message
from flwr.serverapp import Grid

from fairfl_flower.config import RuntimeSettings
from fairfl_flower.deploy import compatibility
from fairfl_flower.deploy.briefings import Briefer
from fairfl_flower.deploy.probing_grid import LOST, ProbingGrid, without_content
from fairfl_flower.security.envelope import deserialise, serialise
from fairfl_flower.security.sealed_grid import ABSENT, needed_of
from fairfl_flower.security.session_grid import ServerIdentity, SessionGrid
from fairfl_flower.security.site_mod import NO_SESSION

POLL_SECONDS = 0.05
# For a request to a site that was away. The list of connected nodes is a little behind.
RETRY_SECONDS = 4.0
# A request that ends its SuperNode each time must not be sent for ever.
MOST_SENDS = 6
# A larger request waits on disk for its reply.
IN_MEMORY_BYTES = 1 << 20


@dataclass
class Delivery:
    """A request that is kept until it is answered."""

    # Without its content.
    request: Message
    content: IO[bytes]
    deadline: float
    sends: int = 0
    # None while the site is away; `absence` is then the error that said so.
    message_id: str | None = None
    absence: Message | None = None
    away_since: float = 0


class FleetGrid(SessionGrid):
    """Admits a site whenever it turns up, sends a lost request again, and waits for a quorum."""

    def __init__(
        self,
        inner: Grid,
        run_id: int,
        keys: Mapping[str, bytes],
        identity: ServerIdentity,
        sites: Sequence[str],
        runtime: RuntimeSettings,
        scratch: Path,
    ) -> None:
        super().__init__(cast(Grid, ProbingGrid(inner)), run_id, keys, identity)
        self.sites, self.opening_quorum = tuple(sites), runtime.quorum
        self._runtime, self._scratch, self._briefer = runtime, scratch, Briefer()

    def objection_to(self, release: str) -> str | None:
        return compatibility.objection_to(release)

    def get_node_ids(self) -> list[int]:
        online = set(self._inner.get_node_ids())
        return [place for place in super().get_node_ids() if self._links[self.sites[place]].node in online]

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterator[Message]:
        """One request for each site at most. A site that is away is waited for if the quorum needs it."""
        needed, patience = self._needed_of(len(self.sites)), self._runtime.connect_timeout
        self._await_sites(needed, patience)
        if len(self.get_node_ids()) < needed:
            patience = 0
        with ExitStack() as files:
            deliveries: dict[int, Delivery] = {}
            for message in messages:
                content = files.enter_context(SpooledTemporaryFile(IN_MEMORY_BYTES, dir=str(self._scratch)))
                content.write(serialise(message.content))
                delivery = Delivery(
                    without_content(message), content, time.monotonic() + (timeout or math.inf)
                )
                deliveries[message.metadata.dst_node_id] = delivery
                self._send(delivery)
            yield from self._follow(deliveries, patience)

    def _needed_of(self, sites: int) -> int:
        return max(needed_of(sites, self._runtime.quorum), min(self.fewest, sites))

    def _follow(self, deliveries: dict[int, Delivery], patience: float) -> Iterator[Message]:
        # How many more sites the exchange can do without.
        spare = len(deliveries) - self._needed_of(len(deliveries))
        while deliveries:
            time.sleep(POLL_SECONDS)
            self._greet()
            for place, reply in self._collect(deliveries):
                deliveries.pop(place).content.close()
                spare -= reply.has_error()
                yield reply
            for place in list(self._give_up_on(deliveries, spare, patience)):
                spare -= 1
                if absence := deliveries.pop(place).absence:
                    yield absence

    def _send(self, delivery: Delivery) -> None:
        """Sealed anew each time, since a site refuses a sequence number that it has seen."""
        header = delivery.request.metadata
        delivery.content.seek(0)
        content = self._briefer.abridge(self.sites[header.dst_node_id], deserialise(delivery.content.read()))
        ttl = max(min(header.ttl, delivery.deadline - time.monotonic()), POLL_SECONDS)
        request = self.create_message(content, header.message_type, header.dst_node_id, header.group_id, ttl)
        delivery.message_id, delivery.absence = self._push(request), None
        delivery.sends += 1

    def _collect(self, deliveries: Mapping[int, Delivery]) -> Iterator[tuple[int, Message]]:
        """The final replies. Each other one has its request sent again, now or on the site's return."""
        for reply in self.pull_messages([each.message_id for each in deliveries.values() if each.message_id]):
            place = reply.metadata.src_node_id
            delivery, code = deliveries[place], reply.error.code if reply.has_error() else None
            delivery.message_id = None
            if code == ABSENT:
                delivery.absence, delivery.away_since = reply, time.monotonic()
            elif code == NO_SESSION:
                self._greet_again(self.sites[place])
                error = Error(ABSENT, "it was restarted, and agreed on no new keys")
                delivery.absence = Message(error, reply_to=delivery.request)
                delivery.away_since = time.monotonic()
            elif code != LOST and not self._briefer.must_repeat(self.sites[place], reply):
                yield place, reply
            elif delivery.sends < MOST_SENDS:
                self._send(delivery)
            else:
                error = Error(ABSENT, f"the request or its reply was lost {delivery.sends} times")
                yield place, Message(error, reply_to=delivery.request)

    def _give_up_on(self, deliveries: Mapping[int, Delivery], spare: int, patience: float) -> Iterator[int]:
        """Those past their deadline, and the absent who are not worth the wait. Asks those who are back."""
        now, online = time.monotonic(), set(self.get_node_ids())
        away = {place for place, each in deliveries.items() if each.absence}
        returning = {place for place in away & online if deliveries[place].sends < MOST_SENDS}
        needed = 0 <= spare < len(away - returning)
        for place, delivery in deliveries.items():
            if now > delivery.deadline:
                self._awaited.pop(delivery.message_id or "", None)
                yield place
            elif place in returning:
                if now > delivery.away_since + RETRY_SECONDS:
                    self._send(delivery)
            elif place in away:
                awaited = needed or self._is_rejoining(self.sites[place])
                if not (awaited and now < delivery.away_since + patience):
                    yield place
