"""DRFA and FedRobust, against figures worked out by hand."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from fairfl_flower import UserError
from fairfl_flower.datasets.examples import Batch
from fairfl_flower.strategies.drfa import DRFASite
from fairfl_flower.strategies.fedrobust import FedRobust, FedRobustSite
from tests.methods.bench import Offset, by_site, close, descend, experiment, model, round_of, server, updates


def half(local, weights, *, settings=None, instruction=None, memory=None, train=None, training=None):
    model, cpu = Offset(weights), torch.device("cpu")
    made = local(
        "a", 1, experiment("", training), settings, instruction, memory or {}, model, cpu, train, None
    )
    made.start(None)
    return made


def test_drfa_counts_repeated_draws_and_ascends_on_the_mean_snapshots_losses():
    method, asked = server("drfa", gamma=0.1), []
    method.mixture, method.weights = by_site([0.2, 0.3, 0.5]), {"site-0": 1, "site-2": 2}
    drawn = updates(extras=[{"snapshot": model(each)} for each in ([0.9, 2.1], [9, 9], [0.9, 2])])[::2]
    round = round_of(method)
    round.ask = lambda _, model, **__: (
        asked.append(model) or by_site([{"loss": each} for each in (3, 1.5, 0)])
    )
    close(method.aggregate(round, drawn)["w"], [0.6667, 2.0667])
    method.observe(round, drawn)
    close(asked[0]["w"], [0.9, 2.0333])
    close(method.outcome({})["mixture_weight"], [0.35, 0.3, 0.35])


def test_drfa_draws_sites_by_the_mixture_with_replacement():
    method, total = server("drfa", training={"participation": 2 / 3}), np.zeros(3)
    for number in range(500):
        assert method.select(round_of(method, number)) == list(method.weights)
        total += [method.weights.get(site, 0) for site in method.mixture]
    assert total.sum() == 1000
    assert total / 1000 == pytest.approx([0.1, 0.3, 0.6], abs=0.04)


@pytest.mark.parametrize(("moment", "steps"), [(0.01, 1), (0.5, 2), (0.51, 3), (1, 4)])
def test_drfas_snapshot_is_from_after_the_step_at_that_moment(moment, steps):
    recipe = {"batch_size": 5, "local_epochs": 2}
    local = half(DRFASite, [0], instruction={"moment": moment}, train=range(10), training=recipe)
    descend(local, [[-10]] * 4)
    close(local.finish()["snapshot"]["w"], [steps])


@pytest.mark.parametrize(
    ("matrix", "a_less_i"), [("full", [[-0.0725, -0.145], [0.0725, 0.145]]), ("diagonal", [-0.0725, 0.145])]
)
def test_fedrobust_descends_on_the_model_and_ascends_on_the_shift(matrix, a_less_i):
    def robust(memory):
        settings, train = (
            FedRobust.Settings(matrix=matrix),
            SimpleNamespace(schema=SimpleNamespace(shape=(2,))),
        )
        return half(FedRobustSite, [0.5, -0.5], settings=settings, memory=memory, train=train)

    local, batch = robust({"d": np.float32([0.1, 0])}), Batch(torch.tensor([[1.0, 2]]), None, None)
    (((local.alter_batch(batch).inputs * local.model.w).sum() - 1) ** 2 / 2).backward()
    local.step(torch.optim.SGD(local.model.parameters(), 0.1))
    close(local.model.w.detach(), [0.6595, -0.21])
    assert local.finish() == {}
    close(local.memory["a_less_i"], a_less_i)
    close(local.memory["d"], [0.0075, 0.0725])
    # The next round begins with that shift.
    shifted = {"full": [0.645, 2.435], "diagonal": [0.935, 2.3625]}
    close(robust(local.memory).alter_batch(batch).inputs[0].detach(), shifted[matrix])


def test_fedrobust_refuses_a_full_matrix_for_large_inputs():
    federation = SimpleNamespace(schema=SimpleNamespace(shape=(3, 40, 40)))
    FedRobust(FedRobust.Settings(), federation)
    with pytest.raises(UserError, match="an example has 4,800"):
        FedRobust(FedRobust.Settings(matrix="full"), federation)
