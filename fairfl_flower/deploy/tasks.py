"""Answers a SuperNode's messages, in the place of Flower's SuperExec.

The SuperExec would start an interpreter for each message, and import the code in the server's bundle.
Here each message gets a fork of a process that has already imported the site's own installation, and the
bundle is never unpacked. That takes Flower's private names.
"""

import logging
import multiprocessing
import time
from collections.abc import Callable
from contextlib import closing
from multiprocessing import forkserver
from multiprocessing.connection import Connection
from pkgutil import resolve_name
from typing import Any

import httpx
from flwr.app import Context, Error, Message, RecordDict
from flwr.common.constant import ErrorCode, SubStatus
from flwr.proto.runtime_pb2 import AcquireTaskRequest, SendTaskHeartbeatRequest
from flwr.supercore.constant import TaskType
from flwr.supercore.heartbeat import HeartbeatSender
from flwr.supercore.interceptors import RuntimeTokenHttpInterceptor
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supercore.task_identity import TaskIdentity
from flwr.supernode.runtime.run_clientapp import pull_task_input, push_message, push_task_output

from fairfl_flower.deploy.addresses import HostPort
from fairfl_flower.deploy.logs import log_to_stderr
from fairfl_flower.deploy.probing_grid import PROBE
from fairfl_flower.errors import UserError
from fairfl_flower.runtime.flower_app import CLIENT_APP
from fairfl_flower.runtime.workers import follow_parent
from fairfl_flower.security.site_mod import CRASHED

PRELOADED = [
    *(f"fairfl_flower.{module}" for module in ("cli", "client_app", "deploy.client")),
    # Adam and differential privacy import these on first use, which takes seconds.
    *("torch._dynamo", "fairfl_flower.privacy.losses", "fairfl_flower.privacy.opacus_rules"),
]

logger = logging.getLogger(__name__)


class Died(Exception):
    """A process ended without a result."""


def start_template(reader: str) -> None:
    """The process that is forked. It only imports: neither CUDA nor OpenMP's threads survive a fork."""
    multiprocessing.set_forkserver_preload([*PRELOADED, reader])
    forkserver.ensure_running()


def in_fork(work: Callable[..., Any], *arguments: Any, timeout: float | None = None) -> Any:
    """What `work` returns. A process of its own gives its memory back, and can be ended at a deadline."""
    context = multiprocessing.get_context("forkserver")
    receiving, sending = context.Pipe(duplex=False)
    process = context.Process(target=_work_and_send, args=(sending, work, arguments))
    process.start()
    sending.close()
    try:
        if not receiving.poll(timeout):
            raise TimeoutError
        result = receiving.recv()
    except EOFError:
        process.join()
        raise Died(f"its process ended with status {process.exitcode}") from None
    finally:
        process.kill()
        process.join()
        receiving.close()
    if isinstance(result, UserError):
        raise result
    return result


def _work_and_send(sending: Connection, work: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
    follow_parent()
    log_to_stderr()
    try:
        sending.send(work(*arguments))
    except UserError as error:
        sending.send(error)


def answer_message(supernode: HostPort) -> None:
    """Call it only once the SuperNode has the whole message. It would wait an hour for a lost part."""
    with closing(RuntimeHttpClient(f"http://{supernode}", verify=False)) as client:
        interceptors = [RuntimeTokenHttpInterceptor(claim_newest_task(client))]
    with closing(RuntimeHttpClient(f"http://{supernode}", verify=False, interceptors=interceptors)) as client:
        heartbeat = HeartbeatSender(lambda: _beat(client))
        heartbeat.start()
        try:
            request, context, _, _ = pull_task_input(client)
            push_message(client, _reply_to(request, context), context)
            push_task_output(client, context, SubStatus.COMPLETED, "")
        finally:
            heartbeat.stop()


def claim_newest_task(client: RuntimeHttpClient) -> str:
    """Its token. An older task is that of a message whose run ended before all of it had come."""
    request = AcquireTaskRequest(supported_task_types=[TaskType.CLIENT_APP])
    if not (tokens := list(iter(lambda: client.AcquireTask(request).token, ""))):
        raise LookupError("it is not for a ClientApp, or another process took it")
    return tokens[-1]


def _beat(client: RuntimeHttpClient) -> bool:
    try:
        client.SendTaskHeartbeat(SendTaskHeartbeatRequest())
    except httpx.HTTPError:
        return False
    return True


def _reply_to(request: Message, context: Context) -> Message:
    header, started = request.metadata, time.monotonic()
    if header.message_type == PROBE:
        return Message(RecordDict(), reply_to=request)
    name = f"Round {header.group_id}, {header.message_type}" if header.group_id else "The server's hello"
    # Past it the server has moved on, and the site should be free for the next round.
    left = min(header.created_at + header.ttl - time.time(), header.ttl)
    try:
        reply, context.state = in_fork(_deliver, request, context, timeout=max(left, 0))
    except TimeoutError:
        logger.warning("%s: given up at the round's deadline of %g s.", name, header.ttl)
        return Message(Error(ErrorCode.MESSAGE_UNAVAILABLE), reply_to=request)
    except Died as death:
        logger.error("%s: %s, perhaps for lack of memory.", name, death)
        return Message(Error(CRASHED), reply_to=request)
    logger.info("%s: replied after %.1f s.", name, time.monotonic() - started)
    return reply


def _deliver(request: Message, context: Context) -> tuple[Message, RecordDict]:
    """The reply, and the state for the SuperNode to keep."""
    TaskIdentity.run_id, TaskIdentity.node_id, TaskIdentity.task_id = context.run_id, context.node_id, 0
    return resolve_name(CLIENT_APP)(request, context), context.state
