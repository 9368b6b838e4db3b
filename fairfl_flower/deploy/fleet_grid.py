"""The sealed Grid of a real federation, whose sites come and go."""

import math
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from datetime import datetime
from typing import Any, NamedTuple, cast

from flwr.app import Error, Message, RecordDict
from flwr.common.constant import ErrorCode
from flwr.serverapp import Grid

from fairfl_flower.config import RuntimeSettings
from fairfl_flower.deploy.bundle import release
from fairfl_flower.security.sealed_grid import SealedGrid, needed_of

# Each question costs the SuperLink some 20 ms, so they are rationed.
ASK_SECONDS, ROSTER_SECONDS = 0.2, 1.0


class FleetGrid(SealedGrid):
    """Admits a site whenever it turns up, and waits for a quorum before each exchange."""

    def __init__(
        self,
        inner: Grid,
        run_id: int,
        keys: Mapping[str, bytes],
        sites: Sequence[str],
        runtime: RuntimeSettings,
    ) -> None:
        super().__init__(cast(Grid, PatientGrid(inner)), run_id, keys)
        self.sites, self.opening_quorum, self.release = tuple(sites), runtime.quorum, release()
        self._runtime = runtime

    def get_node_ids(self) -> list[int]:
        online = set(self._inner.get_node_ids())
        return [place for place in super().get_node_ids() if self._links[self.sites[place]].node in online]

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterator[Message]:
        self._await_sites(needed_of(len(self.sites), self._runtime.quorum), self._runtime.connect_timeout)
        return super().send_and_receive(messages, timeout=timeout)

    def pull_messages(self, message_ids: Iterable[str]) -> Iterator[Message]:
        self._greet()
        return super().pull_messages(message_ids)


class Pending(NamedTuple):
    # Without its content.
    request: Message
    sent: float


class PatientGrid:
    """Flower's Grid, made to withstand a site that vanishes in the middle of an exchange.

    Flower's pull waits for a reply's whole upload, so each has a thread of its own: a site that is cut off
    halfway would hold up the others for minutes. And Flower reports a lost request only to whoever asks
    while its node is offline, so a node that has restarted since is looked for here.
    """

    def __init__(self, inner: Grid) -> None:
        self._inner = inner
        self._pending: dict[str, Pending] = {}
        self._pulls: dict[str, Future[list[Message]]] = {}
        self._last_asked: dict[str, float] = {}
        # Node -> when it came online.
        self._roster: dict[int, float] = {}
        self._roster_read = -math.inf

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def get_node_ids(self) -> list[int]:
        if time.monotonic() - self._roster_read >= ROSTER_SECONDS:
            self._roster_read = time.monotonic()
            self._roster = {
                node.node_id: _timestamp(node.last_activated_at) for node in self._inner.get_nodes()
            }
        return list(self._roster)

    def push_messages(self, messages: Sequence[Message]) -> list[str]:
        message_ids = list(self._inner.push_messages(messages))
        for message_id, message in zip(message_ids, messages, strict=False):
            bare = Message(content=RecordDict(), metadata=message.metadata)  # type: ignore[call-overload]
            self._pending[message_id] = Pending(bare, time.time())
        return message_ids

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        """Asks for the reply that was asked for longest ago, and gives those that have come."""
        wanted, started = list(message_ids), time.monotonic()
        idle = [each for each in wanted if each not in self._pulls]
        if lost := [each for each in idle if self._is_lost(each)]:
            error = Error(ErrorCode.NODE_UNAVAILABLE)
            return [Message(error, reply_to=self._pending.pop(each).request) for each in lost]
        if idle:
            self._start_pull(min(idle, key=lambda each: self._last_asked.get(each, 0)))
        pulls = {self._pulls[each]: each for each in wanted if each in self._pulls}
        done, _ = wait(pulls, ASK_SECONDS, FIRST_COMPLETED)
        replies = [reply for future in done for reply in self._pulls.pop(pulls[future]).result()]
        for reply in replies:
            self._pending.pop(reply.metadata.reply_to_message_id, None)
            self._last_asked.pop(reply.metadata.reply_to_message_id, None)
        if not replies:
            time.sleep(max(started + ASK_SECONDS - time.monotonic(), 0))
        return replies

    def _is_lost(self, message_id: str) -> bool:
        """Its node came online after it was sent, and had not answered it by then."""
        if (pending := self._pending.get(message_id)) is None:
            return False
        online_since = self._roster.get(pending.request.metadata.dst_node_id, 0)
        return pending.sent < online_since < self._last_asked.get(message_id, 0)

    def _start_pull(self, message_id: str) -> None:
        future: Future[list[Message]] = Future()
        self._pulls[message_id], self._last_asked[message_id] = future, time.time()

        def pull() -> None:
            try:
                future.set_result(list(self._inner.pull_messages([message_id])))
            except Exception as error:
                future.set_exception(error)

        # A daemon, so that a stalled pull does not keep the ServerApp from ending.
        threading.Thread(target=pull, daemon=True).start()


def _timestamp(text: str) -> float:
    return datetime.fromisoformat(text).timestamp() if text else 0
