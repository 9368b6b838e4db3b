"""A user's table, from `check` to a trained model."""

import numpy as np
import pytest

import fairfl_flower
from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.datasets.readers.table import read_new
from fairfl_flower.errors import UserError
from tests.tables.made import clinic, federation, saved


def test_separate_files_train_one_model(tmp_path):
    saved(clinic(300), tmp_path / "north.csv")
    clinic(300, seed=1).to_excel(tmp_path / "south.xlsx", index=False)
    (tmp_path / "own.yaml").write_text(
        "dataset: {name: csv, path: ., label: outcome, groups: [sex, {age: [50]}],\n"
        "  sites: {St. Mary/North: north.csv, south: south.xlsx}}\n"
        "model: {name: mlp}\ntraining: {rounds: 6, batch_size: 16}\nruntime: {workers: 1}\n"
    )
    summary = fairfl_flower.run(tmp_path / "own.yaml", out=tmp_path / "run")
    assert list(summary["sites"]) == ["St. Mary/North", "south"]
    assert summary["overall"]["balanced_accuracy"] > 0.9
    assert "ill/F/age<50" in summary["overall"]["groups"]
    assert any("no patient column" in note for note in summary["notes"])


def test_columns_with_a_role_are_no_features(tmp_path):
    frame = clinic().assign(who=np.arange(200) // 2, part=["train"] * 160 + ["test"] * 40)
    options = {"patient": "who", "site": "ward", "split": "part", "drop": "AGE", "groups": "sex"}
    _, schema = federation(saved(frame, tmp_path / "t.csv"), **options)
    assert [feature.name for feature in schema.features] == ["weight", "sex"]


def test_check_reports_every_problem_at_once(command, tmp_path):
    frame = clinic().astype(object)
    frame.loc[3, "outcome"] = None
    frame.loc[5, "weight"] = "high"
    frame = frame.assign(
        seen="3 Jan 2024",
        serial=range(200),
        name=[f"x{k * 7919}" for k in range(200)],
        zip=["01234", "20000"] * 100,
        dose=[np.inf] + [1.5] * 199,
    )
    saved(frame, tmp_path / "t.csv")
    dataset = "dataset={name: csv, path: t.csv, label: outcome, groups: [sx], drop: [wrd], image_size: 8}"
    result = command("check", "--set", dataset, "--set", "model.name=mlp")
    assert result.status == 2
    for cause in (
        "dataset.image_size does not apply to csv",
        "'outcome' has no label in row 5",
        "Did you mean 'sex'",
        "Did you mean 'ward'",
        "'weight' is mostly numbers, but has 'high' in row 7",
        "'seen' holds dates",
        "'serial' looks like an id",
        "'name' looks like an id",
        "'zip' holds ids or codes, such as 01234",
        "'dose' should hold numbers, but has 'inf' in row 2",
    ):
        assert cause in " ".join(result.err.split())


@pytest.mark.parametrize("date", ["2024-01-31", "31/01/24", "31.1.2024", "Jan 31, 2024", "2024-01-31 08:00"])
def test_dates_are_named(tmp_path, date):
    with pytest.raises(UserError, match="'seen' holds dates"):
        federation(saved(clinic().assign(seen=date), tmp_path / "t.csv"))


@pytest.mark.parametrize(
    ("columns", "dataset", "cause"),
    [
        ({}, {"label": None}, "dataset.label is not set.*outcome"),
        ({}, {"label": "weight"}, "not a measurement"),
        ({"outcome": "well"}, {}, "2 to 1,000 classes, but the data has 1"),
        ({"code": np.arange(1200) % 501}, {"categorical": ["code"]}, "501 categories, and the limit is 500"),
        ({"cost": ["12%", "9%"] * 600}, {}, "mostly numbers, but has '12%'"),
        ({}, {"drop": ["age", "weight", "sex", "ward"]}, "no column left"),
        ({}, {"rare_classes": {"il": 0.5}}, "Did you mean 'ill'"),
    ],
)
def test_a_mistake_is_named(tmp_path, columns, dataset, cause):
    with pytest.raises(UserError, match=cause):
        federation(saved(clinic(1200).assign(**columns), tmp_path / "t.csv"), **dataset)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"dataset.groups": [{"age": [65, 40]}]}, "rising bin edges"),
        ({"dataset.groups": ["sex"]}, "names a column, but this data has none"),
        ({"dataset.label": "digit"}, "dataset.label does not apply to toy-digits"),
        ({"dataset.sites": {"north": "north.csv"}}, "sites needs path"),
    ],
)
def test_a_key_that_cannot_apply_is_refused(settings, cause):
    with pytest.raises(UserError, match=cause):
        fairfl_flower.check(settings=settings)


def test_a_column_that_restates_the_label_is_noted(tmp_path):
    frame = clinic()
    sites, _ = federation(saved(frame.assign(treated=frame["outcome"] == "ill"), tmp_path / "t.csv"))
    assert [note.split()[0] for note in sites["site-0"].notes if "label away" in note] == ["'treated'"]


def test_new_rows_need_no_label_and_keep_their_ids(tmp_path):
    _, schema = federation(saved(clinic(), tmp_path / "t.csv"))
    new, settings = tmp_path / "new.csv", DatasetSettings(name="csv", label="outcome")
    new.write_text("ID;ward;sex;weight;age\n007;annex;F;70,5;\n")
    ids, frame = read_new(settings, schema, new)
    assert (ids, frame["weight"].tolist()) == (["007"], [70.5])
    new.write_text("ward,sex,weight\neast,F,heavy\n")
    with pytest.raises(UserError, match=r"new.csv: There is no column 'age'.*\n.*'heavy' in row 2"):
        read_new(settings, schema, new)
