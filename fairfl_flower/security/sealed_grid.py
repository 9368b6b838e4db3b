"""The server's half of sealing: a Grid that wraps any other."""

import itertools
import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from flwr.app import ConfigRecord, Error, Message, RecordDict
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
from fairfl_flower.security.site_mod import BROKEN, REFUSED

POLL_SECONDS = 0.02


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

    def __init__(
        self, inner: Grid, run_id: int, keys: Mapping[str, bytes], window: int | None = None
    ) -> None:
        self._window = window or len(keys)
        self.sites = tuple(keys)
        self.traffic = Traffic()
        self._inner, self._run_id, self._keys = inner, run_id, keys
        self._nodes: dict[str, int] = {}
        self._sequence = itertools.count(1)
        # Message id -> the request without its content, and the address that its reply must have.
        self._awaited: dict[str, tuple[Message, Address]] = {}

    def connect(self, timeout: float) -> None:
        """Greets the nodes as they appear, until every site has proved its key."""
        deadline = time.monotonic() + timeout
        greeted: set[int] = set()
        challenges: dict[str, tuple[int, bytes]] = {}
        while len(self._nodes) < len(self.sites):
            if time.monotonic() > deadline:
                absent = ", ".join(site for site in self.sites if site not in self._nodes)
                raise RunFailed(
                    f"No node proved the key of {absent} in {timeout:g} s (runtime.connect_timeout)."
                )
            for node in set(self._inner.get_node_ids()) - greeted:
                greeted.add(node)
                challenge = secrets.token_bytes(CHALLENGE_BYTES)
                hello = Message(RecordDict({"hello": ConfigRecord({"challenge": challenge})}), node, HELLO)
                challenges |= dict.fromkeys(self._inner.push_messages([hello]), (node, challenge))
            for reply in _poll(self._inner.pull_messages, challenges):
                if (sent := challenges.pop(reply.metadata.reply_to_message_id, None)) and reply.has_content():
                    self._admit(reply.content, *sent)

    def _admit(self, content: RecordDict, node: int, challenge: bytes) -> None:
        for site, proof in content.config_records.get("proofs", ConfigRecord()).items():
            if site in self._keys and isinstance(proof, bytes):
                try:
                    unseal(self._keys[site], proof_address(self._run_id, site, node, challenge), proof)
                except Refused:
                    continue
                self._nodes[site] = node

    def get_node_ids(self) -> list[int]:
        return [position for position, site in enumerate(self.sites) if site in self._nodes]

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        return [self._push(message) for message in messages]

    def _push(self, request: Message) -> str:
        header = request.metadata
        site, sequence = self.sites[header.dst_node_id], next(self._sequence)
        address = Address(self._run_id, site, header.group_id, header.message_type, "to-site", str(sequence))
        started = time.perf_counter()
        box = seal(self._keys[site], address, serialise(request.content))
        self._count_sealing(started)
        self.traffic.bytes_down += len(box)
        content = Envelope(site, sequence, box).to_content()
        sealed = self.create_message(
            content, header.message_type, self._nodes[site], header.group_id, header.ttl
        )
        (message_id,) = self._inner.push_messages([sealed])
        self._awaited[message_id] = (Message(content=RecordDict(), metadata=header), address.reply(box))  # type: ignore[call-overload]
        return message_id

    def pull_messages(self, message_ids: Iterable[str]) -> Iterator[Message]:
        """One reply at most for each request. A reply that does not open becomes an error."""
        for reply in self._inner.pull_messages(message_ids):
            message_id = reply.metadata.reply_to_message_id
            if awaited := self._awaited.pop(message_id, None):
                request, address = awaited
                yield Message(self._open(reply, address), reply_to=request)

    def _open(self, reply: Message, address: Address) -> RecordDict | Error:
        if reply.has_error():
            code = reply.error.code
            ours = {REFUSED: "it refused the request", BROKEN: "it could not open the request; see its log"}
            # Flower's own errors are not authenticated, so their text is not repeated.
            return Error(code, ours.get(code, f"its node failed (Flower error code {code})"))
        try:
            box = Envelope.from_content(reply.content).box
            started = time.perf_counter()
            content = deserialise(unseal(self._keys[address.site], address, box))
        except Refused as refusal:
            return Error(REFUSED, f"its reply was refused: {refusal}")
        self._count_sealing(started)
        self.traffic.bytes_up += len(box)
        return Error(BROKEN, str(content[FAILURE].get("reason"))) if FAILURE in content else content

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
            yield from _poll(self.pull_messages, deadlines)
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


def _poll(pull: Callable[[Iterable[str]], Iterable[Message]], message_ids: Iterable[str]) -> list[Message]:
    message_ids = list(message_ids)
    replies = list(pull(message_ids)) if message_ids else []
    if not replies:
        time.sleep(POLL_SECONDS)
    return replies
