"""Lets a Message-API strategy drive a NumPyClient, which Flower itself does not."""

from flwr.app import ConfigRecord, Message, MessageType, RecordDict

from fairfl_flower.clients.protocol import DESCRIBE, parts_of
from fairfl_flower.clients.site import SiteClient
from fairfl_flower.protocol.arrays import record_of


def call_client(client: SiteClient, request: Message) -> Message:
    outline, parameters = parts_of(request.content)
    config = {"outline": outline}
    message_type = request.metadata.message_type
    if message_type == MessageType.TRAIN:
        arrays, _, fields = client.fit(parameters, config)
    elif message_type == MessageType.EVALUATE:
        arrays, (_, _, fields) = [], client.evaluate(parameters, config)
    elif message_type == DESCRIBE:
        arrays, fields = [], client.get_properties(config)
    else:
        arrays, fields = client.query(parameters, config)
    content = RecordDict({"arrays": record_of(arrays), "fields": ConfigRecord(dict(fields))})
    return Message(content, reply_to=request)
