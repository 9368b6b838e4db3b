"""Clipping, the trial step, and the stand-ins for BatchNorm."""

import copy
import subprocess
import sys

import pytest
import safetensors.torch
import torch
from opacus import GradSampleModule
from opacus.optimizers import DPOptimizer
from torch import nn
from torch.nn.functional import cross_entropy

from fairfl_flower import UserError
from fairfl_flower.config import Experiment
from fairfl_flower.models import BUILT_IN, build_model
from fairfl_flower.models.normalisation import batch_norms
from fairfl_flower.privacy.gradients import ByLayer, one_by_one
from fairfl_flower.privacy.trial import trial_step
from tests.methods.bench import classification
from tests.methods.plugins import batch_norm
from tests.support import ROOT

IMAGE = (1, 12, 12)
by_layer = ByLayer(slots=4)


def private_model(name, shape=IMAGE, starting=False, **more):
    settings = Experiment(model={"name": name, **more}, privacy={"epsilon": 8}).model
    return build_model(settings, shape, 3, seed=0, starting=starting)


def batch(count=6):
    generator = torch.Generator().manual_seed(0)
    return torch.randn(count, *IMAGE, generator=generator), torch.arange(count) % 3


def length(tensors):
    return float(torch.cat([each.flatten() for each in tensors]).norm())


@pytest.mark.parametrize("name", [*(name for name in BUILT_IN if name != "xgboost"), "timm/test_resnet"])
def test_every_shipped_network_takes_the_fast_way(name):
    shape = (2, 32) if name.endswith("1d") else IMAGE
    model = private_model(name, shape)
    assert not batch_norms(model)
    assert isinstance(trial_step(model, name, shape, classification(3)), ByLayer)


@pytest.mark.filterwarnings("ignore:Full backward hook")
@pytest.mark.parametrize("clipped_sum", [by_layer, one_by_one])
@pytest.mark.parametrize("name", ["mlp", "resnet8"])
def test_the_clipped_sum_is_that_of_opacus_optimiser(name, clipped_sum):
    model, (inputs, labels) = private_model(name), batch()
    wrapped = GradSampleModule(
        copy.deepcopy(model).to(memory_format=torch.contiguous_format), loss_reduction="sum"
    )
    for layer in wrapped.modules():
        if isinstance(layer, nn.Conv2d):
            layer.register_forward_pre_hook(lambda _, taken: taken[0].contiguous())
    cross_entropy(wrapped(inputs), labels, reduction="sum").backward()
    norms = torch.cat([each.grad_sample.flatten(1) for each in wrapped.parameters()], dim=1).norm(dim=1)
    bound = float(norms.median())
    sgd = torch.optim.SGD(wrapped.parameters())
    DPOptimizer(sgd, noise_multiplier=0, max_grad_norm=bound, expected_batch_size=1).pre_step()
    for found, parameter in zip(
        clipped_sum(model, inputs, labels, torch.ones(6), bound), wrapped.parameters(), strict=True
    ):
        torch.testing.assert_close(found.float(), parameter.grad, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("clipped_sum", [by_layer, one_by_one])
@pytest.mark.parametrize(("scale", "moves"), [(100, 0.03), (float("nan"), 0)])
def test_one_more_example_moves_the_sum_by_its_weight_times_the_bound(clipped_sum, scale, moves):
    model, (inputs, labels), weights = private_model("lenet5"), batch(), torch.tensor([3.0, 1, 1, 1, 1, 1])
    inputs[0] *= scale
    more, fewer = (clipped_sum(model, inputs[k:], labels[k:], weights[k:], 0.01) for k in (0, 1))
    assert length(one - other for one, other in zip(more, fewer, strict=True)) == pytest.approx(
        moves, abs=1e-5
    )


class Odd(nn.Module):
    def __init__(self, forward, **layers):
        super().__init__()
        self.dense, self.act = nn.Linear(144, 3), forward
        for name, layer in layers.items():
            self.add_module(name, layer)

    def forward(self, inputs):
        return self.act(self, inputs.flatten(1))


SLOW = {
    "shared and bare parameters": lambda: private_model(f"{batch_norm.__module__}:batch_norm", (1, 8, 8)),
    "a weight used outside its layer": lambda: Odd(lambda m, x: m.dense(x) + x @ m.dense.weight.T),
    "a layer called twice": lambda: Odd(lambda m, x: m.dense(x) + m.dense(x.flip(1))),
    "a branch on the input": lambda: Odd(lambda m, x: m.dense(x / 2 if x.max() > 100 else x)),
    "a layer without a tested rule": lambda: Odd(lambda m, x: m.dense(m.bend(x)), bend=nn.PReLU()),
    "recurrence": lambda: Odd(
        lambda m, x: m.dense(m.gru(x[:, None])[0][:, 0]), gru=nn.GRU(144, 144, batch_first=True)
    ),
}


@pytest.mark.parametrize("case", SLOW)
def test_a_model_that_the_fast_way_would_clip_wrongly_takes_the_plain_way(case):
    assert (
        trial_step(SLOW[case](), "mine", (1, 8, 8) if case.startswith("shared") else IMAGE, classification(3))
        is one_by_one
    )


@pytest.mark.parametrize(
    ("model", "diagnosis"),
    [
        (Odd(lambda m, x: m.dense(x - x.mean(0))), "depends on the others in its batch"),
        (Odd(lambda m, x: m.dense(x.squeeze()).log_softmax(1)), r"on one example.*IndexError"),
        (
            Odd(
                lambda m, x: m.dense(m.norm(x[:, None])[:, 0]),
                norm=nn.InstanceNorm1d(1, track_running_stats=True),
            ),
            "stores what it sees in 'norm.running_mean'",
        ),
    ],
)
def test_a_model_that_cannot_be_private_gets_a_diagnosis(model, diagnosis):
    with pytest.raises(UserError, match=f"model.name: .*'mine'.*{diagnosis}"):
        trial_step(model, "mine", IMAGE, classification(3))


def test_opacus_leaves_the_users_logging_alone():
    code = "import logging, fairfl_flower.privacy.opacus_rules; assert not logging.root.handlers"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0


def test_timms_activation_survives_the_conversion():
    model = private_model("timm/test_efficientnet")
    assert [type(each) for each in model.bn1] == [nn.GroupNorm, nn.Identity, nn.SiLU]


def test_given_weights_keep_their_statistics_unless_group_norm_is_asked_for(tmp_path):
    original, (inputs, _) = (
        build_model(Experiment(model={"name": "resnet8"}).model, IMAGE, 3, seed=1),
        batch(),
    )
    original(3 * inputs)
    original.bn1.weight.data.fill_(2)
    state = {name: tensor.contiguous() for name, tensor in original.state_dict().items()}
    safetensors.torch.save_file(state, weights := tmp_path / "weights.safetensors")
    frozen = private_model("resnet8", starting=True, weights=weights)
    torch.testing.assert_close(frozen.train()(inputs), original.eval()(inputs))
    assert isinstance(trial_step(frozen, "resnet8", IMAGE, classification(3)), ByLayer)
    grouped = private_model("resnet8", starting=True, weights=weights, batch_norm="group")
    assert isinstance(grouped.bn1, nn.GroupNorm)
    assert (grouped.bn1.weight == 2).all()
