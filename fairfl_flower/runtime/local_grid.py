"""A Grid without a daemon: the ClientApp runs in this process, or in a stock process pool.

Outside `deploy`, this is the one module that uses Flower's private names.
"""

import copy
import multiprocessing
import secrets
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, ProcessPoolExecutor, wait
from contextlib import contextmanager
from pkgutil import resolve_name

from flwr.app import Context, Message, Metadata, RecordDict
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
    def __init__(self, client_app: str, nodes: int, pool: ProcessPoolExecutor | None = None) -> None:
        """`client_app` is a `module:attribute` reference, so that a worker can import it."""
        self._client_app, self._nodes, self._pool = client_app, nodes, pool
        self._replies: dict[str, Future[Message]] = {}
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
        delivered = Message(content=copy.deepcopy(message.content), metadata=metadata)  # type: ignore[call-overload]
        node_config = {"partition-id": node - FIRST_NODE, "num-partitions": self._nodes}
        context = Context(self._run.run_id, node, dict(node_config), RecordDict(), {})
        if self._pool:
            with _naming_dead_workers():
                self._replies[message_id] = self._pool.submit(_deliver, self._client_app, delivered, context)
        else:
            self._replies[message_id] = Future()
            self._replies[message_id].set_result(_deliver(self._client_app, delivered, context))
        return message_id

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        """Waits a moment for the first reply, so that the caller need not spin."""
        awaited = {self._replies[each]: each for each in message_ids if each in self._replies}
        done, _ = wait(awaited, timeout=0.5, return_when=FIRST_COMPLETED)
        with _naming_dead_workers():
            return [self._replies.pop(awaited[future]).result() for future in done]

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        message_ids = self.push_messages(messages)
        wait([self._replies[each] for each in message_ids], timeout)
        return self.pull_messages(message_ids)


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
        yield LocalGrid(client_app, nodes, pool)
    finally:
        # A site may still be training, after a timeout or Ctrl-C. Its files are whole at every moment.
        for worker in list((pool._processes or {}).values()):
            worker.kill()
        pool.shutdown(cancel_futures=True)


def _deliver(client_app: str, message: Message, context: Context) -> Message:
    return resolve_name(client_app)(message, context)


@contextmanager
def _naming_dead_workers() -> Iterator[None]:
    try:
        yield
    except BrokenExecutor as error:
        raise Halted(DEAD_WORKER) from error
