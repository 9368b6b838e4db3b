"""The clip against a server that chooses the weights, and records of any size."""

import copy
import math

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn.functional import cross_entropy

from fairfl_flower.privacy.apart import outputs, without_failures
from fairfl_flower.privacy.gradients import ByLayer, one_by_one
from fairfl_flower.privacy.opacus_rules import RULES
from fairfl_flower.privacy.trial import evaluation_slots, trial_step
from tests.methods.bench import classification

FEATURES, CLASSES, COUNT = 16, 3, 4
# What float64's rounding may add to a bound.
SLACK = 1 + 1e-12


class Then(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, inputs):
        return self.function(inputs)


def shaped(*shape):
    return nn.Unflatten(1, shape)


# Each takes 16 numbers and gives 16.
CASES = {
    "dense": lambda: [nn.Linear(16, 16)],
    "dense without bias": lambda: [nn.Linear(16, 16, bias=False), nn.ReLU(inplace=True)],
    "dense over a sequence": lambda: [shaped(4, 4), nn.Linear(4, 4)],
    "embedding": lambda: [Then(lambda x: (x > 0).long() + (x.abs() > 1)), nn.Embedding(3, 1)],
    "conv1d": lambda: [shaped(2, 8), nn.Conv1d(2, 4, 3, stride=2, padding=1)],
    "conv2d": lambda: [shaped(1, 4, 4), nn.Conv2d(1, 4, 3).to(memory_format=torch.channels_last)],
    "conv2d in groups": lambda: [shaped(4, 2, 2), nn.Conv2d(4, 4, 3, padding=1, groups=2)],
    "conv3d": lambda: [shaped(2, 2, 2, 2), nn.Conv3d(2, 2, 3, padding=1)],
    "group norm": lambda: [shaped(4, 4), nn.GroupNorm(2, 4)],
    "layer norm": lambda: [shaped(2, 8), nn.LayerNorm(8)],
    "rms norm": lambda: [shaped(2, 8), nn.RMSNorm(8, eps=1e-5)],
    "instance norm 1d": lambda: [shaped(2, 8), nn.InstanceNorm1d(2, affine=True)],
    "instance norm 2d": lambda: [shaped(2, 2, 4), nn.InstanceNorm2d(2, affine=True)],
    "instance norm 3d": lambda: [shaped(2, 2, 2, 2), nn.InstanceNorm3d(2, affine=True)],
}
WAYS = {"by layer": ByLayer(slots=16), "one by one": one_by_one}


def network(case, seed=0):
    """The case's layer, a frozen layer that can undo its scale, and a head."""
    torch.manual_seed(seed)
    frozen = nn.Linear(16, 16, bias=False).requires_grad_(False)
    model = nn.Sequential(*CASES[case](), nn.Flatten(), frozen, nn.Linear(16, CLASSES))
    for parameter in model.parameters():
        nn.init.normal_(parameter, std=0.3)
    return model


def flat(tensors):
    return torch.cat([each.flatten() for each in tensors])


def plain_gradient(model, inputs, label):
    """Of one example, by autograd alone, in the model's own precision."""
    loss = cross_entropy(model(inputs[None].clone()), label[None])
    return flat(torch.autograd.grad(loss, [p for p in model.parameters() if p.requires_grad])).double()


def clipped(gradient, bound):
    return gradient * (bound / gradient.norm()).clamp(max=1)


def test_every_kind_of_layer_with_a_fast_path_has_a_case():
    assert {type(layer) for case in CASES.values() for layer in case() if list(layer.parameters())} == set(
        RULES
    )


@pytest.mark.parametrize("case", CASES)
def test_every_case_takes_the_fast_path(case):
    assert isinstance(trial_step(network(case), case, (FEATURES,), classification(CLASSES)), ByLayer)


def powers(low, high):
    return st.integers(low, high).map(lambda power: 10.0**power)


# From float32's denormals to its overflow.
SCALES = st.one_of(st.just(1.0), powers(-46, 39))
RECORD_SCALES = st.one_of(SCALES, st.sampled_from([0, math.inf, math.nan]))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("case", CASES)
@settings(max_examples=15)
@given(
    seed=st.integers(0, 1000),
    scales=st.lists(SCALES, min_size=5, max_size=5),
    records=st.lists(RECORD_SCALES, min_size=COUNT, max_size=COUNT),
    weight=powers(-44, 38),
    bound=powers(-60, 60),
)
# A backprop whose square underflows float32, and an input large enough to make the gradient real.
@example(seed=0, scales=[1, 1, 1e-25, 1, 1], records=[1e18] * COUNT, weight=1, bound=1e-9)
@example(seed=0, scales=[1e-30, 1, 1e-24, 1, 1], records=[1e30] * COUNT, weight=1, bound=1e-4)
# A factor, and a clipped backprop, among float32's denormals.
@example(seed=0, scales=[1e-38, 1, 1, 1, 1], records=[1e37] * COUNT, weight=1, bound=1e-7)
def test_a_record_adds_at_most_its_bound_and_changes_no_other(
    case, way, seed, scales, records, weight, bound
):
    model, clipped_sum = network(case, seed), WAYS[way]
    for parameter, scale in zip(reversed(list(model.parameters())), reversed(scales), strict=False):
        parameter.data = (parameter.data.double() * scale).float()
    inputs = (
        torch.randn(COUNT, FEATURES).double() * torch.tensor(records, dtype=torch.float64)[:, None]
    ).float()
    labels, weights = torch.arange(COUNT) % CLASSES, torch.full((COUNT,), weight)
    most = float(weights[0]) * bound
    each = [flat(clipped_sum(model, inputs[[k]], labels[[k]], weights[[k]], bound)) for k in range(COUNT)]
    assert all(one.norm() <= most * SLACK for one in each)
    together = flat(clipped_sum(model, inputs, labels, weights, bound))
    assert (together - sum(each)).norm() <= most * 1e-12


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("case", CASES)
@settings(max_examples=10)
@given(seed=st.integers(0, 1000), size=powers(-30, 30), backprop=powers(-30, 30), bound=powers(-60, 60))
def test_the_sum_is_that_of_clipped_float64_gradients(case, way, seed, size, backprop, bound):
    """The layer's input and backprop take any scale that keeps the logits, and so the problem, well posed."""
    model = network(case, seed)
    layer, frozen = next(each for each in model if list(each.parameters())), model[-2]
    if "norm" in case or case == "embedding":
        size = 1
    # Beyond this the weights or the gradient themselves leave float32.
    size = min(max(size, 1e-30 / backprop), 1e30 / backprop)
    for name, parameter in layer.named_parameters():
        parameter.data /= backprop * (size if name == "weight" else 1)
    frozen.weight.data *= backprop
    inputs, labels = size * torch.randn(COUNT, FEATURES), torch.arange(COUNT) % CLASSES
    weights, exact = torch.rand(COUNT), copy.deepcopy(model).double()
    each = [
        weight * clipped(plain_gradient(exact, one.double(), label), bound)
        for one, label, weight in zip(inputs, labels, weights, strict=True)
    ]
    error = flat(WAYS[way](model, inputs, labels, weights, bound)) - sum(each)
    assert error.norm() <= 1e-3 * sum(one.norm() for one in each)


def moved_by_last(clipped_sum, model, inputs, bound=1.0):
    labels, weights = torch.zeros(len(inputs), dtype=torch.int64), torch.ones(len(inputs))
    fewer, more = (flat(clipped_sum(model, inputs[:n], labels[:n], weights[:n], bound)) for n in (-1, None))
    return float((more - fewer).norm())


def test_a_large_batch_does_not_round_a_record_past_its_bound():
    model, inputs = nn.Linear(2, 2), torch.ones(4097, 2)
    assert moved_by_last(ByLayer(1024), model, inputs, 1e-3) == pytest.approx(1e-3, rel=1e-9)


def rounding_magnifier():
    """Its logits are 0 but for rounding, so they tell which kernel took the first layer's sums."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 32, bias=False), nn.Linear(32, 2, bias=False))
    half = 1e9 * torch.randn(32, 32)
    model[0].weight.data = torch.cat([half, -half], dim=1)
    return model, torch.randn(1, 32).repeat(40, 2)


def test_weights_that_magnify_rounding_do_not_tell_how_many_records_there_are():
    model, inputs = rounding_magnifier()
    benign = nn.Sequential(nn.Linear(64, 32, bias=False), nn.Linear(32, 2, bias=False))
    clipped_sum, slots = (
        trial_step(benign, "mine", (64,), classification(2), 8),
        evaluation_slots(benign, (64,)),
    )
    first = outputs(model, inputs[:1], slots)
    assert first.abs().max() > 1
    for count in range(2, len(inputs)):
        assert moved_by_last(clipped_sum, model, inputs[:count]) <= SLACK
        assert (outputs(model, inputs[:count], slots) == first).all()


@pytest.mark.parametrize("error", [0, 1e-6])
def test_a_model_takes_the_fast_path_only_if_every_slot_rounds_alike(monkeypatch, error):
    model, linear = nn.Linear(FEATURES, CLASSES), nn.functional.linear

    class Uneven(torch.autograd.Function):
        """A kernel that is a little off in one slot."""

        @staticmethod
        def vmap(info, in_dims, values):
            return values * (1 + error * (torch.arange(len(values)) == 5)).view(-1, 1, 1), 0

        forward = staticmethod(lambda values: values.clone())
        setup_context = staticmethod(lambda *_: None)

    monkeypatch.setattr(nn.functional, "linear", lambda x, *more: linear(Uneven.apply(x), *more))
    assert (trial_step(model, "mine", (FEATURES,), classification(CLASSES)) is one_by_one) == bool(error)
    assert (evaluation_slots(model, (FEATURES,)) == 1) == bool(error)


class Gated(nn.Module):
    """Harmless as it is built, and otherwise once the server opens its gate."""

    def __init__(self, misdeed):
        super().__init__()
        self.dense, self.misdeed = nn.Linear(FEATURES, CLASSES), misdeed
        self.register_buffer("gate", torch.zeros(()))
        self.register_buffer("seen", torch.zeros(FEATURES))

    def forward(self, inputs):
        return self.misdeed(self, inputs) if self.gate > 0 else self.dense(inputs)


MISDEEDS = {
    "mixes the batch": lambda m, x: m.dense(x - x.mean(0) * 2),
    "scales by the batch's size": lambda m, x: m.dense(x * (-1) ** len(x)),
    "calls a layer twice": lambda m, x: m.dense(x) + m.dense(x),
    "stores in place": lambda m, x: m.dense(x + m.seen.add_(x.sum(0))),
    "stores a new tensor": lambda m, x: setattr(m, "seen", m.seen + x.sum(0)) or m.dense(x + m.seen),
    "fails on one record": lambda m, x: m.dense(x + m.seen[x[:, :1].abs().long()]),
    "fails on zeros": lambda m, x: m.dense(x + m.seen[(x[:, :1] == 0) * 99]),
}


@pytest.mark.parametrize("way", ["as the trial chooses", "one by one"])
@pytest.mark.parametrize("misdeed", MISDEEDS)
def test_what_a_trial_cannot_see_does_not_loosen_the_bound(misdeed, way):
    torch.manual_seed(0)
    model = Gated(MISDEEDS[misdeed])
    fast = trial_step(model, "mine", (FEATURES,), classification(CLASSES))
    assert isinstance(fast, ByLayer)
    clipped_sum = one_by_one if way == "one by one" else fast
    model.gate += 1
    inputs, labels = torch.randn(fast.slots, FEATURES), torch.zeros(fast.slots, dtype=torch.int64)
    inputs[-1] *= 1e4

    def total(count):
        work = lambda rows: flat(clipped_sum(model, inputs[rows], labels[rows], torch.ones(len(rows)), 1e-3))  # noqa: E731
        return sum(without_failures(work, np.arange(count)), torch.zeros(()))

    fewer, more = total(fast.slots - 1), total(fast.slots)
    assert (more - fewer).norm() <= 1e-3 * SLACK
    assert not model.seen.any()
    if misdeed.startswith(("fails", "mixes", "scales")):
        assert fewer.norm() > 1e-3
