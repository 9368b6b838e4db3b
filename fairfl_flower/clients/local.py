"""The hooks through which a method changes what a site does."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import torch
from torch import nn

from fairfl_flower.clients.evaluation import predict_logits
from fairfl_flower.clients.private_evaluation import predict_apart
from fairfl_flower.clients.private_release import PrivateRelease
from fairfl_flower.clients.private_training import train_privately
from fairfl_flower.clients.release import Release
from fairfl_flower.clients.training import descend, train
from fairfl_flower.config import Experiment
from fairfl_flower.datasets.examples import Batch, Examples
from fairfl_flower.metrics.counts import GroupCounts
from fairfl_flower.privacy.plan import Planned
from fairfl_flower.protocol.payloads import Payload
from fairfl_flower.tasks import task_of
from fairfl_flower.tasks.task import Task
from fairfl_flower.trees import Tree, Weights


@dataclass
class Local:
    """A method's half at a site. As it stands, it is plain local training.

    One is made for each request. Only `memory` outlives it. It is never given the test split.
    """

    # The form of `instruction` in a round, and for each query that takes one. It is checked before any hook.
    Instruction: ClassVar[type[Payload] | None] = None
    query_instructions: ClassVar[Mapping[str, type[Payload]]] = {}
    # Whether each update carries the received model's counts and losses on the training split.
    measures_training: ClassVar[bool] = False
    # The methods that the server may call through `Round.ask`. Each returns a dict.
    queries: ClassVar[tuple[str, ...]] = ()
    # The statistics that it takes through `measure` and `release`, beside those that every site sends.
    # Only a class that sets this itself, if need be to (), runs under `privacy.epsilon`.
    releases: ClassVar[tuple[Planned, ...]] = ()
    # Whether it trains on every site's training split, which only a simulation can give it.
    pools_sites: ClassVar[bool] = False
    # Under secure aggregation what `finish` returns is added up, but for these entries: each holds an array
    # for each parameter, and is averaged as the models are.
    averaged: ClassVar[tuple[str, ...]] = ()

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
            return f"{cls.__name__} does not declare its `releases` (see docs/how-to/write-a-method.md)"
        if cls.overrides("loss") and not cls.overrides("weigh"):
            return f"private training never calls {cls.__name__}.loss, and it has no `weigh` in its place"
        if cls.overrides("example_weights") and not cls.overrides("largest_weight"):
            return f"{cls.__name__} has `example_weights` but no `largest_weight` to set the noise by"
        if cls.overrides("learn"):
            return f"{cls.__name__}.learn replaces the training loop, which is what adds the noise"
        return None

    @classmethod
    def overrides(cls, *hooks: str) -> bool:
        return any(
            next(vars(each)[hook] for each in cls.__mro__ if hook in vars(each)) is not vars(Local)[hook]
            for hook in hooks
        )

    @property
    def lr(self) -> float:
        return self.experiment.training.lr_in(self.round)

    @property
    def summed(self) -> bool:
        """Whether the run has secure aggregation."""
        return self.experiment.privacy.secure_aggregation

    @cached_property
    def task(self) -> Task:
        """Gives `losses(outputs, labels)`, `tally(...)` and `example_weights(by_group, groups)` for any
        task."""
        return task_of(self.train.schema)

    # The hooks that compose, in the order in which they run.

    @classmethod
    def personal_names(cls, model: nn.Module, settings: Any) -> Iterable[str]:
        """The entries of the model's `state_dict` that each site trains for itself, and never sends."""
        return ()

    def personal_model(self) -> Weights | None:
        """Weights from `memory` that validation, the test, `predict` and `export` use at this site."""
        return None

    def inherit(self, own: Weights) -> None:
        """In a continued run, until the site first trains: its own model from the earlier run."""

    def start(self, validation: GroupCounts) -> None:
        """Before training, given the results on the validation split."""

    def alter_batch(self, batch: Batch) -> Batch:
        """The examples to train on. Each must be treated on its own."""
        return batch

    def example_weights(self, batch: Batch) -> torch.Tensor:
        """How much each example's loss counts. Each must be treated on its own."""
        return torch.ones(len(batch.labels), device=batch.labels.device)

    def largest_weight(self) -> float:
        """Of this round's weights. Private training cuts them to it, and sets its noise by it."""
        return 1

    def observe_batch(self, batch: Batch, outputs: torch.Tensor, losses: torch.Tensor) -> None:
        """Sees the model's outputs and unweighted losses. Private training never calls it."""

    def correct_gradients(self) -> None:
        """Changes the gradients in place, before each step."""

    def finish(self) -> Tree:
        """After training: what the server gets as `update.extra`."""
        return {}

    def averaging_factor(self) -> float:
        """Under secure aggregation, after `finish`: multiplies the site's weight, unseen by the server."""
        return 1

    def adapt(self) -> Weights | None:
        """Once, with the final model: weights that the site uses in its place, which never leave the site.

        Not called under `privacy.epsilon`, or where the site has a personal model already.
        """
        return None

    # The hooks that replace a whole step, and which only the method of `strategy.name` may override.

    def learn(self) -> None:
        """The shared loop, which calls `loss` and `step`. Only a learner without gradients replaces it."""
        if isinstance(self.release, PrivateRelease):
            train_privately(self, self.release)
        else:
            train(self)

    def loss(self, batch: Batch) -> torch.Tensor:
        """The batch's loss, as a scalar. Overriding it replaces the three hooks on batches."""
        # Not through `self.weigh`, whose override would count twice in a `loss` that builds on this one.
        batch, weights = Local.weigh(self, batch)
        outputs = self.model(batch.inputs)
        losses = self.task.losses(outputs, batch.labels)
        for each in self.together:
            each.observe_batch(batch, outputs.detach(), losses.detach())
        return (weights.to(losses) * losses).mean()

    def weigh(self, batch: Batch) -> tuple[Batch, torch.Tensor]:
        """Private training's stand-in for `loss`: the examples to train on, and a weight for each."""
        for each in self.together:
            batch = each.alter_batch(batch)
        return batch, type(self.weigher).example_weights(self.weigher, batch)

    def step(self, optimizer: torch.optim.Optimizer) -> None:
        """Called with the gradients in place."""
        self.correct_gradients()
        optimizer.step()

    # For the hooks' use.

    @cached_property
    def together(self) -> list["Local"]:
        """The halves that train this model: the method's, then those of `strategy.with`."""
        return [self]

    @property
    def weigher(self) -> "Local":
        """The one of them that weights examples."""
        return next((each for each in self.together if each.overrides("example_weights")), self.together[0])

    def train_aside(self, model: nn.Module, correct_gradients: Callable[[], None]) -> None:
        """A round's training for a second model, with the method's example weights. No hook observes it."""

        def loss(batch: Batch) -> torch.Tensor:
            batch, weights = self.together[0].weigh(batch)
            losses = self.task.losses(model(batch.inputs), batch.labels)
            return (weights.to(losses) * losses).mean()

        def step(optimizer: torch.optim.Optimizer) -> None:
            correct_gradients()
            optimizer.step()

        descend(self, model, loss, step)

    def measure(self, examples: Examples) -> GroupCounts:
        """The model's results as it now is, as far as the site's privacy lets them out."""
        return self.release.counts(examples, self.logits)

    def logits(self, examples: Examples) -> torch.Tensor:
        if self.release.private:
            return predict_apart(self, examples)
        return predict_logits(self.model, examples, self.device, self.experiment.training.batch_size)
