"""A site's part in the four steps, and the rules that it keeps whatever the server asks:

- A pair of keys serves one group, and its masks cover one vector.
- An answer goes into one sum. In two, over different sites, it would be their difference.
- A sum is unmasked for one list of survivors, which must reach the threshold.

A deployed site is a new process for each message, so every step is on disk before its reply leaves.
"""

import hashlib
import json
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from filelock import FileLock
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from fairfl_flower.security.disclosure import Declined
from fairfl_flower.security.secagg import masks
from fairfl_flower.security.secagg.group import Advert, Group
from fairfl_flower.storage import Damaged, require_version, write_atomically

KEYRING_FILE, KEYRING_VERSION = "secagg.json", 1
NONCE_BYTES = 12


class Spent(Declined):
    """The site cannot add to this sum, though nothing is wrong with its answer."""


class Stored(BaseModel):
    model_config = ConfigDict(ser_json_bytes="hex", val_json_bytes="hex")


def _new_seed() -> bytes:
    return secrets.token_bytes(masks.SEED_BYTES)


class Seeds(Stored):
    channel: bytes = Field(default_factory=_new_seed)
    mask_key: bytes = Field(default_factory=_new_seed)
    own_mask: bytes = Field(default_factory=_new_seed)

    @property
    def advert(self) -> Advert:
        return Advert(channel=masks.public_key(self.channel), mask=masks.public_key(self.mask_key))


class Membership(Stored):
    """In one sum."""

    id: str
    adverts: dict[str, Advert]
    # Forgotten once the sum is unmasked.
    seeds: Seeds | None
    # For each neighbour, sealed.
    sent: dict[str, bytes]
    # By owner: a share of its own mask's seed, and one of its mask key's. In the end, only one of them.
    held: dict[str, bytes]
    # A digest of what was masked, and in which context.
    masked: str | None = None
    survivors: list[str] | None = None


class Keyring(Stored):
    format_version: int = KEYRING_VERSION
    site: str
    # Advertised, and in no group yet.
    spare: Seeds = Field(default_factory=Seeds)
    prepared: Membership | None = None
    current: Membership | None = None
    # The latest round with a sum, and the answers that have gone into its sums.
    round: int = 0
    answered: list[str] = Field(default_factory=list)

    @classmethod
    @contextmanager
    def opened(cls, folder: Path, site: str) -> Iterator[Self]:
        """A step that raises changes nothing."""
        file = folder / KEYRING_FILE
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(file.with_suffix(".lock")):
            text = file.read_text(encoding="utf-8") if file.exists() else None
            try:
                keyring = cls(site=site) if text is None else cls.model_validate_json(text)
            except ValidationError:
                raise Damaged(
                    f"{file} is damaged. An older copy would reuse masks: start a new run."
                ) from None
            require_version(file, keyring.format_version, KEYRING_VERSION)
            yield keyring
            if (changed := keyring.model_dump_json()) != text:
                write_atomically(file, changed, private=True)

    def share(self, group: Group) -> dict[str, bytes]:
        """Step 2: a sealed pair of shares for each neighbour."""
        if self.prepared and self.prepared.id == group.id:
            return self.prepared.sent
        seeds, listed = self.spare, group.adverts.get(self.site)
        if not listed or (listed.channel, listed.mask) != (seeds.advert.channel, seeds.advert.mask):
            raise Declined("the group lacks its unused public keys")
        if len({key for each in group.adverts.values() for key in (each.channel, each.mask)}) < 2 * len(
            group.adverts
        ):
            raise Declined("the group has a public key twice")
        _require_enough(group, list(group.adverts))
        own, key = (masks.split(group, self.site, seed) for seed in (seeds.own_mask, seeds.mask_key))
        sent = {}
        for peer in group.neighbours(self.site, group.adverts):
            nonce = secrets.token_bytes(NONCE_BYTES)
            sent[peer] = nonce + _channel(seeds, group, peer).encrypt(
                nonce, own[peer] + key[peer], _route(group, self.site, peer)
            )
        held = {self.site: own[self.site] + key[self.site]}
        self.prepared = Membership(id=group.id, adverts=group.adverts, seeds=seeds, sent=sent, held=held)
        self.spare = Seeds()
        return sent

    def mask(
        self,
        vectors: masks.Vectors,
        *,
        id: str,
        roster: Sequence[str],
        received: Mapping[str, bytes],
        round: int,
        answer: str,
        context: str,
    ) -> None:
        """Step 3, in place. The roster is those that took step 2. To the same request, the same reply."""
        if self.prepared and self.prepared.id == id:
            if round < self.round or (round == self.round and answer in self.answered):
                raise Spent("that answer has gone into another sum")
            self.answered = [*self.answered, answer] if round == self.round else [answer]
            self.round, self.current, self.prepared = round, self.prepared, None
        if not ((member := self.current) and member.id == id and (seeds := member.seeds)):
            raise Spent("it has no keys for this sum, or no longer")
        group, fingerprint = Group(member.adverts), hashlib.sha256(json.dumps([context, roster]).encode())
        for vector in vectors:
            fingerprint.update(vector.data)
        if member.masked not in (None, fingerprint.hexdigest()):
            raise Spent("its masks for this sum have covered another answer")
        _require_enough(group, roster)
        for peer in group.neighbours(self.site, roster):
            box = received.get(peer, b"")
            try:
                member.held[peer] = _channel(seeds, group, peer).decrypt(
                    box[:NONCE_BYTES], box[NONCE_BYTES:], _route(group, peer, self.site)
                )
            except (InvalidTag, ValueError):
                raise Declined("a neighbour's shares were missing or altered") from None
        member.masked = fingerprint.hexdigest()
        masks.add_mask(vectors, seeds.own_mask, context)
        masks.add_pair_masks(vectors, group, self.site, seeds.mask_key, roster, context)

    def reveal(self, id: str, survivors: Sequence[str]) -> dict[str, bytes]:
        """Step 4: one share for each neighbour in the roster, and for itself."""
        if not ((member := self.current) and member.id == id):
            raise Declined("it has masked nothing for this sum")
        if member.survivors is None:
            group = Group(member.adverts)
            _require_enough(group, survivors)
            if not {self.site, *group.neighbours(self.site, survivors)} <= member.held.keys() & survivors:
                raise Declined("the survivors must include it, and only sites that shared their keys")
            member.held = {
                owner: pair[: masks.SEED_BYTES] if owner in survivors else pair[masks.SEED_BYTES :]
                for owner, pair in member.held.items()
            }
            member.survivors, member.seeds = sorted(survivors), None
        if member.survivors != sorted(survivors):
            raise Declined("it has helped to unmask this sum for other survivors")
        return member.held


def _require_enough(group: Group, sites: Sequence[str]) -> None:
    if not group.suffice(sites):
        raise Declined(f"it joins no sum over fewer than {group.threshold} sites of this group")


def _channel(seeds: Seeds, group: Group, peer: str) -> AESGCM:
    return AESGCM(masks.derive(masks.agree(seeds.channel, group.adverts[peer].channel), "channel"))


def _route(group: Group, sender: str, receiver: str) -> bytes:
    """With the group's id, so shares open only for a site that was shown the same keys."""
    return json.dumps([group.id, sender, receiver]).encode()
