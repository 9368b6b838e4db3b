"""Replies at the SuperLink, taken in two steps. That takes Flower's private names.

Flower's own pull learns which replies have begun to arrive, and then waits for all of each in turn.
One site that is cut off halfway through its upload would hold up the others for minutes.
"""

from collections.abc import Callable, Sequence
from functools import partial
from threading import Event
from typing import Any, NamedTuple, cast

from flwr.app import Message
from flwr.common.constant import SUPERLINK_NODE_ID
from flwr.proto.message_pb2 import ConfirmMessageReceivedRequest, ObjectTree
from flwr.proto.runtime_pb2 import PullAppMessagesRequest
from flwr.supercore.inflatable.inflatable_object import iterate_object_tree
from flwr.supercore.inflatable.inflatable_protobuf_utils import make_pull_object_fn_protobuf
from flwr.supercore.inflatable.inflatable_utils import (
    ObjectPullError,
    ObjectUnavailableError,
    inflate_object_from_contents,
    pull_objects,
)

# Between looks at a part that is still being uploaded.
FIRST_PAUSE, LONGEST_PAUSE = 0.25, 3


class Arrival(NamedTuple):
    request_id: str
    # Of an error that the SuperLink made in the node's place; otherwise None.
    superlink_error: int | None
    # Waits for the whole reply. None if a part is missing once the event says that no more will come.
    fetch: Callable[[Event], Message | None]


def arrivals(grid: Any, message_ids: Sequence[str]) -> list[Arrival]:
    """One question to the SuperLink, which tells of each reply only once. `grid` is Flower's HttpGrid."""
    answer = grid._runtime_client.PullMessages(PullAppMessagesRequest(message_ids=message_ids))
    return [
        Arrival(
            reply.metadata.reply_to_message_id,
            reply.error.code if reply.metadata.src_node_id == SUPERLINK_NODE_ID else None,
            partial(_fetch, grid, tree),
        )
        for reply, tree in zip(answer.messages_list, answer.message_object_trees, strict=True)
    ]


def _fetch(grid: Any, tree: ObjectTree, upload_over: Event) -> Message | None:
    client, run_id = grid._runtime_client, grid.run.run_id
    pull = make_pull_object_fn_protobuf(client.PullObject, grid.node, run_id)

    def part(object_id: str) -> bytes:
        last_chance = upload_over.is_set()
        try:
            return pull(object_id)
        except ObjectUnavailableError:
            if last_chance:
                raise ObjectPullError(object_id, "its upload broke off") from None
            raise

    object_ids = [each.object_id for each in iterate_object_tree(tree)]
    try:
        parts = pull_objects(
            object_ids,
            part,
            max_tries_per_object=None,
            initial_backoff=FIRST_PAUSE,
            backoff_cap=LONGEST_PAUSE,
        )
    except ObjectPullError:
        return None
    client.ConfirmMessageReceived(
        ConfirmMessageReceivedRequest(node=grid.node, run_id=run_id, message_object_id=tree.object_id)
    )
    return cast(Message, inflate_object_from_contents(tree.object_id, parts))
