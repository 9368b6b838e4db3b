"""Lets a Message-API strategy drive a NumPyClient, which Flower itself does not."""

from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, RecordDict

from fairfl_flower.clients.protocol import DESCRIBE
from fairfl_flower.clients.site import SiteClient


def call_client(client: SiteClient, request: Message) -> Message:
    parameters = request.content.array_records["arrays"].to_numpy_ndarrays()
    config = {"outline": str(request.content.config_records["fields"]["outline"])}
    message_type = request.metadata.message_type
    if message_type == MessageType.TRAIN:
        arrays, _, fields = client.fit(parameters, config)
    elif message_type == MessageType.EVALUATE:
        arrays, (_, _, fields) = [], client.evaluate(parameters, config)
    elif message_type == DESCRIBE:
        arrays, fields = [], client.get_properties(config)
    else:
        arrays, fields = client.query(parameters, config)
    content = RecordDict({"arrays": ArrayRecord(arrays), "fields": ConfigRecord(dict(fields))})
    return Message(content, reply_to=request)
