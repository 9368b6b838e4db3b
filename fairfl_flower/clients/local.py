"""The hooks through which a method changes what a site does."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from torch import nn
from torch.nn.functional import cross_entropy

from fairfl_flower.clients.evaluation import predict_logits
from fairfl_flower.clients.private_evaluation import predict_apart
from fairfl_flower.clients.private_training import train_privately
from fairfl_flower.clients.release import PrivateRelease, Release
from fairfl_flower.clients.training import train
from fairfl_flower.config import Experiment
from fairfl_flower.datasets.examples import Batch, Examples
from fairfl_flower.metrics.counts import GroupCounts
from fairfl_flower.privacy.plan import Planned
from fairfl_flower.trees import Tree


@dataclass
class Local:
    """A method's half at a site. As it stands, it is plain local training.

    One is made for each request. Only `memory` outlives it. It is never given the test split.
    """

    # Whether each update carries the received model's counts and losses on the training split.
    measures_training: ClassVar[bool] = False
    # The methods that the server may call through `Round.ask`. Each returns a dict.
    queries: ClassVar[tuple[str, ...]] = ()
    # The statistics that it takes through `measure` and `release`, beside those that every site sends.
    # Only a class that sets this itself, if need be to (), runs under `privacy.epsilon`.
    releases: ClassVar[tuple[Planned, ...]] = ()

    site: str
    round: int
    experiment: Experiment
    # The method's own `Settings`.
    settings: Any
    # From the server's `instruct`, or from `ask`.
    instruction: Tree
    # Kept on the site's disk after each round in which it trains.
    memory: Tree
    # Holds the received weights until training starts.
    model: nn.Module
    device: torch.device
    # Under `privacy.epsilon` these give only their schema, and the training split its noised length.
    train: Examples
    validation: Examples
    release: Release = field(default_factory=Release)

    @classmethod
    def why_not_private(cls, settings: Any) -> str | None:
        if "releases" not in vars(cls):
            return f"{cls.__name__} does not declare its `releases` (see docs/own-method.md)"
        if cls.loss is not Local.loss and cls.weigh is Local.weigh:
            return f"private training never calls {cls.__name__}.loss, and it has no `weigh` in its place"
        if cls.learn is not Local.learn:
            return f"{cls.__name__}.learn replaces the training loop, which is what adds the noise"
        return None

    @property
    def lr(self) -> float:
        return self.experiment.training.lr_in(self.round)

    def start(self, validation: GroupCounts) -> None:
        """Before training, given the received model's results on the validation split."""

    def learn(self) -> None:
        """The shared loop, which calls `loss` and `step`. Only a learner without gradients replaces it."""
        if isinstance(self.release, PrivateRelease):
            train_privately(self, self.release)
        else:
            train(self)

    def loss(self, batch: Batch) -> torch.Tensor:
        return cross_entropy(self.model(batch.inputs), batch.labels)

    def weigh(self, batch: Batch) -> tuple[Batch, torch.Tensor]:
        """Private training's stand-in for `loss`: the examples to train on, and a weight for each.

        Each example must be treated on its own, and nothing about it may be kept.
        """
        return batch, torch.ones(len(batch.labels))

    def largest_weight(self) -> float:
        """Of any that `weigh` could give in this round. The noise grows with it."""
        return 1

    def step(self, optimizer: torch.optim.Optimizer) -> None:
        """Called with the gradients in place."""
        optimizer.step()

    def finish(self) -> Tree:
        """After training: what the server gets as `update.extra`."""
        return {}

    def measure(self, examples: Examples) -> GroupCounts:
        """The model's results as it now is, as far as the site's privacy lets them out."""
        return self.release.counts(examples, self.logits)

    def logits(self, examples: Examples) -> torch.Tensor:
        if self.release.private:
            return predict_apart(self, examples)
        return predict_logits(self.model, examples, self.device, self.experiment.training.batch_size)
