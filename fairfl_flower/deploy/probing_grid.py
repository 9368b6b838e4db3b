"""A SuperLink's Grid that tells a lost message from a long task.

The SuperLink hands a message out once. A SuperNode that fails to receive it, or to send its reply, drops it
and stays online. But a SuperNode takes its messages in order, one at a time. So an empty probe follows a
message that is slow to be answered, and if the probe is answered first, the message was lost.
"""

import math
import threading
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from flwr.app import Error, Message, RecordDict
from flwr.common.constant import ErrorCode
from flwr.serverapp import Grid

from fairfl_flower.deploy.arrivals import Arrival, arrivals

PROBE = "query.probe"
# The code of the error that stands for a lost message or reply.
LOST = 104
# A probe lasts twice as long, so a busy node finds two at most when it is done.
PROBE_SECONDS = 20.0
# Between questions to the SuperLink: this share of the time since anything happened, within these bounds.
PAUSE_SHARE, SHORTEST_PAUSE, LONGEST_PAUSE = 0.1, 0.25, 3.0
ROSTER_SECONDS = 3.0
# How long past its deadline a reply is kept for a caller that may never ask for it.
KEEP_SECONDS = 60


@dataclass
class Sent:
    # Without its content.
    message: Message
    at: float
    # None until the reply begins to arrive, or is known to be lost. Its result is None if it is lost.
    reply: Future[Message | None] | None = None
    # Set once the node has gone on to a later message, or offline.
    passed: threading.Event = field(default_factory=threading.Event)

    @property
    def node(self) -> int:
        return self.message.metadata.dst_node_id

    @property
    def is_probe(self) -> bool:
        return self.message.metadata.message_type == PROBE


class ProbingGrid:
    """Answers a lost message with the error LOST. Its pull never waits."""

    def __init__(self, inner: Grid) -> None:
        self._inner = inner
        self._sent: dict[str, Sent] = {}
        self._roster: list[int] = []
        self._probed: dict[int, float] = {}
        self._roster_read = self._asked = self._active = -math.inf

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def get_node_ids(self) -> list[int]:
        if time.monotonic() - self._roster_read >= ROSTER_SECONDS:
            self._roster, self._roster_read = list(self._inner.get_node_ids()), time.monotonic()
        return self._roster

    def push_messages(self, messages: Sequence[Message]) -> list[str]:
        message_ids = self._push(messages)
        self._active = time.monotonic()
        return message_ids

    def _push(self, messages: Sequence[Message]) -> list[str]:
        message_ids = list(self._inner.push_messages(messages))
        for message_id, message in zip(message_ids, messages, strict=False):
            if message_id:
                self._sent[message_id] = Sent(without_content(message), time.monotonic())
        return message_ids

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        if time.monotonic() - self._asked >= self._pause():
            self._ask()
            self._probe()
            self._forget()
            self._asked = time.monotonic()
        replies = []
        for message_id in message_ids:
            if (sent := self._sent.get(message_id)) and sent.reply and sent.reply.done():
                del self._sent[message_id]
                replies.append(sent.reply.result() or Message(Error(LOST), reply_to=sent.message))
        return replies

    def _pause(self) -> float:
        quiet = time.monotonic() - self._active
        return min(max(PAUSE_SHARE * quiet, SHORTEST_PAUSE), LONGEST_PAUSE)

    def _ask(self) -> None:
        """After all messages at once, whichever the caller wants just now."""
        awaited = {message_id: sent for message_id, sent in self._sent.items() if sent.reply is None}
        arrived = arrivals(self._inner, list(awaited)) if awaited else []
        for arrival in arrived:
            sent = awaited[arrival.request_id]
            sent.reply = _fetch_in_background(arrival, sent.passed)
            if not sent.is_probe:
                self._active = time.monotonic()
        for arrival in arrived:
            if arrival.superlink_error in (None, ErrorCode.NODE_UNAVAILABLE):
                self._close_those_before(arrival.request_id)

    def _close_those_before(self, message_id: str) -> None:
        later = self._sent[message_id]
        for sent in self._sent.values():
            if sent is later:
                return
            if sent.node == later.node:
                sent.passed.set()
                if sent.reply is None:
                    sent.reply = Future()
                    sent.reply.set_result(None)

    def _probe(self) -> None:
        now = time.monotonic()
        due = {
            sent.node
            for sent in self._sent.values()
            if not (sent.is_probe or (sent.reply and sent.reply.done()))
            and now - max(sent.at, self._probed.get(sent.node, sent.at)) >= PROBE_SECONDS
        }
        if due:
            self._probed |= dict.fromkeys(due, now)
            self._push([Message(RecordDict(), node, PROBE, ttl=2 * PROBE_SECONDS) for node in due])

    def _forget(self) -> None:
        now = time.monotonic()
        for message_id, sent in list(self._sent.items()):
            unwanted = sent.is_probe or now > sent.at + sent.message.metadata.ttl + KEEP_SECONDS
            if unwanted and sent.reply and sent.reply.done():
                del self._sent[message_id]


def without_content(message: Message) -> Message:
    return Message(content=RecordDict(), metadata=message.metadata)  # type: ignore[call-overload]


def _fetch_in_background(arrival: Arrival, passed: threading.Event) -> Future[Message | None]:
    future: Future[Message | None] = Future()

    def fetch() -> None:
        try:
            future.set_result(arrival.fetch(passed))
        except Exception as error:
            future.set_exception(error)

    # A daemon, so that a stalled upload does not keep the ServerApp from ending.
    threading.Thread(target=fetch, daemon=True).start()
    return future
