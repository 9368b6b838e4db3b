"""A Grid for a ClientApp at hand. As Flower's own do, it keeps each node's Context between messages."""

import copy

from flwr.app import Context, Error, Message, Metadata, RecordDict

from fairfl_flower.runtime.local_grid import FIRST_NODE, LocalGrid


class Nodes(LocalGrid):
    def __init__(self, app, count, run_config=None):
        super().__init__("", count)
        self.app, self.online, self.carried, self.replies = app, list(super().get_node_ids()), [], {}
        self.contexts = {
            node: Context(
                self.run.run_id,
                node,
                {"partition-id": node - FIRST_NODE, "num-partitions": count},
                RecordDict(),
                run_config or {},
            )
            for node in self.online
        }

    def get_node_ids(self):
        return list(self.online)

    def push_messages(self, messages):
        return [self.deliver(message) for message in messages]

    def deliver(self, message):
        old, number = message.metadata, str(len(self.carried))
        route = (old.src_node_id, old.dst_node_id, "", old.group_id)
        metadata = Metadata(old.run_id, number, *route, old.created_at, old.ttl, old.message_type)
        request = Message(content=copy.deepcopy(message.content), metadata=metadata)
        try:
            reply = self.app(copy.deepcopy(request), self.contexts[old.dst_node_id])
        except Exception as error:
            reply = Message(Error(2, repr(error)), reply_to=request)
        self.carried.append((request, reply))
        self.replies[number] = reply
        return number

    def pull_messages(self, message_ids):
        return [self.replies.pop(each) for each in message_ids if each in self.replies]

    def send_and_receive(self, messages, *, timeout=None):
        return self.pull_messages(self.push_messages(messages))


def site_of(context):
    return context.node_config["partition-id"]
