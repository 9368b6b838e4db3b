"""Methods that replace `loss`, `step` or `aggregate` whole, as all did in release 0.1.0."""

import pytest
import torch
from fairfl_flower.strategies.averaging import weighted_mean
from torch.nn.functional import cross_entropy

import fairfl_flower
from fairfl_flower import Local, Method, UserError
from fairfl_flower.strategies.mwr import MWR, MWRSite
from fairfl_flower.strategies.scaffold import Scaffold, ScaffoldSite
from tests.methods.runs import with_parts
from tests.support import assert_same_weights


class ProximalSite(Local):
    def start(self, validation):
        self.received = [each.detach().clone() for each in self.model.parameters()]

    def loss(self, batch):
        return cross_entropy(self.model(batch.inputs), batch.labels)

    @torch.no_grad()
    def step(self, optimizer):
        for each, received in zip(self.model.parameters(), self.received, strict=True):
            each.grad += 0.5 * (each - received)
        optimizer.step()


class Proximal(Method):
    local = ProximalSite


class Equal(Method):
    def aggregate(self, round, updates):
        return weighted_mean([update.model for update in updates], [1] * len(updates))


class Inherited(MWR, Scaffold):
    class local(MWRSite, ScaffoldSite):
        pass


@pytest.mark.parametrize(
    ("own", "same", "part"),
    [
        ("Proximal", ("fedprox", {"mu": 0.5}), None),
        ("Proximal", ("fedprox", {"mu": 0.5}), "scaffold"),
        ("Equal", ("afl", {"gamma": 0}), None),
        ("Equal", ("afl", {"gamma": 0}), "fedadam"),
    ],
)
def test_it_equals_the_built_in_method_also_with_a_part(quick_run, table, own, same, part):
    settings = table[1] | {"training.rounds": 3, "training.batch_size": 20, "training.lr": 0.1}
    built_in = quick_run(settings | with_parts(same[0], part, **same[1]))
    assert_same_weights(quick_run(settings | with_parts(f"{__name__}:{own}", part)), built_in, atol=1e-5)


def test_inheriting_from_two_methods_is_refused():
    with pytest.raises(UserError, match=r"that of Scaffold would never run.*strategy.with"):
        fairfl_flower.check(settings={"strategy.name": f"{__name__}:Inherited"})
