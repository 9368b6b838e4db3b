"""`export --raw` in onnxruntime, against `predict` on the same files."""

import json

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from PIL import Image

import fairfl_flower as fairfl
from fairfl_flower.datasets.images.decoding import fit
from fairfl_flower.datasets.readers.heart_disease import PUBLISHED
from fairfl_flower.datasets.schema import Schema
from fairfl_flower.inference.onnx.graph import OPSET, Steps
from fairfl_flower.inference.onnx.pictures import read_pictures
from tests.support import DATA, ROOT, require


def assert_agree(file, fed, rows):
    onnx.checker.check_model(file)
    session = onnxruntime.InferenceSession(file)
    classes = json.loads(session.get_modelmeta().custom_metadata_map["fairfl.classes"])
    probabilities, prediction = session.run(["probabilities", "prediction"], fed)
    expected = [[row[f"p_{name}"] for name in classes] for row in rows]
    np.testing.assert_allclose(probabilities, expected, atol=1e-5)
    assert prediction.tolist() == [row["prediction"] for row in rows]
    assert len(set(prediction)) > 1


def columns_for(file, table, **options):
    frame = pd.read_csv(table, dtype=str, keep_default_na=False, **options)
    return {
        each.name: frame[each.name].to_numpy(object)
        if each.type == "tensor(string)"
        else frame[each.name].replace(["", "?"], "nan").to_numpy(float)
        for each in onnxruntime.InferenceSession(file).get_inputs()
    }


@pytest.fixture
def hospitals(tmp_path):
    rng, count = np.random.default_rng(0), 300
    frame = pd.DataFrame(
        {
            "inputs": rng.normal(100, 20, count).round(),
            "ward": rng.choice(["Süd (A+B)", "day care", "Straße", ""], count),
            "grade": rng.integers(1, 4, count),
            "smokes": rng.integers(0, 2, count),
        }
    )
    risk = frame.inputs + 25 * (frame.ward == "day care") + 10 * frame.grade + 20 * frame.smokes
    frame["outcome"] = pd.cut(risk, [0, 125, 150, 999], labels=["well", "ill", "very ill"])
    frame[:150].to_csv(tmp_path / "north.csv", index=False)
    south = frame[150:].assign(inputs=frame.inputs / 18, smokes=frame.smokes.map({0: "no", 1: "yes"}))
    south.loc[::7, "inputs"] = -1
    south["grade"] = south.grade.map({1: 2, 2: 1, 3: 3})
    south.rename(columns={"inputs": "glc"}).to_csv(tmp_path / "south.csv", index=False)
    corrections = {
        "rename": {"glc": "inputs"},
        "missing": [-1],
        "recode": {"smokes": {"yes": 1, "no": 0}, "grade": {"1": 2, "2": 1}},
        "multiply": {"inputs": 18},
    }
    sites = {"north": "north.csv", "south": {"path": "south.csv", **corrections}}
    return {"name": "csv", "path": tmp_path, "label": "outcome", "categorical": ["grade"], "sites": sites}


TREES = {"model.name": "xgboost", "strategy.name": "xgboost-bagging"}
DECIDING = {"decision": {"positive": "ill", "sensitivity": 0.9, "calibrate": True}}


@pytest.mark.parametrize("model", [{"model.name": "mlp"}, TREES | DECIDING])
def test_a_sites_own_columns_give_what_predict_does(quick_run, command, hospitals, tmp_path, model):
    folder = quick_run({"dataset": hospitals, "training.lr": 0.3} | model)["folder"]
    with (tmp_path / "south.csv").open("a", encoding="utf-8") as file:
        file.write(
            "5.5, DAY\u00a0 Care ,1.0,YES,ill\n,SU\u0308D (a+b),-1,,ill\n-1.0,STRASSE,2,1,ill\n"
            "7,Süd (AAB),9,-1,ill\n4,N/A,3,No ,ill\n"
        )
    assert command("export", folder, "--raw", "--site", "south").status == 0
    file = folder / "model-raw.onnx"
    fed = columns_for(file, tmp_path / "south.csv")
    assert list(fed) == ["glc", "ward", "grade", "smokes"]
    assert_agree(file, fed, fairfl.predict(folder, tmp_path / "south.csv", site="south"))
    assert str(ROOT).encode() not in file.read_bytes()

    fed["smokes"][0] = "1,5"
    with pytest.raises(Exception, match="Cast"):
        onnxruntime.InferenceSession(file).run(None, fed)


def test_a_named_sets_marks_and_codes_are_carried(quick_run):
    data = require(DATA / "heart_disease")
    folder = quick_run({"dataset.path": data}, ROOT / "datasets" / "heart-disease.yaml")["folder"]
    # Every cholesterol is 0 there, which means missing.
    table = data / "processed.switzerland.data"
    file = fairfl.export(folder, raw=True)
    assert_agree(file, columns_for(file, table, names=PUBLISHED.header), fairfl.predict(folder, table))


def test_pictures_of_another_size_and_colour_give_what_predict_does(quick_run, tmp_path):
    folder = quick_run({"training.lr": 0.1})["folder"]
    pictures = np.random.default_rng(0).integers(0, 256, (12, 4, 3, 3), np.uint8).repeat(6, 1).repeat(5, 2)
    (tmp_path / "new").mkdir()
    for number, picture in enumerate(pictures):
        Image.fromarray(picture).save(tmp_path / "new" / f"{number:02}.png")
    session = onnxruntime.InferenceSession(fairfl.export(folder, raw=True))
    probabilities, prediction = session.run(None, {"images": pictures})
    rows = fairfl.predict(folder, tmp_path / "new")
    np.testing.assert_allclose(probabilities, [[row[f"p_{k}"] for k in range(10)] for row in rows], atol=5e-3)
    assert prediction.tolist() == [row["prediction"] for row in rows]


@pytest.mark.parametrize("channels", [1, 3])
def test_resizing_is_within_a_shade_of_pillows(channels):
    shape, steps = (channels, 16, 12), Steps("read")
    schema = Schema(classes=(), groups=(), shape=shape, mean=(), std=())
    result = onnx.helper.make_tensor_value_info(read_pictures(steps, schema), onnx.TensorProto.FLOAT, None)
    graph = onnx.helper.make_graph(steps.nodes, "read", steps.inputs, [result], steps.constants)
    model = onnx.helper.make_model(graph, ir_version=10, opset_imports=[onnx.helper.make_opsetid("", OPSET)])
    session, rng = onnxruntime.InferenceSession(model.SerializeToString()), np.random.default_rng(0)
    for size in [(16, 12), (1, 1), (5, 40), (16, 13), (31, 12), (32, 24), (301, 200)]:
        for depth in (1, 2, 3, 4):
            picture = rng.integers(0, 256, (*size, depth), np.uint8)
            (found,) = session.run(None, {"images": picture[None]})[0]
            gaps = np.abs(np.rint(255 * found) - fit(picture[..., 0] if depth == 1 else picture, shape))
            assert gaps.max() <= (size != (16, 12))
            assert gaps.mean() < 0.05
