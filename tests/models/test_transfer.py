import copy
import re

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torchvision

from fairfl_flower.config.model import ModelSettings
from fairfl_flower.errors import UserError
from fairfl_flower.models import build_model, get_weights, trainable_names
from tests.support import ROOT, weights_of


def start(name, shape=(1, 8, 8), classes=10, seed=0, **keys):
    return build_model(ModelSettings(name=name, **keys), shape, classes, seed, starting=True)


@pytest.fixture
def donor():
    model = start("resnet8", seed=7)
    model(torch.randn(4, 1, 8, 8))
    return model


@pytest.fixture
def file(donor, tmp_path):
    torch.save(donor.state_dict(), tmp_path / "donor.pt")
    return tmp_path / "donor.pt"


def test_weights_load_as_they_are_usually_saved(donor, file, tmp_path):
    state = {name: tensor.contiguous() for name, tensor in donor.state_dict().items()}
    safetensors.torch.save_file(state, tmp_path / "a.safetensors")
    torch.save({"epoch": 3, "state_dict": {f"module.{k}": v for k, v in state.items()}}, tmp_path / "b.ckpt")
    for path in (file, tmp_path / "a.safetensors", tmp_path / "b.ckpt"):
        np.testing.assert_equal(get_weights(start("resnet8", weights=path)), get_weights(donor))


def test_a_head_of_another_size_is_left_fresh(donor, file):
    fresh = get_weights(start("resnet8", classes=3))
    expected = get_weights(donor) | {name: fresh[name] for name in ("fc.weight", "fc.bias")}
    np.testing.assert_equal(get_weights(start("resnet8", classes=3, weights=file)), expected)


def test_torchvisions_colour_weights_see_grey_images_as_it_would(tmp_path):
    theirs = torchvision.models.resnet18(num_classes=10).eval()
    torch.save(theirs.state_dict(), tmp_path / "colour.pth")
    ours = start("resnet18", (1, 72, 72), weights=tmp_path / "colour.pth").eval()
    grey = torch.randn(2, 1, 72, 72)
    torch.testing.assert_close(ours(grey), theirs(grey.expand(-1, 3, -1, -1)), atol=1e-3, rtol=1e-3)


def test_a_file_that_cannot_serve_is_named(donor, file, tmp_path):
    torch.save(donor, tmp_path / "whole.pt")
    torch.save([1, 2], tmp_path / "list.pt")
    (tmp_path / "cut.safetensors").write_bytes(b"1234")
    causes = {
        "whole.pt": "not plain tensors",
        "list.pt": "not a state dict",
        "cut.safetensors": "damaged",
        "absent.pt": "no file",
        "donor.pt": "does not fit unet: it lacks stem",
    }
    for name, cause in causes.items():
        with pytest.raises(UserError, match=cause) as raised:
            start("unet", weights=tmp_path / name)
        assert name in str(raised.value)
    with pytest.raises(UserError, match=r"conv1.weight is \(16, 1, 3, 3\) there and \(16, 1, 7, 7\) here"):
        start("resnet8", (1, 96, 96), weights=file)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"pretrained": True}, "no weights are published"),
        ({"freeze": True}, "random backbone"),
        ({"pretrained": True, "weights": "a.pt"}, "Remove one"),
    ],
)
def test_settings_that_make_no_sense_are_refused(keys, message):
    with pytest.raises(UserError, match=message):
        start("resnet8", **keys)


def test_a_site_needs_neither_the_file_nor_the_hub(monkeypatch, tmp_path):
    monkeypatch.setattr(timm, "create_model", None)
    for keys in ({"pretrained": True}, {"weights": tmp_path / "absent.pt"}):
        model = build_model(ModelSettings(name="resnet18", freeze=True, **keys), (1, 8, 8), 2, 0)
        assert trainable_names(model) == ("fc.weight", "fc.bias")


def test_a_frozen_models_findings_start_rare_and_unranked():
    settings = ModelSettings(name="resnet18", pretrained=True, freeze=True)
    chances = build_model(settings, (1, 8, 8), 3, 0, task="findings")(torch.randn(4, 1, 8, 8)).sigmoid()
    assert chances.unique().item() < 0.1


def test_a_run_changes_only_the_head_of_a_frozen_model(donor, file, quick_run):
    settings = {"model.name": "resnet8", "model.weights": str(file), "model.freeze": True}
    before, after = get_weights(donor), weights_of(quick_run(settings | {"training.rounds": 2}))
    assert {name for name in before if (before[name] != after[name]).any()} == {"fc.weight", "fc.bias"}


def test_statistics_stay_frozen_in_a_copy(donor, file):
    model = copy.deepcopy(start("resnet8", weights=file, freeze=True)).train()
    model(torch.randn(4, 1, 8, 8))
    np.testing.assert_equal(get_weights(model), get_weights(donor))


@pytest.fixture(scope="module")
def published():
    try:
        return timm.create_model("resnet18.a1_in1k", pretrained=True, in_chans=1, num_classes=0).eval()
    except OSError as error:
        pytest.skip(f"needs the Hugging Face Hub: {error}")


@pytest.mark.parametrize("name", ["resnet18", "timm/resnet18.a1_in1k"])
def test_pretrained_features_are_timms_own(name, published):
    model = start(name, (1, 48, 48), pretrained=True, freeze=True).eval()
    assert trainable_names(model) == ("fc.weight", "fc.bias")
    model.fc = torch.nn.Identity()
    images = torch.randn(2, 1, 48, 48)
    torch.testing.assert_close(model(images), published(images), atol=1e-4, rtol=1e-3)


def test_the_manuals_own_model_trains(command, tmp_path):
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/how-to/models.md").read_text(), re.DOTALL)
    (tmp_path / "my_model.py").write_text(example[1])
    flags = ["model.name=my_model:build", "training.rounds=1", "runtime.workers=1"]
    result = command("run", "--out", "out", *(part for flag in flags for part in ("--set", flag)))
    assert result.status == 0, result.err
    assert weights_of({"folder": tmp_path / "out"})["0.weight"].shape == (32, 1, 3, 3)
