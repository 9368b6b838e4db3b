"""What a SuperNode prints, and what that means to a site. The words are those of the pinned Flower."""

import logging
import threading
from collections.abc import Iterable
from contextlib import suppress

from fairfl_flower.deploy.bundle import Bundle

GOT_IN, RECEIVED = "SuperNode ID:", "Received successfully"
RETRYING, RECONNECTED = "Connection attempt failed", "Connection successful"

CONNECTED, DISCONNECTED = "Connected to {server}.", "Disconnected from {server}."
UNREACHABLE = "Cannot reach {server}. Still trying."
NOT_LET_IN = (
    "{server} did not let this site in. Check this machine's clock, or set FAIRFL_DEBUG=1 for Flower's own "
    "words. Still trying."
)
REFUSALS = {
    "SSL/TLS handshake error": (
        "This bundle's ca.crt does not vouch for the certificate at {server}. Check `server` in the site "
        "file, and this machine's clock. Still trying."
    ),
    "Failed to activate": (
        "{server} refuses this site's node key. It is not admitted yet, was revoked or replaced, or is still "
        "in use: after a crash that passes within a minute. Still trying."
    ),
}
LOSSES = {
    "Failed to receive message": "A request was lost on its way here. The server will send it again.",
    "Failed to send message": "A reply was lost on its way to the server, which will ask again.",
}

logger = logging.getLogger(__name__)


class News:
    """Follows the SuperNode's output. Logs each change once, and keeps the file that a health check reads."""

    def __init__(self, bundle: Bundle) -> None:
        self.server, self.file = bundle.terms.server, bundle.health_file
        self.message_waits, self.got_in, self._last = threading.Event(), False, ""

    def follow(self, lines: Iterable[str]) -> None:
        self.got_in, farewell = False, NOT_LET_IN
        for line in lines:
            logger.debug("SuperNode: %s", line.rstrip())
            self.got_in |= GOT_IN in line
            if RECEIVED in line:
                self.message_waits.set()
            if loss := next((text for sign, text in LOSSES.items() if sign in line), None):
                logger.warning(loss)
            if self.got_in and any(sign in line for sign in (GOT_IN, RECEIVED, RECONNECTED)):
                self._tell(CONNECTED)
            elif RETRYING in line:
                self._tell(UNREACHABLE)
            elif refusal := next((text for sign, text in REFUSALS.items() if sign in line), None):
                farewell = refusal
        self._tell(DISCONNECTED if self.got_in else farewell)

    def _tell(self, text: str) -> None:
        if text != self._last:
            self._last = text
            logger.info(text.format(server=self.server))
        # A full disk must not stop the reading, or the SuperNode would stall.
        with suppress(OSError):
            if text == CONNECTED:
                self.file.touch()
            else:
                self.file.unlink(missing_ok=True)
