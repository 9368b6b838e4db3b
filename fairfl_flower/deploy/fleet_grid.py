"""The sealed Grid of a real federation, whose sites come and go."""

import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, cast

from flwr.app import Message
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
        super().__init__(cast(Grid, SeparatePulls(inner)), run_id, keys)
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


class SeparatePulls:
    """Flower's Grid, with each reply pulled in a thread of its own.

    Flower's pull waits for a reply's whole upload. Without this, a site that is cut off halfway through
    would hold up the other replies, and the deadline, for minutes.
    """

    def __init__(self, inner: Grid) -> None:
        self._inner = inner
        self._pulls: dict[str, Future[list[Message]]] = {}
        self._last_asked: dict[str, float] = {}
        self._roster: tuple[float, list[int]] = (-ROSTER_SECONDS, [])

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def get_node_ids(self) -> list[int]:
        if time.monotonic() - self._roster[0] >= ROSTER_SECONDS:
            self._roster = (time.monotonic(), list(self._inner.get_node_ids()))
        return self._roster[1]

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        """Asks for the reply that was asked for longest ago, and gives those that have come."""
        wanted, started = list(message_ids), time.monotonic()
        if idle := [each for each in wanted if each not in self._pulls]:
            self._start_pull(min(idle, key=lambda each: self._last_asked.get(each, 0)))
        pulls = {self._pulls[each]: each for each in wanted if each in self._pulls}
        done, _ = wait(pulls, ASK_SECONDS, FIRST_COMPLETED)
        replies = [reply for future in done for reply in self._pulls.pop(pulls[future]).result()]
        for reply in replies:
            self._last_asked.pop(reply.metadata.reply_to_message_id, None)
        if not replies:
            time.sleep(max(started + ASK_SECONDS - time.monotonic(), 0))
        return replies

    def _start_pull(self, message_id: str) -> None:
        future: Future[list[Message]] = Future()
        self._pulls[message_id], self._last_asked[message_id] = future, time.monotonic()

        def pull() -> None:
            try:
                future.set_result(list(self._inner.pull_messages([message_id])))
            except Exception as error:
                future.set_exception(error)

        # A daemon, so that a stalled pull does not keep the ServerApp from ending.
        threading.Thread(target=pull, daemon=True).start()
