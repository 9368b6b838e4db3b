"""A method's real classes on figures small enough to work out by hand."""

from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np
import torch
from torch import nn

from fairfl_flower.config import Experiment
from fairfl_flower.datasets.examples import Batch
from fairfl_flower.datasets.schema import Schema
from fairfl_flower.federation.exchange import Exchange
from fairfl_flower.federation.members import Federation
from fairfl_flower.federation.round import Round
from fairfl_flower.federation.updates import Update
from fairfl_flower.metrics.counts import GroupCounts
from fairfl_flower.strategies import find_method
from fairfl_flower.tasks import task_of

RECEIVED = [1, 2]
TRAINED = [[0.8, 2.2], [1.1, 1.7], [0.6, 2.0]]
SIZES = [10, 30, 60]
LOSSES = [2, 1, 0.5]
# By site and group. Pooled, the shares are [0.8, 0.2] and the mean losses [0.5, 1.5].
GROUP_SIZES = [[8, 2], [12, 18], [60, 0]]
GROUP_LOSS_SUMS = [[4, 4], [6, 26], [30, 0]]


def close(actual, expected):
    values = list(actual.values()) if isinstance(actual, dict) else actual
    np.testing.assert_allclose(values, expected, atol=1e-4, rtol=0, equal_nan=False)


def by_site(values):
    return {f"site-{k}": value for k, value in enumerate(values)}


def model(values):
    return {"w": np.array(values, float)}


def experiment(name, training):
    return Experiment(strategy={"name": name}, training={"lr": 0.1, "momentum": 0} | (training or {}))


def schema_of(classes, strata=("",)):
    groups = [f"{label}/{stratum}".rstrip("/") for label in classes for stratum in strata]
    return Schema(
        classes=tuple(map(str, classes)), groups=groups, strata=strata, shape=(1,), mean=(0,), std=(1,)
    )


def classification(classes):
    return task_of(schema_of(range(classes)))


def server(name, *, sizes=SIZES, classes="ab", strata=("",), training=None, parameters=("w",), **settings):
    method = find_method(name)
    federation = Federation(
        experiment(name, training), schema_of(classes, strata), by_site(sizes), parameters
    )
    return method(method.Settings(**settings), federation)


@dataclass
class ScriptedRound(Round):
    answers: list = field(default_factory=list)

    def ask(self, topic, instruction=None, **options):
        return by_site(self.answers)


def round_of(method, number=1, received=RECEIVED, answers=()):
    exchange = Exchange(None, method.federation.sites, None, number, quorum=0.5, timeout=1)
    return ScriptedRound(method.federation, exchange, model(received), answers=list(answers))


def counts(n, correct=None, loss=None):
    zeros = [0] * len(n)
    return GroupCounts(np.array(n), np.array(correct or zeros), np.array(loss or zeros, float))


def updates(trained=TRAINED, training=None, extras=None, seconds=(0, 0, 0)):
    training = training or [counts([n], loss=[n * loss]) for n, loss in zip(SIZES, LOSSES, strict=True)]
    return [
        Update(f"site-{k}", SIZES[k], model(w), None, training[k], extras[k] if extras else {}, seconds[k])
        for k, w in enumerate(trained)
    ]


def group_updates():
    pairs = zip(GROUP_SIZES, GROUP_LOSS_SUMS, strict=True)
    return updates(training=[counts(n, loss=loss) for n, loss in pairs])


class Offset(nn.Module):
    """Its logits are its inputs plus its one parameter."""

    def __init__(self, values):
        super().__init__()
        self.w = nn.Parameter(torch.tensor(values, dtype=torch.float64))

    def forward(self, inputs):
        return inputs + self.w

    def become(self, values):
        self.w.data.copy_(torch.tensor(values))


def site(name, received=RECEIVED, *, round=1, instruction=None, memory=None, training=None, **settings):
    """The method's half at a site, about to train."""
    method = find_method(name)
    local = method.local(
        site="site-0",
        round=round,
        experiment=experiment(name, training),
        settings=method.Settings(**settings),
        instruction=instruction or {},
        memory=memory or {},
        model=Offset(received),
        device=torch.device("cpu"),
        train=SimpleNamespace(schema=schema_of(range(len(received)))),
        validation=None,
    )
    local.start(None)
    return local


def descend(local, gradients):
    """One step for each gradient; returns where the parameter ends."""
    optimizer = torch.optim.SGD(local.model.parameters(), local.lr, local.experiment.training.momentum)
    for gradient in gradients:
        local.model.w.grad = torch.tensor(gradient, dtype=torch.float64)
        local.step(optimizer)
    return local.model.w.detach().numpy()


def batch_with_losses(losses, groups=None):
    """For `Offset([0, 0])`."""
    right = np.exp(-np.array(losses))
    labels = torch.zeros(len(losses), dtype=torch.long)
    inputs = torch.from_numpy(np.log(np.stack([right, 1 - right], axis=1)))
    return Batch(inputs, labels, labels if groups is None else torch.tensor(groups))
