"""The server's side of approval: a run's opening waits for the sites whose operators have yet to decide."""

import itertools
import json
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from flwr.app import Error, Message

from fairfl_flower.clients.protocol import DESCRIBE
from fairfl_flower.deploy.fleet_grid import FleetGrid
from fairfl_flower.deploy.oversight.approvals import WAITING
from fairfl_flower.security.sealed_grid import ABSENT, needed_of
from fairfl_flower.storage import write_atomically

# Before a site is asked again. Each request is a line in its audit log, and the wait may last for days.
FIRST_PAUSE, LONGEST_PAUSE = 2.0, 60.0
WAITING_FILE = "awaiting-approval"


class Wait(NamedTuple):
    sites: list[str]
    # Site -> why it is out already. The wait may last for days, in which the experiment could be mended.
    left_out: dict[str, str]


class WaitingGrid(FleetGrid):
    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterator[Message]:
        messages = iter(messages)
        first = list(itertools.islice(messages, 1))
        if first and first[0].metadata.message_type == DESCRIBE:
            return self._open_when_approved([*first, *messages], timeout)
        return super().send_and_receive(itertools.chain(first, messages), timeout=timeout)

    def _open_when_approved(self, requests: list[Message], timeout: float | None) -> Iterator[Message]:
        unanswered = {request.metadata.dst_node_id: request for request in requests}
        spare = len(requests) - needed_of(len(requests), self.opening_quorum)
        patience, started, waiting = self._runtime.approval_timeout, time.monotonic(), set()
        left_out: dict[str, str] = {}
        # Left by a server that was killed while it waited.
        (self._scratch / WAITING_FILE).unlink(missing_ok=True)
        while True:
            for reply in super().send_and_receive(list(unanswered.values()), timeout=timeout):
                place = reply.metadata.src_node_id
                if reply.has_content() and WAITING in reply.content:
                    waiting.add(place)
                # A site may well be restarted while its operator decides.
                elif not (place in waiting and reply.has_error() and reply.error.code == ABSENT):
                    waiting.discard(place)
                    if reply.has_error():
                        left_out[self.sites[place]] = str(reply.error.reason)
                        spare -= 1
                    yield reply
                    del unanswered[place]
            spare -= len(unanswered.keys() - waiting)
            unanswered = {place: unanswered[place] for place in sorted(waiting)}
            waited = time.monotonic() - started
            if not waiting or spare < 0 or waited >= patience:
                break
            wait = Wait([self.sites[each] for each in unanswered], left_out)
            write_atomically(self._scratch / WAITING_FILE, json.dumps(wait))
            time.sleep(min(max(waited / 10, FIRST_PAUSE), LONGEST_PAUSE, patience - waited))
        (self._scratch / WAITING_FILE).unlink(missing_ok=True)
        late = "" if spare < 0 else f" within {patience:g} s (runtime.approval_timeout)"
        for request in unanswered.values():
            yield Message(
                Error(ABSENT, f"its operator has not approved the experiment{late}"), reply_to=request
            )


def wait_in(scratch: Path) -> Wait:
    with suppress(FileNotFoundError):
        return Wait(*json.loads((scratch / WAITING_FILE).read_bytes()))
    return Wait([], {})
