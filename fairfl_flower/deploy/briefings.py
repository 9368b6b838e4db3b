"""The experiment and the schema go to a deployed site once. Later requests name them by their digest.

The site keeps them on disk. One that has lost them says so, and gets the request again in full.
"""

import hashlib
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.clientapp.typing import ClientAppCallable

from fairfl_flower.deploy.compatibility import reading_of, require_same_reading
from fairfl_flower.security.site_mod import RECIPIENT, Credentials
from fairfl_flower.storage import write_atomically

# The record that the app reads, the one that travels in its place, and that of a site which lacks the text.
BRIEFING, REFERENCE, UNKNOWN = "briefing", "briefing-reference", "briefing-unknown"
# A run has two: without the schema, and with it.
MOST_KEPT = 16


class Briefer:
    """The server's half."""

    def __init__(self) -> None:
        # Site -> a digest: of the last briefing sent, and of the one that it is known to hold.
        self._sent: dict[str, str] = {}
        self._held: dict[str, str] = {}

    def abridge(self, site: str, content: RecordDict) -> RecordDict:
        text = _with_reading(json.dumps(dict(content.pop(BRIEFING))))
        self._sent[site] = digest = _digest(text.encode())
        whole = {} if self._held.get(site) == digest else {"text": text}
        content[REFERENCE] = ConfigRecord({"digest": digest, **whole})
        return content

    def must_repeat(self, site: str, reply: Message) -> bool:
        """Notes what the reply shows the site to hold."""
        if reply.has_error():
            return False
        unknown = UNKNOWN in reply.content
        self._held[site] = "" if unknown else self._sent[site]
        return unknown


@dataclass(frozen=True)
class BriefingMod:
    """The site's half, inside the seal. A simulation's requests are whole, and pass as they are."""

    sites_of: Callable[[Context], Mapping[str, Credentials]]

    def __call__(self, message: Message, context: Context, app: ClientAppCallable) -> Message:
        content = message.content
        if REFERENCE in content:
            site = self.sites_of(context)[str(content[RECIPIENT]["site"])]
            if (kept := _keep_or_recall(site.folder / "briefings-v1", content.pop(REFERENCE))) is None:
                return Message(RecordDict({UNKNOWN: ConfigRecord()}), reply_to=message)
            record = ConfigRecord(kept["record"])
            # For each request, since the site may have been upgraded in the middle of a run.
            require_same_reading(record, kept["reading"])
            content[BRIEFING] = record
        return app(message, context)


@lru_cache(maxsize=1)
def _with_reading(record_text: str) -> str:
    record = json.loads(record_text)
    return json.dumps({"record": record, "reading": reading_of(ConfigRecord(record))})


def _keep_or_recall(folder: Path, reference: Mapping[str, Any]) -> dict[str, Any] | None:
    if "text" in reference:
        text = reference["text"].encode()
        write_atomically(folder / _digest(text), text)
        for stale in sorted(folder.iterdir(), key=lambda file: file.stat().st_mtime_ns)[:-MOST_KEPT]:
            stale.unlink()
        return json.loads(text)
    # The server's text is compared with names, and never becomes a path.
    with suppress(OSError):
        for file in folder.iterdir():
            if file.name == reference["digest"] and _digest(text := file.read_bytes()) == file.name:
                return json.loads(text)
    return None


def _digest(text: bytes) -> str:
    return hashlib.sha256(text).hexdigest()
