"""What the Grid carries: a hello, its proofs, or a sealed box with a site's name and a sequence number."""

import json
from base64 import b64decode, b64encode
from typing import Any, NamedTuple, Self, TypeVar

from flwr.app import Array, ArrayRecord, ConfigRecord, MetricRecord, RecordDict

from fairfl_flower.security.cipher import PROTOCOL, Address, Refused

HELLO = "query.hello"
CHALLENGE_BYTES = 32
# The record of a sealed reply that stands for an exception at the site.
FAILURE = "failure"
# A larger box travels as an Array, which Flower sends in parts but with twice as many HTTP requests.
INLINE_BYTES = 4 << 20

Record = TypeVar("Record")


class Envelope(NamedTuple):
    site: str
    sequence: int
    box: bytes

    def to_content(self) -> RecordDict:
        label = ConfigRecord({"site": self.site, "sequence": self.sequence})
        if len(self.box) <= INLINE_BYTES:
            label["box"] = self.box
            return RecordDict({"label": label})
        box = Array("uint8", (len(self.box),), PROTOCOL, self.box)
        return RecordDict({"label": label, "sealed": ArrayRecord({"box": box})})

    @classmethod
    def from_content(cls, content: RecordDict) -> Self:
        try:
            label = _of_kind(content, ConfigRecord)["label"]
            box = label["box"] if "box" in label else _of_kind(content, ArrayRecord)["sealed"]["box"].data
            site, sequence = label["site"], label["sequence"]
        except KeyError:
            raise Refused("the message is not sealed") from None
        if not (isinstance(site, str) and isinstance(sequence, int) and isinstance(box, bytes)):
            raise Refused("the message is not sealed")
        return cls(site, sequence, box)


def proof_address(run: int, site: str, node: int, challenge: bytes) -> Address:
    """A box sealed to this address proves that the node holds the site's key."""
    return Address(run, site, "", HELLO, "to-server", f"{node} {challenge.hex()}")


def serialise(content: RecordDict) -> bytes:
    """A JSON header, then the arrays' own bytes."""
    records = _of_kind(content, ArrayRecord)
    arrays = [(record, name, array) for record, items in records.items() for name, array in items.items()]
    header = {
        "config": {name: dict(record.items()) for name, record in _of_kind(content, ConfigRecord).items()},
        "metric": {name: dict(record.items()) for name, record in _of_kind(content, MetricRecord).items()},
        "array": list(records),
        "items": [[record, name, a.dtype, a.shape, a.stype, len(a.data)] for record, name, a in arrays],
    }
    encoded = json.dumps(header, default=lambda raw: {"base64": b64encode(raw).decode()}).encode()
    return b"".join([len(encoded).to_bytes(4, "big"), encoded, *(array.data for _, _, array in arrays)])


def deserialise(plaintext: bytes) -> RecordDict:
    position = 4 + int.from_bytes(plaintext[:4], "big")
    try:
        header = json.loads(plaintext[4:position])
        records: dict[str, Any] = {name: ArrayRecord() for name in header["array"]}
        records |= {name: _config_record(values) for name, values in header["config"].items()}
        records |= {name: MetricRecord(values) for name, values in header["metric"].items()}
        for record, name, dtype, shape, stype, size in header["items"]:
            records[record][name] = Array(dtype, tuple(shape), stype, plaintext[position : position + size])
            position += size
    except (AttributeError, KeyError, TypeError, ValueError):
        raise Refused("the message is authentic but malformed") from None
    return RecordDict(records)


def _of_kind(content: RecordDict, kind: type[Record]) -> dict[str, Record]:
    """As `content.config_records` and the like, which take several times as long."""
    return {name: record for name, record in content.items() if isinstance(record, kind)}


def _config_record(values: dict[str, Any]) -> ConfigRecord:
    """A record holds no dict, so one stands for bytes."""

    def restored(value: Any) -> Any:
        if isinstance(value, list):
            return [restored(each) for each in value]
        return b64decode(value["base64"]) if isinstance(value, dict) else value

    return ConfigRecord({key: restored(value) for key, value in values.items()})
