"""The server's half of sealing: a Grid that wraps any other."""

import itertools
import math
import secrets
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from flwr.app import ConfigRecord, Error, Message, Metadata, RecordDict
from flwr.common.constant import ErrorCode
from flwr.serverapp import Grid

from fairfl_flower.errors import RunFailed
from fairfl_flower.security.cipher import NONCE_BYTES, TAG_BYTES, Address, Refused, seal, unseal
from fairfl_flower.security.envelope import (
    CHALLENGE_BYTES,
    FAILURE,
    HELLO,
    Envelope,
    deserialise,
    proof_address,
    serialise,
)
from fairfl_flower.security.site_mod import BROKEN, CRASHED, NO_SESSION, REFUSED, failure_in

POLL_SECONDS = 0.02
GREET_AGAIN_SECONDS = 10
# The code of the error that stands for a site which is away, rather than at fault.
ABSENT = 103
NOT_CONNECTED = "it is not connected"
_ERRORS = {
    REFUSED: Error(REFUSED, "it refused the request"),
    BROKEN: Error(BROKEN, "it could not open the request; see its log"),
    CRASHED: Error(CRASHED, "its process died, perhaps for lack of memory"),
    NO_SESSION: Error(NO_SESSION, "it has lost the run's keys"),
    ErrorCode.MESSAGE_UNAVAILABLE: Error(ABSENT, "no reply in time"),
    ErrorCode.REPLY_MESSAGE_UNAVAILABLE: Error(ABSENT, "no reply in time"),
    ErrorCode.NODE_UNAVAILABLE: Error(ABSENT, NOT_CONNECTED),
}


class Hello(NamedTuple):
    node: int
    challenge: bytes
    # What else it holds, and what the server keeps to itself.
    more: dict[str, bytes]
    secret: Any = None


@dataclass
class Link:
    """To a site that has proved its key. This plain kind keeps that key for all messages."""

    node: int
    key: bytes = field(repr=False)

    def label(self, content: RecordDict) -> None:
        """Tells the site which key a request is sealed with."""

    def advance(self) -> None:
        """After each use of the key."""


@dataclass
class Traffic:
    """What the server sent and received. The sealing figures are part of the totals."""

    bytes_down: int = 0
    bytes_up: int = 0
    sealing_bytes: int = 0
    sealing_seconds: float = 0.0


class SealedGrid(Grid):
    """Seals what it sends and opens what it receives.

    Its node ids are the sites' positions in `keys`. They are the same in every run, unlike Flower's own,
    and hide that one simulated node may host several sites. `window` bounds the requests under way, and
    with them the memory that an exchange takes.
    """

    hello_type = HELLO
    # The share of the sites that must answer for a run to open. A simulated site has no excuse.
    opening_quorum: float = 1
    # The replies that the next exchange needs, whatever the quorum. A deployed site is waited for.
    fewest = 0

    def __init__(
        self, inner: Grid, run_id: int, keys: Mapping[str, bytes], window: int | None = None
    ) -> None:
        self._window = window or sys.maxsize
        self.sites = tuple(keys)
        self.traffic = Traffic()
        self._inner, self._run_id, self._keys = inner, run_id, keys
        self._links: dict[str, Link] = {}
        # Why a site that answered the hello has no link.
        self._obstacles: dict[str, str] = {}
        # Node -> when it may be greeted again. Message id -> the hello that awaits its answer.
        self._greeted: dict[int, float] = {}
        self._challenges: dict[str, Hello] = {}
        self._sequence = itertools.count(1)
        # Message id -> the request without its content, the address that its reply must have, and the key.
        self._awaited: dict[str, tuple[Message, Address, bytes]] = {}
        # Message id -> the error that answers a request which could not be sent.
        self._unsent: dict[str, Message] = {}

    def narrow_to(self, sites: Sequence[str]) -> None:
        """From now on, node ids are positions in `sites`."""
        self.sites = tuple(sites)

    def objection_to(self, release: str) -> str | None:
        """Why a site with that `Credentials.release` may not take part, if it may not."""
        return None

    def connect(self, timeout: float) -> None:
        """Waits until every site has proved its key. Past the timeout, `opening_quorum` of them will do."""
        self._await_sites(len(self.sites), timeout)
        if len(self.get_node_ids()) < needed_of(len(self.sites), self.opening_quorum):
            absent = [site for site in self.sites if site not in self._links]
            details = "".join(f"\n  {site}: {why}" for site, why in self._obstacles.items() if site in absent)
            raise RunFailed(
                f"No node proved the key of {', '.join(absent)} in {timeout:g} s "
                f"(runtime.connect_timeout).{details}"
            )

    def _await_sites(self, count: int, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while len(self.get_node_ids()) < count and time.monotonic() < deadline:
            if not self._greet():
                time.sleep(POLL_SECONDS)

    def _greet(self) -> bool:
        """Sends a hello to each new node, and admits the sites that have answered. True if any node did."""
        for node in self._inner.get_node_ids():
            if self._greeted.get(node, 0) < time.monotonic():
                self._greeted[node] = math.inf
                hello = self._hello(node)
                content = RecordDict({"hello": ConfigRecord({"challenge": hello.challenge, **hello.more})})
                pushed = self._inner.push_messages([Message(content, node, self.hello_type)])
                self._challenges |= dict.fromkeys(pushed, hello)
        replies = list(self._inner.pull_messages(list(self._challenges))) if self._challenges else []
        for reply in replies:
            sent = self._challenges.pop(reply.metadata.reply_to_message_id, None)
            if sent and not (reply.has_content() and self._admit(reply.content, sent)):
                self._greeted[sent.node] = time.monotonic() + GREET_AGAIN_SECONDS
        return bool(replies)

    def _hello(self, node: int) -> Hello:
        return Hello(node, secrets.token_bytes(CHALLENGE_BYTES), {})

    def _admit(self, answer: RecordDict, hello: Hello) -> bool:
        """Whether every site that the node named was admitted."""
        sites = answer.config_records.get("proofs", ConfigRecord())
        admitted = [self._admit_site(site, hello, answer) for site in sites]
        return all(admitted)

    def _admit_site(self, site: str, hello: Hello, answer: RecordDict) -> bool:
        if (key := self._keys.get(site)) is None:
            return False
        try:
            link = self._link(site, key, hello, answer)
            self._check_proof(site, link.key, hello, answer)
        except Refused as obstacle:
            self._obstacles[site] = str(obstacle)
            return False
        link.advance()
        self._links[site] = link
        self._obstacles.pop(site, None)
        return True

    def _link(self, site: str, key: bytes, hello: Hello, answer: RecordDict) -> Link:
        return Link(hello.node, key)

    def _check_proof(self, site: str, key: bytes, hello: Hello, answer: RecordDict) -> None:
        proof, address = (
            answer["proofs"][site],
            proof_address(self._run_id, site, hello.node, hello.challenge),
        )
        try:
            release = unseal(key, address, proof if isinstance(proof, bytes) else b"").decode()
        except Refused:
            raise Refused("a node answered in its name with another sealing key") from None
        if objection := self.objection_to(release):
            raise Refused(objection)

    def get_node_ids(self) -> list[int]:
        return [position for position, site in enumerate(self.sites) if site in self._links]

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        return [self._push(message) for message in messages]

    def _push(self, request: Message) -> str:
        header = request.metadata
        site, sequence = self.sites[header.dst_node_id], next(self._sequence)
        if (link := self._links.get(site)) is None:
            return self._give_up(header, self._obstacles.get(site, NOT_CONNECTED))
        address = Address(self._run_id, site, header.group_id, header.message_type, "to-site", str(sequence))
        started = time.perf_counter()
        box = seal(key := link.key, address, serialise(request.content))
        self._count_sealing(started)
        self.traffic.bytes_down += len(box)
        content = Envelope(site, sequence, box).to_content()
        link.label(content)
        link.advance()
        sealed = self.create_message(content, header.message_type, link.node, header.group_id, header.ttl)
        # Flower gives no id if the node's key has been withdrawn.
        if not (message_id := next(iter(self._inner.push_messages([sealed])), "")):
            return self._give_up(header, NOT_CONNECTED)
        self._awaited[message_id] = (_bare(header, message_id), address.reply(box), key)
        return message_id

    def _give_up(self, header: Metadata, reason: str) -> str:
        message_id = secrets.token_hex(16)
        self._unsent[message_id] = Message(Error(ABSENT, reason), reply_to=_bare(header, message_id))
        return message_id

    def pull_messages(self, message_ids: Iterable[str]) -> Iterator[Message]:
        """One reply at most for each request. A reply that does not open becomes an error."""
        message_ids = list(message_ids)
        yield from (self._unsent.pop(each) for each in message_ids if each in self._unsent)
        for reply in self._inner.pull_messages([each for each in message_ids if each in self._awaited]):
            message_id = reply.metadata.reply_to_message_id
            if awaited := self._awaited.pop(message_id, None):
                request, address, key = awaited
                yield Message(self._open(reply, address, key), reply_to=request)

    def _open(self, reply: Message, address: Address, key: bytes) -> RecordDict | Error:
        if reply.has_error():
            code = reply.error.code
            # Flower's own errors are not authenticated, so their text is not repeated.
            return _ERRORS.get(code, Error(code, f"its node failed (Flower error code {code})"))
        try:
            box = Envelope.from_content(reply.content).box
            started = time.perf_counter()
            content = deserialise(unseal(key, address, box))
        except Refused as refusal:
            return Error(REFUSED, f"its reply was refused: {refusal}")
        self._count_sealing(started)
        self.traffic.bytes_up += len(box)
        return failure_in(content[FAILURE]) if FAILURE in content else content

    def _count_sealing(self, started: float) -> None:
        self.traffic.sealing_seconds += time.perf_counter() - started
        self.traffic.sealing_bytes += NONCE_BYTES + TAG_BYTES

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterator[Message]:
        """Replies as they arrive. One that does not come within the timeout of its request is absent."""
        unsent = iter(messages)
        deadlines: dict[str, float] = {}
        while True:
            for message_id in self.push_messages(itertools.islice(unsent, self._window - len(deadlines))):
                deadlines[message_id] = time.monotonic() + (timeout or float("inf"))
            if not deadlines:
                return
            replies = list(self.pull_messages(deadlines))
            if not replies:
                time.sleep(POLL_SECONDS)
            yield from replies
            for message_id, deadline in list(deadlines.items()):
                if message_id not in self._awaited or time.monotonic() > deadline:
                    self._awaited.pop(message_id, None)
                    del deadlines[message_id]

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, group_id=group_id, ttl=ttl)

    def set_run(self, run: Any) -> None:
        self._inner.set_run(run)

    @property
    def run(self) -> Any:
        return self._inner.run


def _bare(old: Metadata, message_id: str) -> Message:
    """A request without its content, under the id to which its reply must point."""
    route = (old.src_node_id, old.dst_node_id, "", old.group_id)
    header = Metadata(old.run_id, message_id, *route, old.created_at, old.ttl, old.message_type)
    return Message(content=RecordDict(), metadata=header)  # type: ignore[call-overload]


def needed_of(sites: int, quorum: float) -> int:
    return math.ceil(round(quorum * sites, 9))
