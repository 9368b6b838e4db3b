"""Dice, the models that draw masks, and every way of running."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from PIL import Image
from sklearn.metrics import f1_score

import fairfl_flower
from fairfl_flower import UserError
from fairfl_flower.config.model import ModelSettings
from fairfl_flower.models import build_model, trainable_names
from fairfl_flower.tasks.lesion_sizes import SIZES
from fairfl_flower.tasks.masks import Masks
from tests.methods.runs import strategy
from tests.support import QUICK, assert_same_weights
from tests.tasks.made import BRIEF, METHODS, disc, masks_settings, save, scans


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scans")
    return folder, scans(folder)


@pytest.fixture
def settings(data):
    return masks_settings(data[0])


@pytest.fixture(scope="module")
def finished(data, tmp_path_factory):
    """With a noisy model, so that Dice is neither 0 nor 1."""
    more = {"model.name": "unet", "training.lr": 0.01, "training.batch_size": 4, "training.rounds": 7}
    more["dataset.audit"] = [{"lesion_size": [0.15]}]
    return fairfl_flower.run(
        settings=QUICK | masks_settings(data[0]) | more, out=tmp_path_factory.mktemp("m") / "run"
    )


def test_dice_is_scikit_learns_f1_over_the_classes_in_either_mask():
    rng, task = np.random.default_rng(0), Masks(("background", "a", "b", "c"), ("",))
    outputs, targets = torch.tensor(rng.normal(size=(6, 4, 5, 7))), rng.integers(0, 3, (6, 5, 7))
    outputs[:3, 3] = -9
    expected = [
        f1_score(truth, drawn, labels=np.setdiff1d(np.r_[truth, drawn], [0]), average="macro")
        for truth, drawn in zip(targets.reshape(6, -1), outputs.argmax(1).flatten(1).numpy(), strict=True)
    ]
    assert task.scores(outputs, torch.tensor(targets)).tolist() == pytest.approx(expected)


def test_the_loss_of_an_empty_mask_and_of_a_marked_one():
    """At even odds, 20 pixels give a soft area of 10. Smoothing is 2 with none marked, and otherwise 1."""
    targets = torch.zeros(2, 4, 5, dtype=torch.uint8)
    targets[1, 0] = 1
    losses = Masks(("background", "lesion"), ("",)).losses(torch.zeros(2, 2, 4, 5), targets)
    dice = [2 / (10 + 2), (5 + 1) / (10 + 5 + 1)]
    assert (1 + np.log(2) - losses).tolist() == pytest.approx(dice, abs=1e-6)


def test_empty_masks_and_the_sizes():
    task = Masks(("background", "lesion"), ("",))
    targets = (np.arange(100) < np.array([0, 0, 1, 2, 10])[:, None]).reshape(5, 10, 10).astype(np.uint8)
    outputs = torch.zeros(5, 2, 10, 10)
    outputs[1, 1, 0, 0] = 1
    assert task.scores(outputs, torch.tensor(targets)).tolist() == [1, 0, 0, 0, 0]
    assert task.groups_of(targets, np.zeros(5, int)).tolist() == [0, 0, 1, 2, 3]
    assert task.blank_examples(np.arange(4), (1, 20, 20))[1].tolist() == [0, 1, 2, 3]


def test_the_summary_is_of_the_masks_that_predict_draws(data, finished):
    folder, masks = data
    drawn = fairfl_flower.predict(finished["folder"], folder / "north/test/images")
    pairs = [(masks[f"north/test/images/{row['id']}"].ravel(), row["mask"].ravel()) for row in drawn]
    dice = [f1_score(*pair) for pair in pairs if pair[0].any()]
    site = finished["sites"]["north"]
    assert (site["dice"], site["with_lesion"]) == (pytest.approx(np.mean(dice)), 6)
    assert 0.5 < site["dice"] < 1
    assert site["empty"]["left_clear"] == np.mean(
        [not mask.any() for truth, mask in pairs if not truth.any()]
    )
    assert list(site["groups"]) == list(SIZES)
    assert sum(level["with_lesion"] for level in site["attributes"]["lesion_size"].values()) == 6
    page = (finished["folder"] / "report.html").read_text()
    assert "images with a lesion" in page
    assert re.search(r"It leaves \d of 4 ", page)
    assert "share of a group" not in page


def test_the_model_card_has_no_column_for_auc(finished):
    card = Path(finished["folder"], "model-card.md").read_text(encoding="utf-8")
    assert "| large lesion |\n" in card


def test_keys_that_are_easily_guessed_wrong_are_put_right(settings):
    with pytest.raises(UserError, match="always grouped by the size"):
        fairfl_flower.check(settings=settings | {"dataset.groups": ["Lesion size"]})
    with pytest.raises(UserError, match="masks in its place"):
        fairfl_flower.check(settings=settings | {"dataset.masks": None, "dataset.task": "masks"})
    with pytest.raises(UserError, match=r"Set dataset\.name too"):
        fairfl_flower.check(settings={"dataset.path": "scans", "dataset.masks": "masks"})


def test_predict_writes_masks_at_the_original_size(finished, command, tmp_path):
    truth = disc((60, 90), 45, 30, 20)
    save(tmp_path / "new" / "wide.jpg", truth * 150 + 40)
    assert command("predict", finished["folder"], "new", "--out", "drawn").status == 0
    drawn = np.asarray(Image.open(tmp_path / "drawn" / "wide.png"))
    assert (drawn.shape, set(np.unique(drawn))) == (truth.shape, {0, 255})
    assert f1_score(truth.ravel(), drawn.ravel() > 0) > 0.6
    assert command("predict", finished["folder"], "new", "--out", "new.csv").status == 0
    assert pd.read_csv(tmp_path / "new.csv")["mask"].tolist() == ["new-masks/wide.png"]
    assert "never overwritten" in command("predict", finished["folder"], "new", "--out", "drawn").err


def test_evaluate_on_one_sites_folder(data, finished, command):
    done = command(
        "evaluate",
        finished["folder"],
        "--set",
        f"dataset.path={data[0] / 'north'}",
        "--set",
        "dataset.site=null",
        "--out",
        "e",
    )
    assert f"{100 * finished['sites']['north']['dice']:.1f}" in done.out, done.err


def test_export_gives_each_pixels_probabilities(quick_run, data, settings):
    onnxruntime = pytest.importorskip("onnxruntime")
    folder, image = quick_run(settings)["folder"], data[0] / "north/test/images/17.png"
    session = onnxruntime.InferenceSession(fairfl_flower.export(folder, raw=True))
    (chances,) = session.run(None, {"images": np.asarray(Image.open(image))[None, :, :, None]})
    assert (chances[0].argmax(axis=0) == fairfl_flower.predict(folder, image)[0]["mask"]).all()


@pytest.mark.parametrize("name", METHODS)
def test_methods_that_use_groups_or_scores_run(quick_run, settings, name):
    summary = quick_run(settings | strategy(name) | {"strategy.name": name} | BRIEF)
    assert not [event for event in summary["events"] if event["kind"] in ("failed", "rejected")]
    assert summary["overall"]["with_lesion"] == 12


def test_a_stopped_run_with_augmentation_resumes_to_the_same_model(quick_run, settings, tmp_path):
    def stop(finished, planned):
        if finished == 2:
            raise KeyboardInterrupt

    changed = settings | {"training.augment": ["flip", "rotate", "colour"]}
    with pytest.raises(KeyboardInterrupt):
        quick_run(changed, out=tmp_path / "stopped", on_round=stop)
    resumed = fairfl_flower.resume(tmp_path / "stopped")
    assert_same_weights(resumed, quick_run(changed))
    with pytest.raises(AssertionError):
        assert_same_weights(resumed, quick_run(settings))


def test_a_changed_mask_stops_a_resume(quick_run, tmp_path):
    def stop(finished, planned):
        if finished:
            raise KeyboardInterrupt

    masks = scans(tmp_path / "scans", count=12)
    with pytest.raises(KeyboardInterrupt):
        quick_run(masks_settings(tmp_path / "scans"), out=tmp_path / "stopped", on_round=stop)
    save(tmp_path / "scans/north/train/masks/1_mask.png", masks["north/train/images/1.png"][::-1].copy())
    with pytest.raises(UserError, match="labels of north have changed"):
        fairfl_flower.resume(tmp_path / "stopped")


@pytest.mark.parametrize("decoder", ["full", "light"])
@pytest.mark.parametrize("name", ["resnet8", "timm/test_efficientnet", "timm/test_vit"])
def test_an_encoder_starts_from_a_classifiers_file_and_can_be_frozen(name, decoder, tmp_path):
    if name.startswith("timm/"):
        pytest.importorskip("timm")
    shape, file = (3, 32, 32), tmp_path / "classifier.safetensors"
    stored = build_model(ModelSettings(name=name), shape, 7, seed=1).state_dict()
    safetensors.torch.save_file({key: each.contiguous() for key, each in stored.items()}, file)
    chosen = ModelSettings(name=name, weights=file, freeze=True, decoder=decoder)
    model = build_model(chosen, shape, 3, 0, starting=True, task="masks")
    assert model(torch.zeros(2, *shape)).shape == (2, 3, 32, 32)
    assert all(each.equal(stored[key]) for key, each in model.encoder.state_dict().items())
    assert {key.partition(".")[0] for key in trainable_names(model)} == {"decoder"}


def test_a_model_that_cannot_draw_is_refused(settings):
    with pytest.raises(UserError, match="lenet5 cannot draw masks"):
        fairfl_flower.check(settings=settings | {"model.name": "lenet5"})
    with pytest.raises(UserError, match="decoder is for masks drawn on resnet8"):
        fairfl_flower.check(settings=settings | {"model": {"name": "unet", "decoder": "light"}})


def test_a_comparison_gives_the_worst_sites_dice(settings, tmp_path):
    del settings["strategy.name"]
    fairfl_flower.compare(
        settings=QUICK | settings | {"training.rounds": 1},
        strategies=["fedavg", "alone"],
        seeds=1,
        out=tmp_path / "both",
    )
    rows = pd.read_csv(tmp_path / "both" / "comparison.csv").query("strategy == 'fedavg'")
    means = rows.groupby("metric")["mean"].min()
    assert means["worst_site_dice"] == means["dice"] <= means["pooled_dice"]
    assert "a group's mean Dice" in (tmp_path / "both" / "report.html").read_text()
