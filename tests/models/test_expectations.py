"""A network gets images as its weights expect them, and sees all of each."""

import json

import pytest
import safetensors.torch
import timm
import torch
import yaml
from PIL import Image
from sklearn.datasets import load_digits

import fairfl_flower
from fairfl_flower.config.model import ModelSettings
from fairfl_flower.errors import UserError
from fairfl_flower.models import build_model
from fairfl_flower.models.expectations import expected_scaling, require_whole_patches
from fairfl_flower.storage import load_state, save_state
from tests.support import QUICK, assert_same_weights, weights_of

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# timm publishes 0.5 as this network's mean and deviation.
NETWORK = "test_resnet"
VIT = "vit_tiny_patch16_224"


@pytest.fixture
def transfer(tmp_path):
    """Settings that start from a file as timm publishes them."""
    safetensors.torch.save_file(timm.create_model(NETWORK).state_dict(), file := tmp_path / "a.safetensors")
    model = {"model.name": f"timm/{NETWORK}", "model.weights": str(file), "model.freeze": True}
    return model | {"strategy.name": "fedavg", "training.rounds": 2, "clients.count": 2}


def scaling_of(folder):
    schema = json.loads((folder / "schema.json").read_text())
    return schema["mean"], schema["std"]


def as_first_released(folder):
    """Release 0.1.0 used the data's own scaling, and stored no word of it."""
    settings = yaml.safe_load((folder / "config.yaml").read_text())
    del settings["model"]["scaling"]
    (folder / "config.yaml").write_text(yaml.safe_dump(settings))
    identity = load_state(file := folder / "checkpoints" / "experiment.safetensors", "experiment")
    save_state(file, "experiment", identity | {"experiment": settings})
    checkpoint = load_state(file := folder / "checkpoints" / "server.safetensors", "checkpoint")
    del checkpoint["scaling"]
    save_state(file, "checkpoint", checkpoint)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("resnet18", IMAGENET),
        ("timm/resnet50.a1_in1k", IMAGENET),
        ("timm/vit_base_patch16_224", ((0.5,) * 3, (0.5,) * 3)),
    ],
)
def test_pretrained_weights_get_their_own_published_scaling(name, expected):
    assert expected_scaling(ModelSettings(name=name, pretrained=True), 3) == expected
    assert expected_scaling(ModelSettings(name=name), 3) is None


def test_a_file_with_another_head_is_not_taken_for_the_published_one(tmp_path):
    torch.save(timm.create_model(NETWORK, num_classes=2).state_dict(), tmp_path / "tuned.pt")
    keys = {"name": f"timm/{NETWORK}", "weights": tmp_path / "tuned.pt"}
    assert expected_scaling(ModelSettings(**keys), 1) is None
    assert expected_scaling(ModelSettings(**keys, scaling="published"), 1) == ((0.5,), (0.5,))


def test_a_run_predicts_as_timm_would_and_hands_its_scaling_on(transfer, quick_run, tmp_path):
    run = quick_run(transfer)
    pixels = (load_digits().images[0] * 15).astype("u1")
    Image.fromarray(pixels).save(tmp_path / "0.png")
    theirs = timm.create_model(NETWORK, in_chans=1, num_classes=10).eval()
    theirs.load_state_dict({name: torch.tensor(array) for name, array in weights_of(run).items()})
    expected = theirs((torch.tensor(pixels)[None, None] / 255 - 0.5) / 0.5).softmax(1)[0].tolist()
    (row,) = fairfl_flower.predict(run["folder"], tmp_path / "0.png")
    assert [row[f"p_{digit}"] for digit in range(10)] == pytest.approx(expected, rel=1e-4)
    later = ModelSettings(name=f"timm/{NETWORK}", weights=run["folder"] / "model.safetensors")
    assert expected_scaling(later, 1) == ((0.5,), (0.5,))


def test_a_run_of_the_first_release_resumes_with_the_datas_scaling(transfer, quick_run, tmp_path):
    def stop(finished, _):
        if finished == 1:
            raise KeyboardInterrupt

    whole = quick_run(settings := transfer | {"model.scaling": "data"})
    with pytest.raises(KeyboardInterrupt):
        quick_run(settings, out=tmp_path / "stopped", on_round=stop)
    as_first_released(tmp_path / "stopped")
    assert_same_weights(fairfl_flower.resume(tmp_path / "stopped"), whole)
    assert scaling_of(tmp_path / "stopped") == scaling_of(whole["folder"]) != ([0.5], [0.5])


def test_seeds_added_to_a_comparison_of_the_first_release_scale_like_its_own(transfer, tmp_path):
    del transfer["strategy.name"]
    options = {"strategies": ["fedavg"], "out": tmp_path / "out"}
    settings = QUICK | transfer | {"training.rounds": 1}
    fairfl_flower.compare(seeds=1, settings=settings, **options)
    as_first_released(tmp_path / "out" / "fedavg" / "seed-0")
    assert not fairfl_flower.compare(seeds=2, settings=settings, **options)["failed"]
    assert scaling_of(tmp_path / "out" / "fedavg" / "seed-1")[0] == pytest.approx([0.305], abs=0.01)


@pytest.mark.parametrize(
    ("name", "side", "message"),
    [(VIT, 28, "16x16 pixels.* 33% .*of 32x32"), ("test_convnext", 39, "4x4 pixels.* 85% .*of 40x40")],
)
def test_patches_that_leave_out_much_of_an_image_are_refused(name, side, message):
    def check(side):
        shape = (1, side, side)
        require_whole_patches(build_model(ModelSettings(name=f"timm/{name}"), shape, 2, 0), name, shape)

    with pytest.raises(UserError, match=message):
        check(side)
    check(64)


@pytest.mark.parametrize(("size", "works"), [(8, 16), (28, 32)])
def test_check_names_a_size_that_works(tmp_path, size, works):
    for number in range(20):
        (tmp_path / "ab"[number % 2]).mkdir(exist_ok=True)
        Image.new("L", (size, size), number).save(tmp_path / "ab"[number % 2] / f"{number}.png")
    settings = {"dataset.name": "image-folder", "dataset.path": str(tmp_path), "model.name": f"timm/{VIT}"}
    with pytest.raises(UserError, match=f"Use images of {works}x{works} .dataset.image_size"):
        fairfl_flower.check(settings=settings | {"clients.count": 1})
    assert fairfl_flower.check(settings=settings | {"clients.count": 1, "dataset.image_size": works})
