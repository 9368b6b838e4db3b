"""MWR for a Flower app of your own: Flower's FedAvg, and a weighted loss at each site.

The steps are those of strategies/mwr.py, on the same arithmetic.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from logging import INFO, WARNING
from typing import TYPE_CHECKING, Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, RecordDict
from flwr.common.logger import log
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg
from pydantic import BaseModel, ConfigDict, Field

from fairfl_flower.flower.groups import group_names, require_one_each
from fairfl_flower.flower.metrics import GroupMetrics, as_counts
from fairfl_flower.metrics.counts import GroupCounts
from fairfl_flower.privacy.laplace import release_distribution
from fairfl_flower.reweighting import MultiplicativeWeights, Target, mixture, shares_of

if TYPE_CHECKING:
    import torch

LIKELIHOODS = "query.likelihoods"
# The record of MWR's own in a message, and in a node's state.
RECORD = "mwr"


class Settings(BaseModel):
    model_config = ConfigDict(title="MWR", allow_inf_nan=False, frozen=True)

    eta: float = Field(ge=0, le=1)
    l1: float = Field(ge=0)
    max_weight: float = Field(ge=1)
    target: Target
    warm_up_rounds: int = Field(ge=0)
    max_best_drop: float = Field(ge=0, le=1)
    pull_back: float = Field(gt=0, le=1)


class MWR(FedAvg):
    """Multiplicative Weights with Regularisation (Selialia et al. 2024). Other arguments are FedAvg's.

    It asks each node once for its group likelihoods, waiting up to `query_timeout` seconds, and sends their
    mixture and its settings with each training message. The nodes train with `MWRClient`.
    """

    def __init__(
        self,
        *,
        eta: float = 0.003,
        l1: float = 1e-5,
        max_weight: float = 20,
        target: Target = "uniform",
        warm_up_rounds: int = 4,
        max_best_drop: float = 0.03,
        pull_back: float = 0.25,
        query_timeout: float = 3600,
        **fedavg: Any,
    ) -> None:
        super().__init__(**fedavg)
        self.settings = Settings(
            eta=eta,
            l1=l1,
            max_weight=max_weight,
            target=target,
            warm_up_rounds=warm_up_rounds,
            max_best_drop=max_best_drop,
            pull_back=pull_back,
        )
        self.query_timeout = query_timeout
        # Node -> its answer, or None if it was asked in vain.
        self._likelihoods: dict[int, dict[str, float] | None] = {}

    @property
    def p(self) -> dict[str, float]:
        """Equation 2: each group's likelihood, over the nodes that have answered."""
        answers = [answer for answer in self._likelihoods.values() if answer]
        names = sorted({name for answer in answers for name in answer})
        # Sorted, so that the sum does not depend on who answered first.
        rows = sorted([answer.get(name, 0.0) for name in names] for answer in answers)
        return dict(zip(names, mixture(list(np.array(rows))).tolist(), strict=True)) if rows else {}

    def summary(self) -> None:
        log(INFO, "\t├──> MWR: %s", self.settings)
        super().summary()

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """A sampled node that gives no likelihoods sits the round out."""
        sampled = list(super().configure_train(server_round, arrays, config, grid))
        if not sampled:
            return []
        if server_round == 1:
            self._likelihoods = {}
        nodes = {each.metadata.dst_node_id for each in sampled} | {
            node for node in grid.get_node_ids() if node not in self._likelihoods
        }
        self._ask(grid, [node for node in sorted(nodes) if not self._likelihoods.get(node)])
        if not (p := self.p):
            raise RuntimeError(
                "No node gave its group likelihoods; the log says why. The ClientApp needs a function under "
                '@app.query("likelihoods") that returns MWRClient.likelihoods(...).'
            )
        instruction = self.settings.model_dump()
        instruction.update(groups=list(p), p=list(p.values()), round=server_round)
        for message in sampled:
            message.content[RECORD] = ConfigRecord(instruction)
        return [message for message in sampled if self._likelihoods[message.metadata.dst_node_id]]

    def _ask(self, grid: Grid, nodes: list[int]) -> None:
        if not nodes:
            return
        self._likelihoods |= dict.fromkeys(nodes)
        questions = [Message(RecordDict(), node, LIKELIHOODS) for node in nodes]
        for reply in grid.send_and_receive(questions, timeout=self.query_timeout):
            try:
                self._likelihoods[reply.metadata.src_node_id] = _likelihoods_in(reply)
            except (KeyError, TypeError, ValueError) as error:
                log(WARNING, "MWR: node %s gave no likelihoods: %s", reply.metadata.src_node_id, error)
        answered = sum(bool(self._likelihoods[node]) for node in nodes)
        log(INFO, "MWR: %d of %d nodes gave their group likelihoods", answered, len(nodes))


def _likelihoods_in(reply: Message) -> dict[str, float]:
    if reply.has_error():
        raise ValueError(reply.error.reason)
    record: Any = reply.content.config_records[RECORD]
    answer = dict(zip(map(str, record["groups"]), record["likelihoods"], strict=True))
    if not (all(share >= 0 for share in answer.values()) and abs(sum(answer.values()) - 1) < 1e-6):
        raise ValueError("they are not a distribution")
    return answer


class MWRClient:
    """A node's half of one round of MWR. Its weights last from round to round in `context.state`.

    `labels` and `groups` cover the node's whole training set, as for `group_metrics`. `validation` is how
    the received model does on held-out examples; without it there is no best-group floor.
    """

    def __init__(
        self,
        message: Message,
        context: Context,
        model: "torch.nn.Module",
        labels: Any,
        groups: Any = None,
        *,
        validation: GroupMetrics | None = None,
    ) -> None:
        if RECORD not in message.content.config_records:
            raise ValueError("This is no training message of MWR. The ServerApp must use that strategy.")
        told: Any = message.content.config_records[RECORD]
        self._settings, self._model, self._context = Settings(**told), model, context
        self._places = {name: place for place, name in enumerate(told["groups"])}
        sizes = np.bincount(self._numbered(labels, groups), minlength=len(self._places))
        stored: Any = context.state.config_records.get(RECORD, {})
        self._memory = dict(stored) if told["round"] > 1 else {}
        # A node that joins late may bring a new group. Lambda then starts afresh.
        kept = ("log_lambda", "latest_loss") if self._memory.get("groups") == told["groups"] else ()
        # The received model has had one round fewer than this one.
        warm = told["round"] - 1 >= self._settings.warm_up_rounds
        self.under_floor = warm and validation is not None and self._breaches_floor(validation)
        self._lambdas = MultiplicativeWeights(
            np.array(told["p"]),
            sizes,
            {key: np.array(self._memory[key]) for key in kept},
            eta=self._settings.eta,
            max_weight=self._settings.max_weight,
            target=self._settings.target,
            pull_back=self._settings.pull_back if self.under_floor else 0,
        )
        self._remember()

    @staticmethod
    def likelihoods(
        message: Message,
        labels: Any,
        groups: Any = None,
        *,
        epsilon: float | None = None,
        names: Sequence[str | int] | None = None,
    ) -> Message:
        """The reply to `query.likelihoods`: each group's share of the node's training examples.

        With `epsilon` they get the paper's Laplace noise. That needs the `names` of all possible groups.
        """
        if not (sizes := Counter(group_names(labels, groups))):
            raise ValueError("the labels: there are no examples")
        listed = sorted(sizes if names is None else set(map(str, names)))
        if not sizes.keys() <= set(listed):
            raise ValueError("names lacks a group that the examples have. Write each as in '1' or '1/F'")
        shares = shares_of(np.array([sizes[name] for name in listed]))
        if epsilon is not None:
            if names is None or not 0 <= epsilon < np.inf:
                raise ValueError(
                    "epsilon must be 0 or more, and needs names: a rare group's would tell of it"
                )
            shares = release_distribution(shares, sensitivity=2 / sizes.total(), epsilon=epsilon)
        answer = ConfigRecord({"groups": listed, "likelihoods": shares.tolist()})
        return Message(RecordDict({RECORD: answer}), reply_to=message)

    @property
    def weights(self) -> dict[str, float]:
        """How many times an example now counts, for each group that the node holds."""
        weights, held = self._lambdas.weights, self._lambdas.held
        return {name: float(weights[place]) for name, place in self._places.items() if held[place]}

    def loss(self, losses: "torch.Tensor", labels: Any, groups: Any = None) -> "torch.Tensor":
        """What to minimise for a batch, from each example's own loss. Every call moves the weights."""
        if losses.ndim != 1:
            raise ValueError('losses: give one for each example, as reduction="none" does')
        places = self._numbered(labels, groups)
        require_one_each(losses, places, "losses")
        total = (losses.new_tensor(self._lambdas.weights[places]) * losses).mean()
        if self._settings.l1:
            trained = (each for each in self._model.parameters() if each.requires_grad)
            total = total + self._settings.l1 * sum(each.abs().sum() for each in trained)
        # Only the losses steer.
        seen = GroupCounts.tally(
            places, np.zeros(len(places)), losses.tolist(), group_count=len(self._places)
        )
        self._lambdas.update(seen)
        self._remember()
        return total

    def _numbered(self, labels: Any, groups: Any) -> np.ndarray:
        try:
            return np.array([self._places[name] for name in group_names(labels, groups)], np.int64)
        except KeyError as error:
            raise ValueError(
                f"The group {error} is in no node's likelihoods. Give MWRClient.likelihoods, MWRClient and "
                "its loss the same kind of labels and groups."
            ) from None

    def _breaches_floor(self, validation: GroupMetrics) -> bool:
        # Only now: that package loads every part of the engine.
        from fairfl_flower.strategies.floor import best_group_floor

        eta, drop = self._settings.eta, self._settings.max_best_drop
        breach = best_group_floor(self._memory, as_counts(validation), eta, drop)
        self._memory["record"] = list(self._memory["record"])
        return breach is not None

    def _remember(self) -> None:
        state = {key: values.tolist() for key, values in self._lambdas.state.items()}
        self._context.state[RECORD] = ConfigRecord(self._memory | state | {"groups": list(self._places)})
