"""One request to each site, and the sound replies."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from flwr.app import ConfigRecord, Message
from flwr.serverapp import Grid

from fairfl_flower.clients.protocol import pack, unpack
from fairfl_flower.errors import Mistake, RunFailed
from fairfl_flower.federation.frozen import frozen_for
from fairfl_flower.security.sealed_grid import ABSENT, needed_of
from fairfl_flower.security.site_mod import DECLINED
from fairfl_flower.trees import Tree, non_finite

Parsed = TypeVar("Parsed")


class NoQuorum(RunFailed):
    """Too few of the sites that were asked gave a sound reply."""


@dataclass
class Exchange:
    # A SealedGrid, whose node ids are positions in `sites`.
    grid: Grid
    sites: Sequence[str]
    briefing: ConfigRecord
    round: int
    quorum: float
    timeout: float
    events: list[Tree] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._nodes = {site: node for node, site in enumerate(self.sites)}
        self._frozen = frozen_for(self.grid, self.briefing)

    def request(self, site: str, message_type: str, tree: Mapping[str, Any]) -> Message:
        content = pack({**tree, "round": self.round})
        content["briefing"] = self.briefing
        if self._frozen:
            self._frozen.enclose(site, content)
        return Message(content, self._nodes[site], message_type, group_id=str(self.round), ttl=self.timeout)

    def send(self, requests: Iterable[Message]) -> Iterable[Message]:
        return self.grid.send_and_receive(requests, timeout=self.timeout)

    def collect(
        self,
        replies: Iterable[Message],
        parse: Callable[[str, Tree], Parsed],
        asked: Sequence[str] | None = None,
    ) -> dict[str, Parsed]:
        """The sound replies in the sites' order. Each other site gets an event; too many end the run."""
        asked = self.sites if asked is None else asked
        sound: dict[str, Parsed] = {}
        faults = dict.fromkeys(asked, ("missing", f"no reply within {self.timeout:g} s"))
        declined = 0
        for reply in replies:
            site = self.sites[reply.metadata.src_node_id]
            if self._frozen:
                self._frozen.note(site, reply)
            if reply.has_error():
                declined += reply.error.code == DECLINED
                faults[site] = (
                    "missing" if reply.error.code == ABSENT else "failed",
                    str(reply.error.reason),
                )
                continue
            try:
                tree = unpack(reply.content)
                if path := next(non_finite(tree), None):
                    raise ValueError(f"'{path}' is not finite")
                sound[site] = parse(site, tree)
                del faults[site]
            except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
                faults[site] = ("rejected", f"its reply was rejected: {error}")
        for site, (kind, text) in faults.items():
            self.event(site, kind, text)
        if len(sound) < (needed := needed_of(len(asked), self.quorum)):
            details = "".join(f"\n  {site}: {text}" for site, (_, text) in list(faults.items())[:10])
            if "is not finite" in details:
                details += "\nTraining has probably diverged. Lower training.lr."
            # Sites that refuse the experiment as it opens would refuse it on any other day too.
            refused = self.round == 0 and len(asked) - declined < needed
            raise (Mistake if refused else NoQuorum)(
                f"Round {self.round}: {len(sound)} of {len(asked)} sites gave a sound reply, "
                f"and {needed} must.{details}"
            )
        return {site: sound[site] for site in asked if site in sound}

    def event(self, site: str | None, kind: str, text: str) -> None:
        self.events.append({"round": self.round, "site": site, "kind": kind, "text": text})
