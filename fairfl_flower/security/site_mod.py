"""The site's half of sealing: the outermost mod of the ClientApp."""

import logging
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from flwr.app import ConfigRecord, Context, Error, Message, RecordDict
from flwr.clientapp.typing import ClientAppCallable

from fairfl_flower.errors import UserError, explain
from fairfl_flower.security.cipher import Address, Refused, seal, unseal
from fairfl_flower.security.disclosure import Declined, reason_for
from fairfl_flower.security.envelope import (
    CHALLENGE_BYTES,
    FAILURE,
    HELLO,
    Envelope,
    deserialise,
    proof_address,
    serialise,
)
from fairfl_flower.security.handshake import SESSION
from fairfl_flower.security.site_session import NoSession, SiteSession
from fairfl_flower.storage import storage_fault, write_atomically, writing

# Error codes that travel in clear, without any text.
REFUSED, BROKEN, CRASHED, NO_SESSION = 100, 101, 102, 105
# Codes that travel inside the seal: a refusal, and a simulated site's failed write or damaged file.
DECLINED, STORAGE = 110, 111
# The record through which the mod tells the app which of the node's sites a request is for.
RECIPIENT = "recipient"

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Credentials:
    key: bytes = field(repr=False)
    # The site's own state folder.
    folder: Path
    # A deployed site's release of this package, by which the server judges it. A simulated site has none.
    release: str = ""
    # A simulated site's key ends with its run, so what guards that key need not outlast a power cut.
    short_lived: bool = False
    # A deployed site's. It then takes each message's key from a key exchange, and never seals with `key`.
    session: SiteSession | None = field(default=None, repr=False)


@dataclass(frozen=True)
class SealingMod:
    """Opens each request and seals its reply, exceptions included. No setting turns it off."""

    sites_of: Callable[[Context], Mapping[str, Credentials]]

    def __call__(self, message: Message, context: Context, app: ClientAppCallable) -> Message:
        try:
            if self.is_hello(message):
                return Message(self._prove(message, context), reply_to=message)
            return Message(self._answer(message, context, app), reply_to=message)
        except NoSession:
            logger.info(
                "The run's keys went with the last SuperNode, so the server will greet the site again."
            )
            return Message(Error(NO_SESSION), reply_to=message)
        except Refused as refusal:
            logger.warning("Refused a request: %s.", refusal)
            return Message(Error(REFUSED), reply_to=message)
        except Exception:
            # Flower would send an escaping exception's text in clear.
            logger.exception("Could not open a request or seal its reply.")
            return Message(Error(BROKEN), reply_to=message)

    def is_hello(self, message: Message) -> bool:
        return message.metadata.message_type == HELLO

    def _prove(self, hello: Message, context: Context) -> RecordDict:
        offer, node = hello.content.config_records.get("hello", ConfigRecord()), hello.metadata.dst_node_id
        challenge = offer.get("challenge")
        if not isinstance(challenge, bytes) or len(challenge) != CHALLENGE_BYTES:
            raise Refused("the hello holds no challenge")
        answer, proofs = RecordDict(), ConfigRecord()
        for site, credentials in self.sites_of(context).items():
            key, address = credentials.key, proof_address(context.run_id, site, node, challenge)
            # A server of an earlier release signs nothing. The proof lets it say why it cannot go on.
            if credentials.session and ("signature" in offer or not key):
                key, answer[SESSION] = credentials.session.agree(offer, node, context)
            proofs[site] = seal(key, address, credentials.release.encode())
        answer["proofs"] = proofs
        return answer

    def _answer(self, message: Message, context: Context, app: ClientAppCallable) -> RecordDict:
        site, sequence, box = Envelope.from_content(message.content)
        if (credentials := self.sites_of(context).get(site)) is None:
            raise Refused("the message is for a site that this node does not host")
        round, message_type = message.metadata.group_id, message.metadata.message_type
        address = Address(context.run_id, site, round, message_type, "to-site", str(sequence))
        session = credentials.session
        with session.key_for(message, context) if session else nullcontext(credentials.key) as key:
            request = deserialise(unseal(key, address, box))
        request[RECIPIENT] = ConfigRecord({"site": site})
        try:
            _refuse_replay(credentials, context.run_id, sequence)
            reply = serialise(app(Message(content=request, metadata=message.metadata), context).content)  # type: ignore[call-overload]
        except Refused:
            raise
        except Exception as error:
            deployed = bool(credentials.release)
            # In simulation only when asked for, since a site's log then passes through the SuperLink.
            level = logging.ERROR if deployed else logging.DEBUG
            did = "declined" if isinstance(error, Declined) else "failed"
            logger.log(level, "%s %s: %s", site, did, error, exc_info=not isinstance(error, UserError))
            reply = serialise(RecordDict({FAILURE: _failure(error, deployed=deployed)}))
        return Envelope(site, sequence, seal(key, address.reply(box), reply)).to_content()


def _failure(error: Exception, *, deployed: bool) -> ConfigRecord:
    if not deployed and (fault := storage_fault(error)):
        return ConfigRecord({"reason": explain(fault), "code": STORAGE})
    code = DECLINED if isinstance(error, Declined) else BROKEN
    return ConfigRecord({"reason": reason_for(error, deployed=deployed), "code": code})


def failure_in(record: Mapping[str, object]) -> Error:
    """The server's reading of a site's sealed failure."""
    code = next((each for each in (DECLINED, STORAGE) if record.get("code") == each), BROKEN)
    return Error(code, str(record.get("reason")))


def _refuse_replay(credentials: Credentials, run: int, sequence: int) -> None:
    """The highest number seen is kept on disk, because a node forgets all else between messages."""
    path = credentials.folder / f"sequence-v1/{run}"
    with writing(path):
        try:
            with path.open("r+b", buffering=0) as file:
                if sequence <= int(file.read(32)):
                    raise Refused("the message is a replay")
                if credentials.short_lived:
                    file.seek(0)
                    file.write(b"%d" % sequence)
                    return
        except FileNotFoundError:
            if credentials.short_lived:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(b"%d" % sequence)
                return
    write_atomically(path, str(sequence))
