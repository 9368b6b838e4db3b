"""`model.freeze`: features are computed once, and the frozen arrays travel once."""

import copy
import shutil

import numpy as np
import pytest
import torch
from torch import nn

import fairfl_flower
from fairfl_flower import Local, Method
from fairfl_flower.clients import feature_store
from fairfl_flower.config.model import ModelSettings
from fairfl_flower.models import build_model, resnet
from fairfl_flower.models.backbone import Backbone, as_rows, from_rows
from fairfl_flower.models.transfer import freeze_backbone
from fairfl_flower.spreadsheet import read_csv
from tests.deploy.in_process import InProcess
from tests.support import QUICK, assert_same_weights, weights_of

TINY = {
    "clients.count": 2,
    "training.rounds": 2,
    "dataset.name": f"{__name__}:images",
    "strategy.name": "fedavg",
}


def images(path):
    rng = np.random.default_rng(0)
    return {"inputs": rng.integers(256, size=(120, 8, 8), dtype=np.uint8), "labels": np.arange(120) % 2}


class Plain(Method):
    """FedAvg, but a user's own, so the whole model travels."""


class ThawingSite(Local):
    def start(self, validation):
        self.model.requires_grad_(True)


class Thawing(Method):
    local = ThawingSite


@pytest.fixture
def frozen(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    torch.save(donor(7).state_dict(), tmp_path / "donor.pt")
    return TINY | {"model": {"name": "resnet8", "weights": str(tmp_path / "donor.pt"), "freeze": True}}


@pytest.fixture
def computed(monkeypatch):
    """The size of each batch that goes through a backbone. Checks and trials take 2 examples."""
    sizes, forward = [], resnet.Block.forward

    def counting(block, inputs):
        if block.conv1.out_channels == 16 and len(inputs) > 2:
            sizes.append(len(inputs))
        return forward(block, inputs)

    monkeypatch.setattr(resnet.Block, "forward", counting)
    return sizes


def donor(seed):
    return build_model(ModelSettings(name="resnet8"), (1, 8, 8), 10, seed)


def directly(monkeypatch):
    monkeypatch.setattr("fairfl_flower.clients.spare_model.with_shortcut", lambda model: model)
    monkeypatch.setattr("fairfl_flower.clients.spare_model._spare", {})


@pytest.mark.parametrize(
    "more",
    [
        {},
        {"clients.devices": {"site-1": {"noise_std": 0.3}}, "strategy.name": "pooled"},
        {"training.augment": ["flip"]},
        {"strategy.name": "ditto"},
        {"strategy.name": f"{__name__}:Thawing"},
    ],
    ids=["plain", "noisy", "augmented", "ditto", "thawed"],
)
def test_stored_features_give_the_weights_of_computing_them_each_time(frozen, quick_run, monkeypatch, more):
    stored = quick_run(frozen | more)
    directly(monkeypatch)
    direct = quick_run(frozen | more)
    assert_same_weights(stored, direct, atol=1e-6)
    ours, theirs = (
        [float(row["loss"]) for row in read_csv(run["folder"] / "history.csv")] for run in (stored, direct)
    )
    assert ours == pytest.approx(theirs, abs=1e-5)


def test_another_run_computes_nothing_unless_the_backbone_differs(frozen, quick_run, computed):
    first = quick_run(frozen | {"strategy.name": "fedprox"})
    cold = sum(computed)
    computed.clear()
    assert_same_weights(quick_run(frozen | {"strategy.name": "fedprox"}), first)
    quick_run(frozen | {"strategy.name": f"{__name__}:Plain", "training.batch_size": 7})
    assert not computed
    torch.save(donor(8).state_dict(), frozen["model"]["weights"])
    quick_run(frozen)
    assert sum(computed) == cold > 0


@pytest.mark.parametrize("fault", ["damaged", "full"])
def test_a_store_that_cannot_be_used_stops_no_run(frozen, quick_run, tmp_path, monkeypatch, fault):
    expected = quick_run(frozen)
    (file,) = tmp_path.glob("cache/*/features/*.db")
    assert (file.stat().st_mode | file.parent.stat().st_mode) & 0o077 == 0
    file.write_bytes(b"no database" * 999 * (fault == "damaged"))
    monkeypatch.setattr(feature_store, "MOST_BYTES", 0)
    assert_same_weights(quick_run(frozen), expected, atol=1e-6)


def test_the_frozen_arrays_go_to_each_site_once_and_never_come_back(frozen, quick_run):
    settings = frozen | {"dataset.folds": 2}
    ours, whole = quick_run(settings), quick_run(settings | {"strategy.name": f"{__name__}:Plain"})
    assert_same_weights(ours, whole)
    size = sum(array.nbytes for array in weights_of(ours).values())
    assert 2 * size < ours["cost"]["bytes_down"] < 3 * size < whole["cost"]["bytes_down"]
    assert ours["cost"]["bytes_up"] < size < whole["cost"]["bytes_up"]


def test_a_run_resumes_without_the_sites_copy(frozen, quick_run, tmp_path):
    def stop(finished, planned):
        if finished == 1:
            raise KeyboardInterrupt

    expected = quick_run(frozen)
    with pytest.raises(KeyboardInterrupt):
        quick_run(frozen, out=tmp_path / "stopped", on_round=stop)
    (held,) = tmp_path.glob("stopped/checkpoints/sites/frozen-*")
    held.unlink()
    shutil.rmtree(tmp_path / "cache")
    assert_same_weights(fairfl_flower.resume(tmp_path / "stopped"), expected)


def test_a_deployed_site_that_loses_its_copy_misses_one_round(frozen, tmp_path, monkeypatch):
    federation = InProcess(tmp_path, monkeypatch, ["site-0", "site-1"], simulated=True)
    monkeypatch.setattr("fairfl_flower.clients.spare_model._structure", lambda model: [object()])

    def lose(finished):
        for file in federation.bundle("site-1").glob("state/*/frozen-*") if finished == 1 else ():
            file.unlink()

    federation.after_round = lose
    summary = federation.submit(QUICK | frozen | {"dataset.name": "toy-digits", "training.rounds": 3})
    assert [(each["round"], each["site"]) for each in summary["events"]] == [(2, "site-1")]
    assert "lost the model's frozen layers" in summary["events"][0]["text"]


def test_secure_aggregation_sums_the_head_alone(frozen, quick_run):
    settings = frozen | {"clients.count": 3}
    summed = quick_run(settings | {"privacy.secure_aggregation": True})
    assert_same_weights(summed, quick_run(settings), atol=1e-5)


def test_a_private_run_stores_no_features(frozen, quick_run, tmp_path):
    quick_run(frozen | {"privacy.epsilon": 8, "training.rounds": 1})
    assert not list(tmp_path.glob("cache/*/features"))


class Softened(nn.Sequential):
    def forward(self, inputs):
        return super().forward(inputs).tanh()


@pytest.mark.parametrize(
    ("kind", "layer", "in_training"),
    [
        (nn.Sequential, nn.BatchNorm1d(9), True),
        (nn.Sequential, nn.Dropout(0.01), False),
        (nn.Sequential, nn.BatchNorm1d(9, track_running_stats=False), None),
        (Softened, nn.ReLU(), None),
    ],
    ids=["stored statistics", "dropout", "the batch's statistics", "a step after the head"],
)
def test_only_features_that_follow_from_the_example_alone_are_stored(kind, layer, in_training):
    freeze_backbone(model := kind(nn.Linear(4, 9), layer, nn.Linear(9, 2)))
    before = copy.deepcopy(model.state_dict())
    trial = Backbone(model).trial((4,), torch.device("cpu"), "")
    assert (trial and trial.holds_in_training) == in_training
    torch.testing.assert_close(model.state_dict(), before)


@pytest.mark.parametrize("name", ["resnet8", "timm/test_resnet"])
def test_an_encoders_maps_come_back_as_they_were(name):
    model = build_model(ModelSettings(name=name, freeze=True), (1, 16, 24), 2, 0, task="masks").eval()
    backbone, inputs = Backbone(model), torch.randn(3, 1, 16, 24)
    like = backbone.trial((1, 16, 24), torch.device("cpu"), "").like
    maps = from_rows(as_rows(backbone.features(inputs)), like)
    np.testing.assert_allclose(model.from_maps(maps, inputs).detach(), model(inputs).detach(), atol=1e-5)
