"""A Grid without a daemon: the ClientApp runs in this process, or in a stock process pool.

Outside `deploy`, this is the one module that uses Flower's private names.
"""

import copy
import multiprocessing
import secrets
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import (
    ALL_COMPLETED,
    FIRST_COMPLETED,
    BrokenExecutor,
    Future,
    ProcessPoolExecutor,
    wait,
)
from contextlib import contextmanager
from itertools import islice
from pkgutil import resolve_name

from flwr.app import ConfigRecord, Context, Message, Metadata, RecordDict
from flwr.serverapp import Grid
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

from fairfl_flower.errors import Halted
from fairfl_flower.runtime.workers import follow_parent

SERVER_NODE = 1
FIRST_NODE = 2
DEAD_WORKER = (
    "A site's process died, perhaps for lack of memory. Lower runtime.workers in the run's config.yaml."
)


class LocalGrid(Grid):
    def __init__(
        self, client_app: str, nodes: int, pool: ProcessPoolExecutor | None = None, workers: int = 1
    ) -> None:
        """`client_app` is a `module:attribute` reference, so that a worker can import it."""
        self._client_app, self._nodes, self._pool, self._workers = client_app, nodes, pool, workers
        # By message id: waiting for the next pull, and answered.
        self._unsent: dict[str, tuple[Message, Context]] = {}
        self._replies: dict[str, Message] = {}
        self._under_way: set[Future[dict[str, Message]]] = set()
        # Each node's lasts for the run, as in Flower. A worker process changes only its copy.
        self._states: defaultdict[int, RecordDict] = defaultdict(RecordDict)
        self.set_run(Run.create_empty(secrets.randbits(63)))

    def set_run(self, run: Run) -> None:
        self._run = run
        # Outside a Flower runtime, no Message can be made until these are set.
        TaskIdentity.run_id, TaskIdentity.node_id, TaskIdentity.task_id = run.run_id, SERVER_NODE, 0

    @property
    def run(self) -> Run:
        return self._run

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, group_id=group_id, ttl=ttl)

    def get_node_ids(self) -> range:
        return range(FIRST_NODE, FIRST_NODE + self._nodes)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        return [self._push(message) for message in messages]

    def _push(self, message: Message) -> str:
        old, message_id = message.metadata, secrets.token_hex(16)
        node = old.dst_node_id
        metadata = Metadata(
            old.run_id,
            message_id,
            SERVER_NODE,
            node,
            "",
            old.group_id,
            old.created_at,
            old.ttl,
            old.message_type,
        )
        delivered = Message(content=_copy_of(message.content), metadata=metadata)  # type: ignore[call-overload]
        node_config = {"partition-id": node - FIRST_NODE, "num-partitions": self._nodes}
        context = Context(self._run.run_id, node, dict(node_config), self._states[node], {})
        if self._pool:
            self._unsent[message_id] = delivered, context
        else:
            self._replies[message_id] = _deliver(self._client_app, delivered, context)
        return message_id

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        """Waits a moment for the first reply, so that the caller need not spin."""
        message_ids = list(message_ids)
        self._gather(0 if any(each in self._replies for each in message_ids) else 0.5, FIRST_COMPLETED)
        return [self._replies.pop(each) for each in message_ids if each in self._replies]

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        message_ids = self.push_messages(messages)
        self._gather(timeout, ALL_COMPLETED)
        return self.pull_messages(message_ids)

    def _gather(self, timeout: float | None, until: str) -> None:
        """Many requests go to a worker together: one by one, the pool would cost as much as a small site."""
        if not self._pool:
            return
        with _naming_dead_workers():
            while self._unsent and (until == ALL_COMPLETED or len(self._under_way) < 2 * self._workers):
                # Ever fewer, so that the workers finish together.
                count = max(len(self._unsent) // (3 * self._workers), 1)
                parcel = {each: self._unsent.pop(each) for each in list(islice(self._unsent, count))}
                self._under_way.add(self._pool.submit(_deliver_all, self._client_app, parcel))
            done, self._under_way = wait(self._under_way, timeout, until)
            for future in done:
                self._replies |= future.result()


@contextmanager
def local_grid(client_app: str, nodes: int, workers: int, *, fork: bool) -> Iterator[LocalGrid]:
    """Forked workers share the loaded data and libraries; spawned ones load their own."""
    if workers == 1:
        yield LocalGrid(client_app, nodes)
        return
    pool = ProcessPoolExecutor(
        workers, multiprocessing.get_context("fork" if fork else "spawn"), follow_parent
    )
    try:
        yield LocalGrid(client_app, nodes, pool, workers)
    finally:
        # A site may still be training, after a timeout or Ctrl-C. Its files are whole at every moment.
        for worker in list((pool._processes or {}).values()):
            worker.kill()
        pool.shutdown(cancel_futures=True)


def _copy_of(content: RecordDict) -> RecordDict:
    """Far quicker than a deep copy of the whole, for the records of a small sealed message."""
    return RecordDict(
        {
            name: ConfigRecord({key: copy.copy(value) for key, value in record.items()})
            if isinstance(record, ConfigRecord)
            else copy.deepcopy(record)
            for name, record in content.items()
        }
    )


def _deliver_all(client_app: str, parcel: dict[str, tuple[Message, Context]]) -> dict[str, Message]:
    return {message_id: _deliver(client_app, *request) for message_id, request in parcel.items()}


def _deliver(client_app: str, message: Message, context: Context) -> Message:
    return resolve_name(client_app)(message, context)


@contextmanager
def _naming_dead_workers() -> Iterator[None]:
    try:
        yield
    except BrokenExecutor as error:
        raise Halted(DEAD_WORKER) from error
