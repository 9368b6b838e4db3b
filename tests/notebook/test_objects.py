"""`run` and `compare` on data and code in memory, against the same in files and modules."""

import copy
import json
import os
import pickle
import re
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Subset, TensorDataset
from torchvision.datasets import ImageFolder

import fairfl_flower as fairfl
from fairfl_flower import UserError
from fairfl_flower.datasets.in_memory import arrays_of
from fairfl_flower.flower import MWR
from tests.support import QUICK, ROOT, assert_same_weights, linear

TABLE = {"dataset.label": "died", "dataset.groups": ["sex"]}
FAST = {key: value for key, value in QUICK.items() if key != "clients.count"}


def stays(rows=240, seed=0):
    rng = np.random.default_rng(seed)
    age, sex = rng.normal(60, 10, rows).round(1), rng.choice(["F", "M"], rows)
    return pd.DataFrame({"age": age, "sex": sex, "died": (age + rng.normal(0, 3, rows) > 62).astype(int)})


def scans(count=120):
    seeded = torch.Generator().manual_seed(0)
    return torch.rand(count, 1, 8, 8, generator=seeded), torch.arange(count) % 2


def load_scans(path):
    return dict(zip(("inputs", "labels"), (each.numpy() for each in scans()), strict=True))


def test_a_dataframe_trains_and_predicts_as_its_csv_file_does(quick_run, tmp_path):
    frame = stays().set_axis(np.arange(240)[::-1])
    frame.to_csv(file := tmp_path / "stays.csv", index=False)
    untouched, held = frame.copy(), quick_run(TABLE, data=frame)
    read = quick_run(TABLE | {"dataset.name": "csv", "dataset.path": file})
    assert_same_weights(held, read)
    pd.testing.assert_frame_equal(frame, untouched)
    expected = [row["p_1"] for row in fairfl.predict(read.folder, file)]
    for run, inputs in [(held, frame), (read, frame), (held, file)]:
        assert run.predict(inputs)["p_1"].tolist() == expected
    assert held.predict(frame).index.equals(frame.index)


def test_each_site_may_have_a_dataframe_and_reading_keys_of_its_own(tmp_path):
    sites = {"St. Mary/2": stays(120), "=007": stays(100, seed=1).rename(columns={"age": "years"})}
    for number, frame in enumerate(sites.values()):
        frame.to_csv(tmp_path / f"{number}.csv", index=False)
    own = {"rename": {"years": "age"}}
    held = fairfl.run(
        data=sites, settings=FAST | TABLE | {"dataset.sites": {"=007": own}}, out=tmp_path / "held"
    )
    files = {"St. Mary/2": "0.csv", "=007": own | {"path": "1.csv"}}
    dataset = {"name": "csv", "path": tmp_path, "sites": files}
    read = fairfl.run(settings={"dataset": dataset} | FAST | TABLE, out=tmp_path / "read")
    assert_same_weights(held, read)
    assert set(held.sites["site"]) == set(held.groups["site"]) == set(sites)
    assert held.predict(sites["=007"], site="=007")["p_1"].equals(
        read.predict(tmp_path / "1.csv", site="=007")["p_1"]
    )


def test_a_dataset_arrays_and_loaders_give_one_model(quick_run):
    expected, dataset = quick_run(data=load_scans, model=linear), TensorDataset(*scans())
    assert expected["dataset"].endswith(":load_scans")
    for data in (dataset, scans(), load_scans(None), lambda path: dataset):
        run = quick_run(data=data, model=partial(linear))
        assert_same_weights(run, expected)
    assert run.predict(dataset).equals(run.predict(scans()[0]))
    with pytest.raises(UserError, match="shape"):
        run.predict(torch.zeros(3, 64))
    with pytest.raises(UserError, match="trained on images"):
        run.predict(stays())


def test_an_index_that_is_also_a_column_is_read_once():
    frame = stays().assign(patient=range(240))
    settings = TABLE | {"dataset.patient": "patient"}
    kept, moved = (frame.set_index("patient", drop=drop) for drop in (False, True))
    assert fairfl.check(data=kept, settings=settings) == fairfl.check(data=moved, settings=settings)


def test_an_array_to_predict_needs_the_columns_that_were_learned(quick_run):
    run = quick_run(data=(np.random.default_rng(0).normal(size=(120, 3)), scans()[1]))
    assert len(run.predict(np.zeros((2, 3)))) == 2
    for columns, words in [(2, "no column 'feature 2'"), (4, "feature 3. Remove it")]:
        with pytest.raises(UserError, match=words):
            run.predict(np.zeros((2, columns)))


def test_a_torchvision_set_keeps_its_class_names_and_its_pixels(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
    for name in ("cat", "dog"):
        (tmp_path / name).mkdir()
        Image.fromarray(pixels).save(tmp_path / name / "a.png")
    found = arrays_of(Subset(ImageFolder(tmp_path), [1, 0]), "data")
    assert found["labels"] == ["dog", "cat"]
    np.testing.assert_array_equal(found["inputs"][0], pixels.transpose(2, 0, 1))
    assert arrays_of(ImageFolder(tmp_path, target_transform=lambda y: 1 - y), "data")["labels"] == [1, 0]


def test_a_datasets_items_may_carry_attributes():
    items = [
        (image, label, {"sex": "FM"[k % 3 > 0]})
        for k, (image, label) in enumerate(zip(*scans(), strict=True))
    ]
    counts = fairfl.check(data=Subset(items, range(120)), model=linear, settings={"dataset.groups": "sex"})
    assert list(counts["counts"]["train"]["site-0"]) == ["0/F", "0/M", "1/F", "1/M"]


def test_the_result_is_the_released_dict_with_tables_and_the_model(quick_run):
    run = quick_run(TABLE, data=stays(), model=lambda shape, classes: nn.Linear(shape[0], classes))
    summary = json.loads((run.folder / "summary.json").read_text()) | {"folder": run.folder}
    assert run == summary == pickle.loads(pickle.dumps(run)) == copy.deepcopy(run)
    site = summary["sites"]["site-1"]
    assert run.sites.set_index("site").loc["site-1", "wtpr"] == site["wtpr"]
    cells = run.groups.set_index(["site", "group"])
    assert cells.loc["site-1", "tpr"].to_dict() == {
        name: each["tpr"] for name, each in site["groups"].items()
    }
    assert cells["n"].dtype == run.history["round"].dtype == np.int64
    assert run.history.groupby("round").size().to_dict() == {0: 3, 1: 3, 2: 3, 3: 3}
    assert set(run.traces["quantity"]) == {"group weight"}
    assert run.classes == ["0", "1"]
    assert type(run.model) is nn.Linear
    # A later lambda does not stand in for this one.
    quick_run(TABLE, data=stays(), model=lambda shape, classes: linear(shape, classes))
    assert torch.equal(run.model_for("site-0").weight, run.model.weight)
    with pytest.raises(UserError, match="given as a Python object"):
        fairfl.predict(run.folder, stays())


def test_names_stay_text_in_the_notebooks_page(quick_run):
    run = quick_run(TABLE | {"dataset.site": "ward"}, data=stays().assign(ward=["<b>a", "007"] * 120))
    assert set(run.groups["site"]) == {"<b>a", "007"}
    assert "&lt;b&gt;a" in run._repr_html_()
    assert "<b>a" not in run._repr_html_()


def test_a_stopped_run_resumes_on_the_same_objects_only(quick_run, tmp_path):
    def stop(finished, planned):
        if finished == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        quick_run(TABLE, data=stays(), out=tmp_path / "run", on_round=stop)
    for data, words in [(None, "give it again"), (stays(seed=1), "have changed"), (scans(), "began with")]:
        with pytest.raises(UserError, match=words):
            fairfl.resume(tmp_path / "run", data=data)
    assert_same_weights(fairfl.resume(tmp_path / "run", data=stays()), quick_run(TABLE, data=stays()))


@pytest.mark.parametrize("platform", ["linux", "darwin"], ids=["forked", "where nothing forks"])
def test_a_local_class_runs_and_is_compared(quick_run, tmp_path, monkeypatch, platform, caplog):
    class Plain(fairfl.Method):
        pass

    for module in ("comparison.processes", "runtime.local_engine"):
        monkeypatch.setattr(
            f"fairfl_flower.{module}.sys", type("sys", (), {"platform": platform, "exit": sys.exit})
        )
    given, settings = {"data": stays(), "model": partial(linear)}, TABLE | {"runtime.workers": 2}
    run = quick_run(settings, strategy=Plain, **given)
    compare = partial(
        fairfl.compare,
        strategies=["fedavg", Plain],
        seeds=2,
        settings=QUICK | settings,
        out=tmp_path / "both",
    )
    result = compare(**given)
    assert result.keys() == {"folder", "rows", "failed"}
    assert not result["failed"]
    assert_same_weights(result.runs["fedavg/seed-0"], run)
    assert torch.equal(result.runs["in-memory_Plain/seed-0"].model[1].weight, run.model[1].weight)
    means = result.table.query("site.isna() and metric == 'accuracy'").set_index("strategy")["mean"]
    assert result.sites.groupby("strategy")["accuracy"].mean().to_dict() == pytest.approx(means.to_dict())
    assert len(result.groups) == 4 * len(run.groups)
    assert "worst_site_wtpr" in result._repr_html_()
    assert "are kept" not in caplog.text
    assert compare(**given)["rows"] == result["rows"]
    assert "are kept" in caplog.text


def test_forks_keep_to_one_thread_whatever_the_notebook_has_run(tmp_path):
    """With more, a fork would wait for ever on the OpenMP threads that only its parent has."""
    parent, before = os.getpid(), torch.get_num_threads()

    def build(shape, classes):
        assert os.getpid() == parent or torch.get_num_threads() == 1
        return linear(shape, classes)

    torch.set_num_threads(2)
    try:
        result = fairfl.compare(model=build, strategies="fedavg", seeds=1, settings=QUICK, out=tmp_path / "a")
    finally:
        torch.set_num_threads(before)
    assert not result["failed"]


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"model": nn.Linear(2, 2)}, "function that builds it"),
        ({"model": 3}, "not a int"),
        ({"strategy": dict}, "not a subclass"),
        ({"strategy": MWR}, "a Flower app of your own"),
        ({"strategy": object()}, "not an instance"),
        ({"data": "stays.csv"}, "dataset.path"),
        ({"data": np.zeros((9, 2))}, r"\(inputs, labels\)"),
        ({"data": (stays(), stays()["died"])}, "dataset.label"),
        ({"data": {"north": [1]}}, r"data\['north'\] is a list"),
        ({"data": {}}, "inputs"),
        ({"data": stays()}, "dataset.label is not set"),
        ({"data": stays()[:0]}, "no rows"),
        ({"data": DataLoader(TensorDataset(*scans()))}, r"\.dataset"),
        ({"data": TensorDataset(*scans(0))}, "length"),
        ({"data": TensorDataset(scans()[0])}, "labels"),
        ({"data": TensorDataset(*scans(), scans()[1])}, "item 0 should be"),
        ({"data": TensorDataset(scans()[0], torch.eye(120))}, "one for each input"),
        ({"data": Subset([(torch.ones(2), 0), (torch.ones(3), 1)], [0, 1])}, r"item 1 .* shape \(3,\)"),
        ({"data": stays(), "settings": {"dataset.name": "csv"}}, "remove dataset.name"),
        ({"data": stays(), "settings": {"dataset.path": "a.csv"}}, "dataset.path does not apply"),
        ({"data": stays(), "settings": TABLE, "engine": "ray"}, "local engine"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(tmp_path, given, words):
    with pytest.raises(UserError, match=words):
        fairfl.run(**given, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_data_in_place_of_a_file_is_named():
    with pytest.raises(UserError, match="data="):
        fairfl.run(stays())


@pytest.mark.slow
def test_the_manuals_examples_run_as_a_notebook_would_run_them(tmp_path):
    cells = re.findall(r"```python\n(.*?)```", (ROOT / "docs/how-to/python.md").read_text(), re.DOTALL)
    # Under -c, as in a notebook, __main__ has no file.
    script = "\n".join(
        [f"import sys, torch; sys.path.insert(0, {str(ROOT)!r}); torch.set_num_threads(1)", *cells]
    )
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr
    summaries = [json.loads(file.read_text()) for file in tmp_path.rglob("summary.json")]
    assert [each["status"] for each in summaries] == ["completed"] * 8
