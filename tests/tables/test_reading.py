"""A second hospital's export, and the keys that say how to read it."""

import bz2
import gzip
import lzma

import numpy as np
import pandas as pd
import pytest
import yaml

import fairfl_flower
from fairfl_flower.datasets.tables import delimited
from fairfl_flower.errors import UserError
from fairfl_flower.runtime.experiments import load_experiment
from tests.support import DATA, require
from tests.tables.made import clinic, federation, federation_of, inputs_of, saved

SOUTH = clinic(seed=1)
GAPS = SOUTH.assign(weight=SOUTH["weight"].mask(SOUTH.index % 4 == 0))


@pytest.fixture
def south(tmp_path):
    """Joins a second site to a clean one. Its file is a frame, bytes, or already there."""
    saved(clinic(), tmp_path / "north.csv")

    def join(content, own=(), path="south.csv", **dataset):
        if isinstance(content, bytes):
            (tmp_path / path).write_bytes(content)
        elif content is not None:
            saved(content, tmp_path / path)
        sites = {"north": "north.csv", "south": {"path": path, **dict(own)}}
        return federation(tmp_path, sites=sites, **{"groups": ["sex"]} | dataset)

    return join


def assert_same(found, expected, site="south"):
    (sites, schema), (clean_sites, clean_schema) = found, expected
    assert schema.groups == clean_schema.groups
    np.testing.assert_array_equal(sites[site].source.labels, clean_sites[site].source.labels)
    np.testing.assert_allclose(
        inputs_of(sites[site], schema), inputs_of(clean_sites[site], clean_schema), atol=1e-5
    )


def text(frame, **options):
    return frame.to_csv(index=False, **options)


GERMAN = SOUTH.rename(columns={"weight": "Körpergewicht"})
SWAPPED = SOUTH.assign(outcome=SOUTH["outcome"].map({"ill": "WELL", "well": "ill"}))


@pytest.mark.parametrize(
    ("content", "own", "clean"),
    [
        (text(GERMAN).encode("cp1252"), {"encoding": "cp1252", "rename": {"körpergewicht": "weight"}}, SOUTH),
        (text(SOUTH, sep="\t").encode("utf-16"), {"encoding": "utf-16"}, SOUTH),
        (text(SOUTH).encode("utf-8-sig"), {"encoding": "UTF8"}, SOUTH),
        (text(SOUTH, sep="^", decimal=",").encode(), {"separator": "^"}, SOUTH),
        (text(SOUTH, header=False).encode(), {"header": list(SOUTH)}, SOUTH),
        (SOUTH, {"header": list(SOUTH)}, SOUTH),
        (
            SOUTH.rename(columns={"age": "weight", "weight": "age"}),
            {"rename": {"age": "weight", "weight": "age"}},
            SOUTH,
        ),
        (
            b"A title,of,five,whole,cells\n" + text(SOUTH).replace("outcome", "y").encode(),
            {"rename": {"y": "outcome"}},
            SOUTH,
        ),
        (SWAPPED, {"recode": {"outcome": {"ill": "well", "well": "ill"}}}, SOUTH),
        (SOUTH.assign(sex=(SOUTH["sex"] == "F") * 1.0), {"recode": {"Sex": {1: "F", 0: "M"}}}, SOUTH),
        (SOUTH.assign(weight=SOUTH["weight"] / 0.4536), {"multiply": {"weight": 0.4536}}, SOUTH),
        (GAPS.fillna(-1), {"missing": [-1]}, GAPS),
        (text(GAPS.fillna(-1), sep=";", decimal=",").encode(), {"missing": -1}, GAPS),
        (text(GAPS, na_rep="nd").encode(), {"missing": {"weight": ["ND"]}}, GAPS),
        (
            GAPS.assign(weight=GAPS["weight"] * 2).fillna(999).rename(columns={"weight": "w"}),
            {"rename": {"w": "weight"}, "missing": {"weight": [999]}, "multiply": {"weight": 0.5}},
            GAPS,
        ),
    ],
    ids=lambda each: "-".join(each) if isinstance(each, dict) else "",
)
def test_a_file_with_its_keys_is_the_clean_one(south, content, own, clean):
    assert_same(south(content, own), south(clean))


def test_the_keys_apply_to_parquet(south, tmp_path):
    GAPS.fillna(-1).assign(sex=GAPS["sex"] == "F").to_parquet(tmp_path / "s.parquet")
    own = {"missing": [-1], "recode": {"sex": {"true": "F", "false": "M"}}}
    assert_same(south(None, own, "s.parquet"), south(GAPS))


def test_a_sites_keys_add_to_those_for_all(south):
    marked = GAPS.fillna(-1).assign(age=SOUTH["age"].mask(SOUTH.index == 1, 999))
    found = south(marked, {"missing": {"age": [999]}}, missing=[-1])
    assert_same(found, south(GAPS.assign(age=SOUTH["age"].mask(SOUTH.index == 1))))


def test_a_mark_for_all_columns_spares_the_patient_with_that_number(tmp_path):
    sites, _ = federation(
        saved(clinic().assign(who=range(200)), tmp_path / "t.csv"), patient="who", missing=[9]
    )
    assert "9" in sites["site-0"].layout.patients.names


@pytest.mark.parametrize(("module", "ending"), [(gzip, "gz"), (bz2, "bz2"), (lzma, "xz")])
def test_a_compressed_file_is_read_within_the_limit(south, monkeypatch, module, ending):
    packed, path = module.compress(text(SOUTH).encode()), f"south.csv.{ending}"
    assert_same(south(packed, path=path), south(SOUTH))
    with pytest.raises(UserError, match="cut short"):
        south(packed[:-20], path=path)
    monkeypatch.setattr(delimited, "MAX_BYTES", 10_000)
    with pytest.raises(UserError, match="over the limit"):
        south(module.compress(b"a,b\n" * 5000), path=path)


def test_the_sheet_with_the_label_is_read_and_a_choice_is_asked_for(south, tmp_path):
    def workbook(**sheets):
        with pd.ExcelWriter(tmp_path / "s.xlsx") as book:
            codebook = pd.DataFrame({"column": list(SOUTH), "meaning": "as it says"})
            for title, frame in ({"Codebook": codebook} | sheets).items():
                frame.to_excel(book, sheet_name=title, index=False)

    workbook(Now=SOUTH)
    assert_same(south(None, path="s.xlsx"), south(SOUTH))
    workbook(Before=clinic(seed=2), Now=SOUTH)
    with pytest.raises(UserError, match=r"several sheets \(Before, Now\).*sheet: Before"):
        south(None, path="s.xlsx")
    assert_same(south(None, {"sheet": "now"}, "s.xlsx"), south(SOUTH))
    with pytest.raises(UserError, match="Did you mean 'Now'"):
        south(None, {"sheet": "Nowe"}, "s.xlsx")


@pytest.mark.parametrize(
    ("content", "own", "dataset", "cause"),
    [
        (text(GERMAN).encode("cp1252"), {}, {}, "south: .*not UTF-8.*encoding: cp1252"),
        (text(SOUTH, header=False).encode(), {}, {}, r"south: .*no header.*5 columns.*header: \["),
        (
            text(SOUTH, header=False).encode(),
            {"header": ["a", "outcome"]},
            {},
            "5 cells, but `header` names 2",
        ),
        (SOUTH.assign(outcome=SOUTH["outcome"][7:]), {}, {}, "no label in row 2, .*unlabelled: skip"),
        (SOUTH.assign(outcome=None), {}, {"unlabelled": "skip"}, "empty in every row"),
        (SOUTH, {"rename": {"age": "weight"}}, {}, "after dataset.rename, has more than one column"),
        (SOUTH, {"multiply": {"wieght": 2}}, {}, "sites.south.multiply: .*Did you mean 'weight'"),
        (SOUTH, {"rename": {"wieght": "mass"}}, {}, "sites.south.rename: .*Did you mean 'weight'"),
        (SOUTH, {"multiply": {"ward": 2}}, {}, "multiply: 'ward' should hold numbers"),
        (SOUTH, {}, {"missing": {"wieght": [0]}}, "dataset.missing: .*Did you mean 'weight'"),
        (SOUTH, {}, {"features": ["age", "wieght"]}, "dataset.features: .*Did you mean 'weight'"),
    ],
    ids=lambda each: each[:20] if isinstance(each, str) else "",
)
def test_the_key_that_would_mend_a_file_is_named(south, content, own, dataset, cause):
    with pytest.raises(UserError, match=cause):
        south(content, own, **dataset)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (
            {"sites": {"s": {"path": "/s", "renam": {}}}},
            r"dataset\.sites\.s\.renam: .*Did you mean 'rename'\?$",
        ),
        ({"encoding": "klingon"}, "should name a text encoding"),
        ({"separator": ";;"}, "one character"),
        ({"header": False}, "should list the columns' names"),
        ({"multiply": {"a": 0}}, "would erase"),
        ({"label": "y", "features": ["Y"]}, "it is the label"),
    ],
)
def test_a_bad_key_is_named(settings, cause):
    with pytest.raises(UserError, match=cause):
        load_experiment(settings={"dataset": {"name": "csv"} | settings})


def test_set_adds_a_key_to_a_site_that_has_only_a_path(tmp_path):
    (tmp_path / "e.yaml").write_text("dataset: {name: csv, path: ., sites: {n: n.csv, s: s.csv}}")
    dataset = load_experiment([tmp_path / "e.yaml"], {"dataset.sites.s.missing": [-1]}).dataset
    assert dataset.model_dump()["sites"] == {"n": "n.csv", "s": {"path": "s.csv", "missing": ["-1"]}}


def test_unlabelled_rows_are_counted_and_left_out(south):
    found = south(SOUTH.assign(outcome=SOUTH["outcome"][7:]), unlabelled="skip")
    assert "Rows without a label are left out: 7." in found[0]["south"].notes
    assert_same(found, south(SOUTH[7:]))


def test_a_loaders_table_takes_the_keys_too(tmp_path):
    path = saved(GAPS.fillna(-1).rename(columns={"outcome": "y"}), tmp_path / "t.csv")
    found = federation(path, name="pandas:read_csv", rename={"y": "outcome"}, missing=[-1])
    assert_same(found, federation(saved(GAPS, path)), "site-0")
    with pytest.raises(UserError, match="encoding does not apply"):
        federation(path, name="pandas:read_csv", encoding="cp1252")


def test_features_names_the_only_ones(south):
    _, schema = south(SOUTH.assign(seen="2024-01-31"), features=["Weight", "age", "ward"], drop="ward")
    assert [feature.name for feature in schema.features] == ["age", "weight"]


def test_a_bound_is_read_as_its_number_and_binned_on_its_own_side(south):
    exact = SOUTH.assign(age=SOUTH["age"].clip(25, 80))
    bounded = exact.assign(age=exact["age"].replace({25: "<25", 80: "> 80"}))
    assert_same(found := south(bounded), south(exact))
    count = exact["age"].isin([25, 80]).sum()
    assert (
        f"Cells of 'age' that give a bound (< or >) are read as that number: {count}."
        in found[0]["south"].notes
    )
    sites, _ = south(bounded, groups=[{"age": [25, 81]}])
    [(_, bins)] = sites["south"].layout.attributes
    np.testing.assert_array_equal(bins, (exact["age"] > 25) * 1 + (exact["age"] == 80))


def test_a_bound_has_decimal_commas_and_is_multiplied_like_any_number(tmp_path):
    (tmp_path / "t.csv").write_text("crp;outcome\n" + "<0,5;ill\n1,25;well\n" * 50)
    sites, _ = federation(tmp_path / "t.csv", multiply={"crp": 10}, groups=[{"crp": [5]}])
    assert sites["site-0"].source.inputs["crp"].tolist()[:2] == [5, 12.5]
    assert sites["site-0"].layout.attributes[0][1].tolist()[:2] == [0, 1]


def test_predict_reads_rows_as_their_site_saves_them(quick_run, tmp_path, command, caplog):
    def as_south_saves(frame, name):
        frame = frame.assign(weight=frame["weight"] * 2, sex=frame["sex"].map({"F": "♀", "M": "♂"}))
        frame.to_csv(tmp_path / name, index=False, header=False, encoding="utf-16")
        return name

    own = {"encoding": "utf-16", "header": list(SOUTH), "multiply": {"weight": 0.5}}
    own |= {"recode": {"sex": {"♀": "F", "♂": "M"}}, "path": as_south_saves(SOUTH, "south.csv")}
    sites = {"north": saved(clinic(), tmp_path / "north.csv").name, "south": own}
    folder = quick_run({"dataset": {"name": "csv", "path": tmp_path, "label": "outcome", "sites": sites}})[
        "folder"
    ]
    new = clinic(9, seed=2).drop(columns="outcome")
    expected = [row["p_ill"] for row in fairfl_flower.predict(folder, saved(new, tmp_path / "plain.csv"))]
    assert "the values of south were converted" in caplog.text
    found = fairfl_flower.predict(folder, tmp_path / as_south_saves(new, "new.csv"), site="south")
    assert [row["p_ill"] for row in found] == pytest.approx(expected)
    saved(new.rename(columns={"age": "years"}), tmp_path / "other.csv")
    result = command("predict", folder, "other.csv", "--out", "p.csv", "--set", "dataset.rename={years: age}")
    assert result.status == 0
    assert pd.read_csv(tmp_path / "p.csv")["p_ill"].tolist() == pytest.approx(expected)
    with pytest.raises(UserError, match="only how a table is read"):
        fairfl_flower.predict(folder, tmp_path / "plain.csv", settings={"seed": 1})
    with pytest.raises(UserError, match="add --site with one of north, south"):
        fairfl_flower.predict(folder, tmp_path / "new.csv")


def test_a_row_of_totals_is_not_trained_on(tmp_path):
    frame = clinic().assign(outcome=[0, 1] * 100).rename(index="p{}".format).rename_axis("id").reset_index()
    frame.loc[200] = {"id": "Total", **frame.sum(numeric_only=True)}
    with pytest.raises(UserError, match="row 202 is a row of totals"):
        federation(saved(frame, tmp_path / "t.csv"), patient="id")
    frame.loc[200, "outcome"] = None
    sites, _ = federation(saved(frame, tmp_path / "t.csv"), patient="id", unlabelled="skip")
    assert len(sites["site-0"].source.labels) == 200


def test_predict_leaves_out_a_row_of_totals_but_not_a_category_of_that_name(quick_run, tmp_path, caplog):
    frame = clinic().assign(ward=["Partial", "Sum"] * 100)
    dataset = {"name": "csv", "path": saved(frame, tmp_path / "t.csv"), "label": "outcome"}
    folder, new = quick_run({"dataset": dataset})["folder"], frame.head(2).drop(columns="outcome")

    def predicted(rows):
        return fairfl_flower.predict(folder, saved(rows, tmp_path / "new.csv"))

    assert len(predicted(new.set_index("ward").reset_index())) == 2
    new.insert(0, "id", ["a", "b"])
    totals = pd.DataFrame([{"id": "Total", **new.sum(numeric_only=True)}])
    assert predicted(pd.concat([new, totals])) == predicted(new)
    assert "Row 4 is taken for a row of totals" in caplog.text


@pytest.mark.parametrize(
    "case",
    [
        "gzip/experiment", "codebook-sheet/experiment", "codebook-sheet/told", "windows-text/told",
        "no-header/told", "column-renamed/told", "label-words/told", "sex-words/told", "other-unit/told",
    ],
)  # fmt: skip
def test_the_shared_exports_are_the_clean_one(case):
    assert_same(shared_case(case), shared_case("clean/experiment"))


def shared_case(name, **dataset):
    file = require(DATA.parent / "cases" / f"{name}.yaml")
    return federation_of(yaml.safe_load(file.read_text())["dataset"] | {"path": file.parent} | dataset)


@pytest.mark.parametrize(
    ("case", "key"), [("windows-text", "encoding:"), ("no-header", "header:"), ("no-label", "unlabelled:")]
)
def test_the_shared_exports_that_need_a_key_name_it(case, key):
    with pytest.raises(UserError, match=f"south: .*{key}"):
        shared_case(f"{case}/experiment")


@pytest.mark.parametrize(
    ("case", "note"),
    [
        ("over-89/experiment", "Cells of 'age' that give a bound"),
        ("below-limit/experiment", "Cells of 'crp' that give a bound"),
        ("no-label/told", "Rows without a label are left out: 7."),
    ],
)
def test_the_shared_exports_with_bounds_or_gaps_are_noted(case, note):
    assert note in " ".join(shared_case(case)[0]["south"].notes)


@pytest.mark.parametrize(
    ("case", "column", "mark"), [("minus-one", "weight", -1), ("never-measured", "glucose", 0)]
)
def test_the_shared_exports_marks_are_empty_cells(tmp_path, case, column, mark):
    found = shared_case(f"{case}/told")
    for name in ("north.csv", "south.csv"):
        frame = pd.read_csv(DATA.parent / "cases" / case / name)
        saved(frame.assign(**{column: frame[column].mask(frame[column] == mark)}), tmp_path / name)
    assert_same(found, shared_case("clean/experiment", path=tmp_path))
