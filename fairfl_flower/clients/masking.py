"""A site under secure aggregation. It stands between the site's replies and the seal.

It sees only what the site would otherwise have sent, after any privacy noise, and reads no record. Of a
round's or a query's reply, only the masked vectors, their layout and the privacy receipt get past it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from flwr.app import Message, MessageType

from fairfl_flower.clients.adapter import call_client
from fairfl_flower.clients.closing import VALIDATION_SCORES
from fairfl_flower.clients.protocol import DESCRIBE, pack, unpack
from fairfl_flower.clients.site import SiteClient
from fairfl_flower.config.targets import FINDINGS
from fairfl_flower.datasets.schema import Schema
from fairfl_flower.metrics.summable import counts_to_sum, results_to_sum, scores_to_sum
from fairfl_flower.privacy.failures import Refusal
from fairfl_flower.protocol.messages import Request
from fairfl_flower.protocol.sums import ADVERT, KEYS, Terms
from fairfl_flower.security.secagg.fixed_point import NARROW, WIDE, TooLarge
from fairfl_flower.security.secagg.group import Advert, Group
from fairfl_flower.security.secagg.keyring import Keyring, Spent
from fairfl_flower.security.secagg.peers import Peers
from fairfl_flower.spreadsheet import write_csv
from fairfl_flower.tasks import task_of
from fairfl_flower.trees import Tree, non_finite

OWN_RESULTS = "test-results.csv"
NOT_FINITE = "its answer is not finite"
TOO_LARGE = (
    f"its answer would overflow the secure sum, which holds a change of {NARROW.limit:g} in a parameter and "
    f"other totals up to {WIDE.limit:g}. If training has diverged, lower training.lr"
)


@dataclass(frozen=True)
class Masking:
    client: SiteClient
    peers: Peers
    withholds_results: bool
    # Whether the method leaves the sites weighted by size, which each can then check.
    weighs_by_size: bool

    def answer(self, message: Message) -> Message:
        kind, request = message.metadata.message_type, unpack(message.content)
        if kind == KEYS:
            return Message(pack(self._keys(request)), reply_to=message)
        if kind in (MessageType.TRAIN, MessageType.QUERY):
            self._require_sum(kind, request)
        terms, context = None, ""
        if "sum" in request:
            terms = Terms.from_tree(request["sum"])
            context = terms.context(request["round"], message.content["briefing"], request.get("model"))
        stale = kind == MessageType.TRAIN and self._first_context(request, context) != context
        plain = unpack(call_client(self.client, message).content)
        private = self.client.experiment.privacy.epsilon is not None
        receipt = {key: plain.pop(key) for key in ("privacy", "declined") if private and key in plain}
        if "declined" in receipt:
            reply = {}
        elif kind == DESCRIBE:
            reply = self._description(plain) | self._advert()
        elif stale:
            reply = {"abstains": "that answer was made for another sum"} | self._advert()
        elif terms:
            reply = self._masked(kind, request, plain, terms, context) | self._advert()
        elif self.withholds_results:
            reply = {"withheld": True}
            if kind == MessageType.EVALUATE:
                self._keep_results(plain)
        else:
            reply = {key: value for key, value in plain.items() if key != "validation"}
        return Message(pack(reply | receipt), reply_to=message)

    def _require_sum(self, kind: str, request: Tree) -> None:
        """Only a threshold for each site needs one site's scores."""
        decision = self.client.experiment.decision
        for_decision = kind == MessageType.QUERY and request.get("topic") == VALIDATION_SCORES
        if "sum" not in request and not (for_decision and decision and decision.by == "site"):
            raise Refusal("Under secure aggregation it sends that only as part of a sum.")
        if kind == MessageType.QUERY and request["round"] and not for_decision:
            raise Refusal("Under secure aggregation it answers a method's questions only before round 1.")

    def _first_context(self, request: Tree, context: str) -> str:
        """The site trains once a round and stores its answer, which must not pass for another model's."""
        round = Request.from_tree(request).round
        return self.client.state.once(round, "context", lambda: {"context": context})["context"]

    @property
    def _schema(self) -> Schema:
        """By which the test is counted."""
        assert self.client.agreed is not None
        return self.client.agreed.crossed()

    def _description(self, plain: Tree) -> Tree:
        """The notes, the profile and the history's counts serve only the report and its warnings."""
        if not self.withholds_results:
            return plain
        history = (
            {"history": plain["history"] | {"records": None, "patients": None}} if "history" in plain else {}
        )
        return plain | {"notes": (), "profile": None} | history

    def _keep_results(self, plain: Tree) -> None:
        """For the site's own operator.

        The earlier model's results are in no sum: less the earlier run's, it would be a leaving site's own.
        """

        def rates(counts: Tree) -> list[float | None]:
            return [hits / n if n else None for n, hits in zip(counts["n"], counts["correct"], strict=True)]

        groups, counts = self._schema.groups, plain["test"]
        columns = {"group": groups, "n": counts["n"], "correct": counts["correct"], "tpr": rates(counts)}
        if earlier := plain.get("earlier", {}).get("results"):
            columns["earlier_tpr"] = rates(earlier["counts"])
        rows = (dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True))
        write_csv(self._folder / OWN_RESULTS, list(columns), rows)

    def _keys(self, request: Tree) -> Tree:
        """The last step of one sum and the second of the next go in one exchange."""
        reply: Tree = {}
        with Keyring.opened(self._folder, self.client.name) as keyring:
            if asked := request.get("unmask"):
                reply["unmasking_shares"] = _hex(keyring.reveal(asked["id"], asked["survivors"]))
            if listed := request.get("group"):
                group = Group({site: Advert.model_validate(each) for site, each in listed.items()})
                self.peers.require_known(group)
                reply["sealed_shares"] = _hex(keyring.share(group))
        return reply | self._advert()

    def _advert(self) -> Tree:
        with Keyring.opened(self._folder, self.client.name) as keyring:
            return {ADVERT: self.peers.signed(keyring.spare.advert).model_dump(exclude_none=True)}

    @property
    def _folder(self) -> Path:
        return self.client.state.folder

    def _masked(self, kind: str, request: Tree, plain: Tree, terms: Terms, context: str) -> Tree:
        """A site that sends no vector counts as one that dropped out."""
        if next(non_finite(plain), None):
            return {"fault": NOT_FINITE}
        narrow: Tree = {}
        part = scale = 1.0
        told = {}
        if kind == MessageType.TRAIN:
            if plain["update"] is None:
                return {"abstains": "its device was not available"}
            part = self._share_of_weight(terms, plain["update"]["examples"])
            scale = part * plain["update"]["factor"]
            name, (wide, narrow) = "round", self._of_round(request, plain, terms, scale)
            told = {"seconds": plain["update"]["seconds"]}
        elif kind == MessageType.QUERY:
            name, wide = f"query {request['topic']}", plain
            if request["topic"] == VALIDATION_SCORES:
                wide = {
                    "scores": [scores_to_sum(each, 2) for each in plain.get("findings") or [plain["scores"]]]
                }
        elif terms.split == "validation":
            name, wide = terms.split, counts_to_sum(plain["validation"])
        elif terms.split and self.withholds_results:
            name, wide = terms.split, self._of_test(plain)
        else:
            raise Refusal("It tells its test results, so in a sum they would hide no other site's.")
        try:
            encoded = (
                WIDE.encode(wide, part=1 / len(terms.roster)),
                NARROW.encode(narrow, part=part, scale=scale),
            )
        except TooLarge:
            return {"fault": TOO_LARGE}
        layouts, vectors = [layout for layout, _ in encoded], [vector for _, vector in encoded]
        try:
            with Keyring.opened(self._folder, self.client.name) as keyring:
                keyring.mask(
                    vectors,
                    id=terms.id,
                    roster=terms.roster,
                    received={peer: bytes.fromhex(box) for peer, box in request["sealed_shares"].items()},
                    round=request["round"],
                    answer=name,
                    context=context,
                )
        except Spent as reason:
            return {"abstains": str(reason)}
        return {"masked": vectors, "layouts": layouts, **told}

    def _of_test(self, plain: Tree) -> Tree:
        schema = self._schema
        return results_to_sum(
            plain | {"counts": plain["test"]},
            has_scores=task_of(schema).has_scores,
            findings=len(schema.classes) * (schema.task == FINDINGS),
        ) | {"adapted": plain.get("adapted", False)}

    def _share_of_weight(self, terms: Terms, examples: int) -> float:
        """With all other weights 0, the sum would be one site's update."""
        weight = terms.weights[self.client.name]
        if self.weighs_by_size and weight != examples:
            raise Refusal("Its weight in the sum is not its number of training examples.")
        return weight / sum(terms.weights.values())

    def _of_round(self, request: Tree, plain: Tree, terms: Terms, weight: float) -> tuple[Tree, Tree]:
        """What goes into the wide vector, weighted already, and what is to be weighted in the narrow one."""
        update, received, halves = plain["update"], request["model"], self.client.halves
        parameters = set(terms.parameters)

        def changes(wanted: Callable[[str], bool], dtype: type | None = None) -> dict[str, np.ndarray]:
            return {
                name: np.asarray(np.subtract(array, received[name], dtype=dtype))
                for name, array in update["model"].items()
                if wanted(name)
            }

        extras = [dict(each) for each in (update["extra"], *(update["parts"][k] for k in halves.part_names))]
        averaged = [
            {key: extra.pop(key) for key in half.local.averaged}
            for half, extra in zip(halves.members, extras, strict=True)
        ]
        buffers = changes(lambda name: name not in parameters, np.float64)
        wide = {
            "weight": weight,
            "changes": {name: np.asarray(weight * each) for name, each in buffers.items()},
            "validation": counts_to_sum(plain["validation"]),
            "training": update["training"] and counts_to_sum(update["training"]),
            "extras": extras,
        }
        return wide, {"changes": changes(parameters.__contains__), "extras": averaged}


def _hex(shares: Mapping[str, bytes]) -> dict[str, str]:
    return {site: share.hex() for site, share in shares.items()}
