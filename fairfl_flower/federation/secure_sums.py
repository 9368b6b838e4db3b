"""The server's side of secure aggregation: the exchanges of one sum. security/secagg has the protocol.

Every reply carries a site's next public keys, and the exchange that unmasks one sum shares the seeds of the
next. So while the same sites take part, a sum takes one exchange more than a plain answer would.

Each step is on disk before the next begins. A resumed run finishes the sum that it began, over the same
survivors, and never asks for a second sum of the same answers.
"""

import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from flwr.app import Message

from fairfl_flower.datasets.names import some
from fairfl_flower.errors import RunFailed
from fairfl_flower.federation.exchange import Exchange, NoQuorum
from fairfl_flower.protocol.payloads import LARGEST
from fairfl_flower.protocol.sums import ADVERT, KEYS, Terms
from fairfl_flower.security.sealed_grid import NOT_CONNECTED, SealedGrid, needed_of
from fairfl_flower.security.secagg import masks
from fairfl_flower.security.secagg.fixed_point import NARROW, WIDE
from fairfl_flower.security.secagg.group import MIN_SITES, Advert, Group, digest, threshold_for
from fairfl_flower.storage import load_state, save_state
from fairfl_flower.trees import Tree, Weights

KIND = "step of a secure sum"
# As `Round.collect`, which reads a private site's receipt, in a given exchange.
Collect = Callable[[Exchange, Iterable[Message], Callable[[str, Tree], Any], Sequence[str]], dict[str, Any]]


class TooFewLeft(RunFailed):
    """This sum has lost too many sites, though there are enough for another. Nothing was unmasked."""


@dataclass(frozen=True)
class Question:
    # Unique within its round.
    name: str
    message_type: str
    request: Callable[[str], Tree]
    model: Weights | None = None
    # The fields of `Terms` that depend on the kind of question, given the roster.
    terms: Callable[[list[str]], Tree] = lambda roster: {}
    # Whether the next sum will probably be over the same sites.
    again: bool = True


@dataclass(frozen=True)
class Total:
    sites: list[str]
    wide: Tree
    narrow: Tree
    # How long each site's simulated device took.
    seconds: dict[str, float]


@dataclass(frozen=True)
class Session:
    """A group that has shared its seeds."""

    adverts: dict[str, Tree]
    # Sender -> receiver -> its shares, sealed.
    sealed: dict[str, dict[str, str]]

    @cached_property
    def group(self) -> Group:
        return Group({site: Advert.model_validate(each) for site, each in self.adverts.items()})

    @property
    def roster(self) -> list[str]:
        return list(self.sealed)


@dataclass
class SecureSums:
    grid: SealedGrid
    folder: Path
    # Each site's unused public keys.
    adverts: dict[str, Any] = field(default_factory=dict)
    _prepared: Session | None = None

    def add_up(self, exchange: Exchange, collect: Collect, sites: Sequence[str], question: Question) -> Total:
        """Raises TooFewLeft, or NoQuorum."""
        needed = max(MIN_SITES, needed_of(len(sites), exchange.quorum))
        for stale in self.folder.glob("*.safetensors"):
            if int(stale.name.partition("-")[0]) < exchange.round:
                stale.unlink()

        def once(step: str, take: Callable[[], Tree]) -> Tree:
            file = self.folder / f"{exchange.round}-{digest(question.name)[:16]}-{step}.safetensors"
            if file.exists():
                kept = load_state(file, KIND)
                exchange.events += kept.pop("events")
                return kept
            before, taken = len(exchange.events), take()
            save_state(file, KIND, taken | {"events": exchange.events[before:]})
            return taken

        session = Session(**once("group", lambda: self._group(exchange, sites, needed)))
        with self._lost_if_others_are_back(exchange, sites, session.roster, needed):
            masked = once("masked", lambda: self._gather(exchange, collect, session, question, needed))
        survivors = list(masked["seconds"])
        with self._lost_if_others_are_back(exchange, sites, survivors, needed):
            seeds = once("seeds", lambda: self._recover(exchange, session, survivors, question.again, needed))
        vectors = [np.require(each, requirements="W") for each in masked["vectors"]]
        found = {site: bytes.fromhex(seed) for site, seed in seeds["seeds"].items()}
        masks.unmask(vectors, session.group, survivors, found, masked["context"])
        try:
            wide, narrow = (
                form.decode(layout, vector)
                for form, layout, vector in zip((WIDE, NARROW), masked["layouts"], vectors, strict=True)
            )
        except ValueError as error:
            raise RunFailed(
                f"Round {exchange.round}: {error}, so a site did not keep to the protocol. Start a new run."
            ) from None
        return Total(survivors, wide, narrow, masked["seconds"])

    def clear(self) -> None:
        """Once the run is complete."""
        shutil.rmtree(self.folder, ignore_errors=True)

    def _connected(self, exchange: Exchange, sites: Sequence[str]) -> list[str]:
        connected = {exchange.sites[node] for node in self.grid.get_node_ids()}
        return [site for site in sites if site in connected]

    @contextmanager
    def _lost_if_others_are_back(
        self, exchange: Exchange, sites: Sequence[str], members: Sequence[str], needed: int
    ) -> Iterator[None]:
        """No site can join a sum late. If a member has gone for good, no resume could finish it."""
        try:
            yield
        except NoQuorum as reason:
            if len(at_hand := self._connected(exchange, sites)) >= needed and set(at_hand) - set(members):
                raise TooFewLeft(str(reason)) from reason
            raise

    def _group(self, exchange: Exchange, sites: Sequence[str], needed: int) -> Tree:
        """Steps 1 and 2, as far as earlier replies have not taken them. Only sites at hand are counted in."""
        session, self._prepared = self._prepared, None
        at_hand = self._connected(exchange, sites)
        if len(at_hand) < needed:
            at_hand = list(sites)
        for site in sites:
            if site not in at_hand:
                exchange.event(site, "missing", NOT_CONNECTED)
        if unknown := [site for site in at_hand if site not in self.adverts]:
            lacking = max(needed - len(at_hand) + len(unknown), 0)
            self._exchange_keys(exchange, unknown, lambda _: {}, lambda *_: None, lacking, lacking)
        ready = [site for site in at_hand if site in self.adverts]
        if session and not set(ready) <= set(session.roster) <= set(sites):
            session = None
        while not (session and session.group.suffice(ready)):
            session = self._share(exchange, ready, needed)
            ready = session.roster
        return {"adverts": session.adverts, "sealed": session.sealed}

    def _share(self, exchange: Exchange, sites: list[str], needed: int) -> Session:
        session = Session({site: self.adverts.pop(site) for site in sites}, {})
        session.sealed.update(
            self._exchange_keys(
                exchange,
                sites,
                lambda _: {"group": session.adverts},
                lambda site, reply: _sealed_shares(session.group, site, reply),
                needed,
                needed,
            )
        )
        return session

    def _gather(
        self, exchange: Exchange, collect: Collect, session: Session, question: Question, needed: int
    ) -> Tree:
        """Step 3. Vectors are added as they come, so memory does not grow with the sites."""
        terms = Terms(id=session.group.id, roster=session.roster, **question.terms(session.roster))
        told = terms.model_dump()
        # By layout, in case a site's differs: the running sums, and each site's seconds.
        sums: dict[tuple[str, ...], tuple[list[np.ndarray], dict[str, float]]] = {}

        def request(site: str) -> Message:
            sealed = {
                peer: session.sealed[peer][site] for peer in session.group.neighbours(site, session.sealed)
            }
            tree = question.request(site) | {"model": question.model, "sum": told, "sealed_shares": sealed}
            return exchange.request(site, question.message_type, tree)

        def add(site: str, reply: Tree) -> str | None:
            if "fault" in reply:
                raise ValueError(reply["fault"])
            self._note_advert(site, reply)
            if "abstains" in reply:
                return str(reply["abstains"])
            layouts, vectors, seconds = tuple(reply["layouts"]), reply["masked"], reply.get("seconds", 0)
            for form, layout, vector in zip((WIDE, NARROW), layouts, vectors, strict=True):
                form.require_fit(layout, vector)
            if not 0 <= seconds <= LARGEST:
                raise ValueError("its time is impossible")
            if layouts not in sums:
                sums[layouts] = [np.zeros_like(each) for each in vectors], {}
            for total, vector in zip(sums[layouts][0], vectors, strict=True):
                total += vector
            sums[layouts][1][site] = seconds
            return None

        asked = [site for site in session.roster if site in exchange.sites]
        replies = self._send(exchange, map(request, asked), max(needed, session.group.threshold))
        sound = collect(_needing(exchange, needed, asked), replies, add, asked)
        layouts = max(sums, key=lambda each: len(sums[each][1]), default=())
        vectors, seconds = sums.get(layouts, ([], {}))
        for site, abstains in sound.items():
            if abstains:
                exchange.event(site, "note", f"it added nothing to the sum: {abstains}")
            elif site not in seconds:
                exchange.event(site, "rejected", "its reply was rejected: its form differs from the others'")
        _require_threshold(session.group, list(seconds), "sent a masked answer", exchange.round)
        return {
            "layouts": layouts,
            "vectors": vectors,
            "seconds": {site: seconds[site] for site in asked if site in seconds},
            "context": terms.context(exchange.round, exchange.briefing, question.model),
        }

    def _recover(
        self, exchange: Exchange, session: Session, survivors: list[str], again: bool, needed: int
    ) -> Tree:
        """Step 4, and step 2 of the next sum."""
        group, following = session.group, None
        request: Tree = {"unmask": {"id": group.id, "survivors": survivors}}
        if again and all(site in self.adverts for site in survivors):
            following = Session({site: self.adverts.pop(site) for site in survivors}, {})
            request["group"] = following.adverts

        def parse(site: str, reply: Tree) -> tuple[dict[str, bytes], dict[str, str]]:
            owners = [site, *group.neighbours(site, session.sealed)]
            shares = {owner: bytes.fromhex(reply["unmasking_shares"][owner]) for owner in owners}
            if {len(each) for each in shares.values()} != {masks.SEED_BYTES}:
                raise ValueError("its shares are misshapen")
            return shares, _sealed_shares(following.group, site, reply) if following else {}

        asked = [site for site in survivors if site in exchange.sites]
        sound = self._exchange_keys(
            exchange, asked, lambda _: request, parse, min(needed, group.threshold), group.threshold
        )
        if following:
            following.sealed.update({site: sealed for site, (_, sealed) in sound.items()})
            self._prepared = following
        _require_threshold(group, list(sound), "helped to unmask the sum", exchange.round)
        seeds = {}
        for owner in session.roster:
            shares = {
                holder: sound[holder][0][owner] for holder in group.neighbourhood(owner) if holder in sound
            }
            seeds[owner] = masks.recover(group, owner, shares).hex()
        return {"seeds": seeds}

    def _exchange_keys(
        self,
        exchange: Exchange,
        sites: Sequence[str],
        request: Callable[[str], Tree],
        parse: Callable[[str, Tree], Any],
        needed: int,
        awaited: int,
    ) -> dict[str, Any]:
        def noting(site: str, reply: Tree) -> Any:
            parsed = parse(site, reply)
            self._note_advert(site, reply)
            return parsed

        replies = self._send(
            exchange, (exchange.request(site, KEYS, request(site)) for site in sites), awaited
        )
        return _needing(exchange, needed, sites).collect(replies, noting, sites)

    def _send(self, exchange: Exchange, requests: Iterable[Message], awaited: int) -> Iterable[Message]:
        """A deployed site that is away is waited for, for a while, if that many replies need it."""
        self.grid.fewest = awaited
        try:
            yield from exchange.send(requests)
        finally:
            self.grid.fewest = 0

    def _note_advert(self, site: str, reply: Mapping[str, Any]) -> None:
        self.adverts[site] = Advert.model_validate(reply[ADVERT]).model_dump(exclude_none=True)


def _needing(exchange: Exchange, needed: int, asked: Sequence[str]) -> Exchange:
    return replace(exchange, quorum=needed / max(len(asked), 1))


def _sealed_shares(group: Group, site: str, reply: Tree) -> dict[str, str]:
    sealed = reply["sealed_shares"]
    return {peer: bytes.fromhex(sealed[peer]).hex() for peer in group.neighbours(site, group.adverts)}


def _require_threshold(group: Group, sites: list[str], did: str, round: int) -> None:
    if not group.suffice(sites):
        count, gone = len(group.adverts), [site for site in group.adverts if site not in sites]
        among = " among each site's neighbours" * (count > len(group.neighbourhood(gone[0])))
        raise TooFewLeft(
            f"Round {round}: {len(sites)} of {count} sites {did}, and secure aggregation needs "
            f"{threshold_for(count)}{among}. It lacks {some(gone)}."
        )
