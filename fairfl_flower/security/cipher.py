"""One site's authenticated encryption for one run."""

import json
import secrets
from functools import lru_cache
from typing import Literal, NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

PROTOCOL = "fairfl-flower/1"
KEY_BYTES, NONCE_BYTES, TAG_BYTES = 32, 12, 16
# The most that `cryptography` seals in one call.
MAX_MESSAGE_BYTES = 2**31 - 1


class Refused(Exception):
    """A message that is not authentic, not fresh, or not meant for its receiver."""


class Uncached(bytes):
    """A key that must be forgotten after its use, or stolen memory would open past messages."""


class Address(NamedTuple):
    """Where a message belongs. It is authenticated, so the message opens nowhere else."""

    run: int
    site: str
    round: str
    message_type: str
    direction: Literal["to-site", "to-server"]
    # A request's sequence number; for a reply, its request's nonce.
    binding: str

    def reply(self, request_box: bytes) -> "Address":
        return self._replace(direction="to-server", binding=request_box[:NONCE_BYTES].hex())


def new_key() -> bytes:
    return secrets.token_bytes(KEY_BYTES)


def seal(key: bytes, address: Address, plaintext: bytes) -> bytes:
    """The box: nonce, ciphertext, tag."""
    nonce, cipher = secrets.token_bytes(NONCE_BYTES), _cipher(key, address.run, address.direction)
    return nonce + cipher.encrypt(nonce, plaintext, _associated_data(address))


def unseal(key: bytes, address: Address, box: bytes) -> bytes:
    if len(box) < NONCE_BYTES + TAG_BYTES:
        raise Refused("the message is cut short")
    view = memoryview(box)
    try:
        return _cipher(key, address.run, address.direction).decrypt(
            view[:NONCE_BYTES], view[NONCE_BYTES:], _associated_data(address)
        )
    except InvalidTag:
        raise Refused("the message was altered, or sealed for another key, site, round or run") from None


def _cipher(key: bytes, run: int, direction: str) -> AESGCM:
    return (_derived.__wrapped__ if isinstance(key, Uncached) else _derived)(key, run, direction)


@lru_cache(maxsize=2048)
def _derived(key: bytes, run: int, direction: str) -> AESGCM:
    purpose = f"{PROTOCOL} {direction}".encode()
    return AESGCM(HKDF(SHA256(), KEY_BYTES, salt=str(run).encode(), info=purpose).derive(key))


def _associated_data(address: Address) -> bytes:
    return json.dumps([PROTOCOL, *address]).encode()
