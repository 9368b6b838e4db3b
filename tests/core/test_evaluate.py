"""`fairfl evaluate`: a finished model on other data."""

import json

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits

import fairfl_flower
from fairfl_flower import UserError
from tests.support import QUICK, ROOT, assert_same_weights, weights_of
from tests.tables.made import clinic, saved

RECIPE = QUICK | {"model.name": "linear", "training.lr": 0.3, "training.rounds": 2, "clients.count": None}
ROLES = {"name": "csv", "label": "outcome", "groups": ["sex"]}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """On two hospitals' files, each with its own offsets."""
    folder = tmp_path_factory.mktemp("trained")
    sites = {
        name: saved(clinic(120, k), folder / f"{name}.csv").name for k, name in enumerate(["north", "south"])
    }
    settings = {"dataset": ROLES | {"path": folder, "sites": sites}, "training.site_offsets": True}
    return fairfl_flower.run(
        settings=RECIPE | settings | {"dataset.validation_share": 0.3}, out=folder / "run"
    )


@pytest.fixture
def evaluate(trained, tmp_path):
    def evaluate(table, run=trained, site=None, **settings):
        path = saved(table, tmp_path / "east.csv")
        out = tmp_path / f"out-{len(list(tmp_path.iterdir()))}"
        return fairfl_flower.evaluate(
            run["folder"], settings={"dataset.path": path} | settings, out=out, site=site
        )

    return evaluate


def cells(results):
    return {group: (cell["n"], cell["correct"]) for group, cell in results["groups"].items() if cell["n"]}


def cells_by_predict(run, table, path, by="sex", site=None):
    predicted = [row["prediction"] for row in fairfl_flower.predict(run["folder"], path, site=site)]
    right = (table.outcome == predicted).groupby(table.outcome + "/" + table[by])
    return {group: (len(each), each.sum()) for group, each in right}


def test_every_new_row_is_tested_as_predict_classifies_it(command, trained, tmp_path):
    table = clinic(150, seed=7).assign(record=[f"r{k}" for k in range(150)])
    # Scaling them by their own mean would undo this.
    table["weight"] += 6
    path = saved(table[table.columns[::-1]], tmp_path / "east.csv")
    done = command("evaluate", trained["folder"], "--set", "dataset.path=east.csv", "--out", "east")
    assert done.status == 0, done.err
    summary = json.loads((tmp_path / "east" / "summary.json").read_text()) | {"folder": tmp_path / "east"}
    assert (
        cells(summary["sites"]["east"]) == cells(summary["overall"]) == cells_by_predict(trained, table, path)
    )
    assert (summary["rounds_completed"], summary["warnings"]) == (0, [])
    assert_same_weights(summary, trained)
    assert "outcome = ill, sex = F" in (tmp_path / "east" / "report.html").read_text()


def test_the_new_data_has_its_own_groups_and_may_lack_a_class(evaluate, trained, tmp_path):
    table = clinic(60, seed=7).query("outcome == 'well'").reset_index(drop=True)
    summary = evaluate(table, **{"dataset.groups": ["ward"]})
    assert cells(summary["overall"]) == cells_by_predict(trained, table, tmp_path / "east.csv", by="ward")
    assert summary["overall"]["groups"]["ill/east"]["tpr"] is None


def test_a_sites_offsets_apply_when_it_is_named(evaluate, trained, tmp_path):
    site = max(trained["sites"], key=lambda name: np.ptp(trained["sites"][name]["logit_offsets"]))
    table = clinic(400, seed=7)
    found = cells(evaluate(table, site=site)["overall"])
    assert found == cells_by_predict(trained, table, tmp_path / "east.csv", site=site)
    assert found != cells_by_predict(trained, table, tmp_path / "east.csv")


def test_with_no_other_data_it_repeats_the_runs_test(trained, tmp_path):
    summary = fairfl_flower.evaluate(trained["folder"], out=tmp_path / "again")
    for site, results in trained["sites"].items():
        assert summary["sites"][site]["groups"] == results["groups"]
    with pytest.raises(UserError, match="its test split cannot be drawn again"):
        fairfl_flower.evaluate(trained["folder"], settings={"seed": 1}, out=tmp_path / "redrawn")
    assert not (tmp_path / "redrawn").exists()


def test_of_a_file_that_the_model_trained_on_only_the_rest_is_tested(trained, tmp_path):
    sites = {"old": "north.csv", "new": str(saved(clinic(50, 9), tmp_path / "new.csv"))}
    summary = fairfl_flower.evaluate(
        trained["folder"], settings={"dataset.sites": sites}, out=tmp_path / "out"
    )
    assert list(summary["sites"]) == ["old", "new"]
    assert summary["sites"]["old"]["n"] == trained["sites"]["north"]["n"]
    assert (summary["sites"]["new"]["n"], summary["warnings"]) == (50, [])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table.drop(columns="weight"), "no column 'weight'"),
        (lambda table: table.drop(columns="outcome"), "dataset.label"),
        (lambda table: table.replace({"ill": "sick"}), "knows the classes ill, well, but this data has sick"),
        (lambda table: table.assign(ward=table.ward.map({"east": 0, "west": 1})), "'ward' held text"),
    ],
)
def test_data_that_the_model_cannot_take_is_refused(evaluate, tmp_path, change, message):
    with pytest.raises(UserError, match=message):
        evaluate(change(clinic(60, seed=7)))
    assert not list(tmp_path.glob("out-*"))


def test_an_unknown_category_gets_a_warning(evaluate):
    summary = evaluate(clinic(60, seed=7).replace({"west": "annex"}))
    assert "east: 'ward' has annex, but the model knows only east, west." in summary["warnings"]


def test_a_sparse_column_brings_no_note_about_training(evaluate):
    table = clinic(60, seed=7)
    summary = evaluate(table.assign(weight=table.weight.where(table.index < 2)))
    assert not [note for note in summary["notes"] if "training rows" in note]


def test_a_column_in_another_unit_gets_a_warning(evaluate):
    table = clinic(100, seed=7)
    (warning,) = [
        each
        for each in evaluate(table.assign(weight=table.weight * 1000))["warnings"]
        if "unit" in each or " in g" in each
    ]
    assert "at east" in warning
    assert "north in training" in warning


def test_a_table_in_memory_is_read_as_the_runs_files_were(evaluate, trained, tmp_path):
    table = clinic(60, seed=7)
    summary = fairfl_flower.evaluate(trained["folder"], data=table, out=tmp_path / "memory")
    assert summary["overall"] == evaluate(table)["overall"]


def test_without_a_global_model_each_site_is_tested_on_its_own(evaluate, trained, tmp_path):
    run = fairfl_flower.run(
        trained["folder"] / "config.yaml", settings={"strategy.name": "alone"}, out=tmp_path / "alone"
    )
    again = fairfl_flower.evaluate(run["folder"], out=tmp_path / "again")
    assert again["overall"] == run["overall"]
    with pytest.raises(UserError, match="no global model to test at east"):
        evaluate(clinic(60, seed=7), run)
    found = cells(evaluate(table := clinic(200, seed=7), run, site="south")["overall"])
    assert found == cells_by_predict(run, table, tmp_path / "east.csv", site="south")


def test_under_epsilon_the_counts_are_noised_and_charged(evaluate):
    table = clinic(1500, seed=7)
    exact, private = evaluate(table), evaluate(table, **{"privacy.epsilon": 2})
    assert 0 < private["privacy"]["east"]["epsilon"] <= 2
    assert (noise := private["overall"]["count_noise"]) > 1
    for group, counts in cells(exact["overall"]).items():
        assert cells(private["overall"])[group] == pytest.approx(counts, abs=10 * noise)


def test_new_images_are_read_as_the_runs_were(tmp_path):
    def folder(name, side, mode, first):
        for label, level in (("dark", 60), ("light", 190)):
            (tmp_path / name / label).mkdir(parents=True)
            for k in range(first, first + 10):
                Image.new("L", (side, side), level + k).convert(mode).save(
                    tmp_path / name / label / f"{k}.png"
                )
        return tmp_path / name

    dataset = {"name": "image-folder", "path": folder("old", 8, "L", 0)}
    settings = RECIPE | {"dataset": dataset, "clients.count": 1, "training.lr": 0.05}
    run = fairfl_flower.run(settings=settings, out=tmp_path / "run")
    new = {"dataset.path": folder("scanner", 20, "RGB", 10)}
    summary = fairfl_flower.evaluate(run["folder"], settings=new, out=tmp_path / "out")
    assert cells(summary["sites"]["scanner"]) == {"dark": (10, 10), "light": (10, 10)}


def test_a_released_run_is_tested_through_each_sensor(tmp_path):
    folder, digits = ROOT / "tests" / "fixtures" / "run-v1" / "finished", load_digits()
    with pytest.raises(UserError, match="no checkpoint left"):
        fairfl_flower.evaluate(folder, out=tmp_path / "out")
    devices = {"site-0": None, "site-1": {"noise_std": 0.9}}
    settings = {"dataset.test_share": 1, "clients.devices": devices}
    found = fairfl_flower.evaluate(folder, settings=settings, out=tmp_path / "out")["sites"]
    schema, weights = json.loads((folder / "schema.json").read_text()), weights_of({"folder": folder})
    logits = (digits.data / 16 - schema["mean"]) / schema["std"] @ weights["1.weight"].T + weights["1.bias"]
    assert found["site-0"]["accuracy"] == pytest.approx(np.mean(logits.argmax(1) == digits.target), abs=0.005)
    assert found["site-1"]["accuracy"] < found["site-0"]["accuracy"] - 0.1
