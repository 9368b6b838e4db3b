"""Long-term keys, which only sign: ECDSA on P-384, the curve that Flower asks of a SuperNode's key."""

import hashlib
from base64 import b64decode, b64encode

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA384
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    PublicFormat,
    load_pem_public_key,
    load_ssh_public_key,
)

from fairfl_flower.security.cipher import PROTOCOL, Refused

PrivateKey = ec.EllipticCurvePrivateKey


def sign(private_key: PrivateKey, purpose: str, data: bytes) -> bytes:
    return private_key.sign(_statement(purpose, data), ec.ECDSA(SHA384()))


def verify(public_key: str, purpose: str, data: bytes, signature: bytes) -> None:
    try:
        _load(public_key).verify(signature, _statement(purpose, data), ec.ECDSA(SHA384()))
    except (InvalidSignature, ValueError):
        raise Refused("its signature was made with another key, or for something else") from None


def public_half(private_key: PrivateKey) -> str:
    return _pem(private_key.public_key())


def as_pem(public_key: str) -> str:
    """As the SuperLink stores it. Raises ValueError for text that is no P-384 public key."""
    return _pem(_load(public_key))


def as_openssh(public_key: str) -> str:
    return _load(public_key).public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()


def fingerprint(public_key: str) -> str:
    """As `ssh-keygen -l` prints it."""
    digest = hashlib.sha256(b64decode(as_openssh(public_key).split()[1])).digest()
    return f"SHA256:{b64encode(digest).decode().rstrip('=')}"


def _statement(purpose: str, data: bytes) -> bytes:
    """The same keys sign for TLS and for Flower, whose statements never begin like this."""
    return f"{PROTOCOL} {purpose}\0".encode() + data


def _pem(key: ec.EllipticCurvePublicKey) -> str:
    return key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()


def _load(text: str) -> ec.EllipticCurvePublicKey:
    """From PEM, or from OpenSSH's one line."""
    try:
        key = (load_pem_public_key if text.startswith("-----") else load_ssh_public_key)(text.encode())
    except UnsupportedAlgorithm as error:
        raise ValueError(str(error)) from error
    if not (isinstance(key, ec.EllipticCurvePublicKey) and isinstance(key.curve, ec.SECP384R1)):
        raise ValueError("the key is not on the curve P-384")
    return key
