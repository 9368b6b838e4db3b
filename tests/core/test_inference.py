import json
import shutil

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from PIL import Image

import fairfl_flower
from fairfl_flower.datasets.inputs import model_inputs, unscaled
from fairfl_flower.datasets.simulated import simulated_sites
from fairfl_flower.inference.trained import TrainedModel
from fairfl_flower.spreadsheet import read_csv
from tests.support import ROOT, write_idx_folder


def held_out(summary):
    """The first site's test examples, raw, and their classes."""
    data = simulated_sites(TrainedModel.load(summary["folder"]).experiment)["site-0"]
    source, rows = data.source, data.rows["test"]
    return source.inputs.take(rows, axis=0), [source.classes[label] for label in source.labels[rows]]


def accuracy(rows, labels):
    return np.mean([row["prediction"] == label for row, label in zip(rows, labels, strict=True)])


@pytest.fixture
def table(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"dose": rng.normal(500, 80, 400).round(1), "ward": rng.choice(["east", "west"], 400)}
    )
    frame["outcome"] = np.where(frame.dose + 60 * (frame.ward == "east") > 530, "=ill", "well")
    frame.loc[::9, "dose"] = np.nan
    frame.to_csv(tmp_path / "rows.csv", index=False)
    return {"dataset": {"name": "csv", "path": tmp_path / "rows.csv", "label": "outcome"}, "training.lr": 0.1}


def test_predicting_the_test_images_reproduces_the_runs_accuracy(quick_run, command, tmp_path):
    summary = quick_run({"training.lr": 0.1})
    images, labels = held_out(summary)
    (tmp_path / "new").mkdir()
    for number, image in enumerate(images):
        Image.fromarray(image[0]).save(tmp_path / "new" / f"{number:04}.png")
    assert command("predict", summary["folder"], "new", "--out", "p.csv").status == 0
    rows = read_csv(tmp_path / "p.csv")
    assert list(rows[0]) == ["id", "prediction", *(f"p_{digit}" for digit in range(10)), "model", "flags"]
    assert rows[1]["id"] == "0001.png"
    assert sum(float(rows[0][f"p_{digit}"]) for digit in range(10)) == pytest.approx(1)
    assert accuracy(rows, labels) == summary["sites"]["site-0"]["accuracy"] > 0.5


@pytest.mark.parametrize(
    "model", [{"model.name": "mlp"}, {"model.name": "xgboost", "strategy.name": "xgboost-cyclic"}]
)
def test_predicting_the_test_rows_reproduces_it_without_the_training_data(quick_run, table, tmp_path, model):
    summary = quick_run(table | model)
    frame, labels = held_out(summary)
    frame[["ward", "dose"]].rename(columns=str.upper).to_csv(
        tmp_path / "new.csv", index=False, sep=";", decimal=","
    )
    (tmp_path / "rows.csv").unlink()
    rows = fairfl_flower.predict(summary["folder"], tmp_path / "new.csv", out=tmp_path / "p.csv")
    assert accuracy(rows, labels) == summary["sites"]["site-0"]["accuracy"] > 0.7
    assert ",'=ill," in (tmp_path / "p.csv").read_text()


def test_a_site_with_its_own_model_predicts_with_it(quick_run, table, tmp_path):
    summary = quick_run(table | {"model.name": "mlp", "strategy.name": "reputation"})
    frame, labels = held_out(summary)
    frame.to_csv(tmp_path / "new.csv", index=False)
    own, shared = (
        fairfl_flower.predict(summary["folder"], tmp_path / "new.csv", site=site) for site in ("site-0", None)
    )
    assert own != shared
    assert accuracy(own, labels) == summary["sites"]["site-0"]["accuracy"]


def test_mistakes_are_named_and_nothing_is_overwritten(quick_run, table, command, tmp_path):
    folder = quick_run(table | {"model.name": "mlp"})["folder"]
    (tmp_path / "half.csv").write_text("ward,bed\neast,1\n")
    shutil.copytree(folder, tmp_path / "torn")
    (tmp_path / "torn" / "model.safetensors").write_bytes(b"")
    for arguments, message in [
        ((folder, "rows.csv", "--out", "rows.csv"), "already exists"),
        ((folder, "absent.csv", "--out", "p.csv"), "no file or folder absent.csv"),
        ((folder, "half.csv", "--out", "p.csv"), "dose"),
        ((folder, "rows.csv", "--out", "p.csv", "--site", "site-7"), "no site 'site-7'"),
        ((".", "rows.csv", "--out", "p.csv"), "summary.json"),
        (("torn", "rows.csv", "--out", "p.csv"), "model.safetensors is missing, damaged"),
    ]:
        done = command("predict", *arguments)
        assert (done.status, message in done.err) == (2, True), done.err
    assert not (tmp_path / "p.csv").exists()


def signals(path):
    rng = np.random.default_rng(0)
    return {"inputs": rng.normal(3, 2, (80, 2, 64)).astype(np.float32), "labels": np.arange(80) % 2}


@pytest.mark.parametrize("model", ["mlp", "lenet5", "resnet8", "unet", "resnet18-1d"])
def test_onnx_agrees_with_pytorch(quick_run, command, table, tmp_path, model):
    images = {"dataset": {"name": "mnist", "path": write_idx_folder(tmp_path / "idx")}}
    data = {"mlp": table, "resnet18-1d": {"dataset.name": f"{__name__}:signals"}}.get(model, images)
    summary = quick_run(data | {"model.name": model, "training.rounds": 1, "clients.count": 1})
    assert command("export", summary["folder"], "--format", "onnx").status == 0

    trained, raw = TrainedModel.load(summary["folder"]), held_out(summary)[0][:7]
    session = onnxruntime.InferenceSession(summary["folder"] / "model.onnx")
    with torch.no_grad():
        expected = trained.model(model_inputs(trained.schema, raw)).softmax(1)
    for count in (1, 7):
        (found,) = session.run(None, {"inputs": unscaled(trained.schema, raw[:count]).numpy()})
        np.testing.assert_allclose(found, expected[:count], atol=1e-5)
    schema = json.loads(session.get_modelmeta().custom_metadata_map["fairfl.schema"])
    assert tuple(schema["classes"]) == trained.schema.classes
    assert str(ROOT).encode() not in (summary["folder"] / "model.onnx").read_bytes()
