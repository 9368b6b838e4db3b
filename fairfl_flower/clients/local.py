"""The hooks through which a method changes what a site does."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import nn
from torch.nn.functional import cross_entropy

from fairfl_flower.clients.evaluation import count_results, predict_logits
from fairfl_flower.clients.training import train
from fairfl_flower.config import Experiment
from fairfl_flower.datasets.examples import Batch, Examples
from fairfl_flower.metrics.counts import GroupCounts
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
    train: Examples
    validation: Examples

    @property
    def lr(self) -> float:
        return self.experiment.training.lr_in(self.round)

    def start(self, validation: GroupCounts) -> None:
        """Before training, given the received model's results on the validation split."""

    def learn(self) -> None:
        """The shared loop, which calls `loss` and `step`. Only a learner without gradients replaces it."""
        train(self)

    def loss(self, batch: Batch) -> torch.Tensor:
        return cross_entropy(self.model(batch.inputs), batch.labels)

    def step(self, optimizer: torch.optim.Optimizer) -> None:
        """Called with the gradients in place."""
        optimizer.step()

    def finish(self) -> Tree:
        """After training: what the server gets as `update.extra`."""
        return {}

    def measure(self, examples: Examples) -> GroupCounts:
        """The model's results as it now is."""
        return count_results(self.logits(examples), examples)

    def logits(self, examples: Examples) -> torch.Tensor:
        return predict_logits(self.model, examples, self.device, self.experiment.training.batch_size)
