"""The keys that follow from a site's seeds, and the masks that follow from the keys."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
from Crypto.Protocol.SecretSharing import Shamir
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fairfl_flower.security.secagg.group import Group

# One element of Shamir's field, and as strong as X25519.
SEED_BYTES = 16
# Of a mask at a time, so that it stays in the processor's cache.
CHUNK_BYTES = 1 << 18

# Of unsigned integers, which wrap around.
Vectors = Sequence[np.ndarray]


def derive(secret: bytes, purpose: str) -> bytes:
    return HKDF(SHA256(), 32, salt=None, info=f"fairfl-flower secagg/1 {purpose}".encode()).derive(secret)


def public_key(seed: bytes) -> str:
    return _private_key(seed).public_key().public_bytes_raw().hex()


def agree(seed: bytes, peer: str) -> bytes:
    return _private_key(seed).exchange(X25519PublicKey.from_public_bytes(bytes.fromhex(peer)))


def _private_key(seed: bytes) -> X25519PrivateKey:
    return X25519PrivateKey.from_private_bytes(derive(seed, "private key"))


def add_mask(vectors: Vectors, secret: bytes, context: str, sign: int = 1) -> None:
    """In place. The mask is AES-256's key stream in counter mode, and each key has one context."""
    stream = Cipher(algorithms.AES256(derive(secret, f"mask {context}")), modes.CTR(bytes(16))).encryptor()
    zeros, operation = memoryview(bytes(CHUNK_BYTES)), np.add if sign > 0 else np.subtract
    for vector in vectors:
        for start in range(0, len(vector), step := CHUNK_BYTES // vector.itemsize):
            part = vector[start : start + step]
            operation(part, np.frombuffer(stream.update(zeros[: part.nbytes]), part.dtype), out=part)


def add_pair_masks(
    vectors: Vectors, group: Group, site: str, seed: bytes, among: Collection[str], context: str
) -> None:
    """What one of a pair adds, the other subtracts."""
    for peer in group.neighbours(site, among):
        add_mask(vectors, agree(seed, group.adverts[peer].mask), context, 1 if site < peer else -1)


def split(group: Group, site: str, seed: bytes) -> dict[str, bytes]:
    holders = group.neighbourhood(site)
    shares = dict(Shamir.split(group.threshold, len(holders), seed, ssss=False))
    return {holder: shares[number] for number, holder in enumerate(holders, 1)}


def recover(group: Group, site: str, shares: Mapping[str, bytes]) -> bytes:
    """From the shares of one of its seeds, by their holders."""
    holders = enumerate(group.neighbourhood(site), 1)
    numbered = [(number, shares[each]) for number, each in holders if each in shares]
    return Shamir.combine(numbered[: group.threshold], ssss=False)


def unmask(
    total: Vectors, group: Group, survivors: Collection[str], seeds: Mapping[str, bytes], context: str
) -> None:
    """In place. `seeds` has each survivor's own mask, and each drop-out's mask key."""
    for site, seed in seeds.items():
        if site in survivors:
            add_mask(total, seed, context, -1)
        else:
            # As the drop-out would have, which cancels what the survivors added for it.
            add_pair_masks(total, group, site, seed, survivors, context)
