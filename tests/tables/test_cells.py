"""Numbers, names and workbooks as people type and format them."""

import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.datasets import read_source
from fairfl_flower.errors import UserError
from tests.tables.made import clinic, federation, inputs_of, saved


def source(path, **dataset):
    return read_source(DatasetSettings(name="csv", path=path, **{"label": "outcome"} | dataset))


def column_read(folder, cells, separator=",", **others):
    frame = pd.DataFrame({"x": cells, "outcome": "ill", **others})
    frame.to_csv(folder / "t.csv", sep=separator, index=False)
    return source(folder / "t.csv").inputs["x"].tolist()


def book_of(frame):
    book = openpyxl.Workbook()
    for row in [list(frame), *frame.to_numpy().tolist()]:
        book.active.append(row)
    return book


@pytest.mark.parametrize(
    ("cells", "advice"),
    [
        ([".", ".", ".", 4], r'missing: \{x: \["\."\]\}'),
        (["-", "ND", "ND", 4.5], r'missing: \{x: \["ND", "-"\]\}'),
        (["haemolysed"] * 7 + [4.5, 3.1, 2.2], r'missing: \{x: \["haemolysed"\]\}'),
        (["70 kg", "81.5 kg", "64kg", "."], "with a unit, such as 70 kg"),
        (["120/80", "135/85", "110 / 70", "95/60"], "two numbers in a cell, such as 120/80"),
        (["08:30", "9:15 PM", "23:59:59", "1 day, 2:00:00"], "times, such as 08:30"),
    ],
)
def test_numbers_do_not_pass_for_categories(tmp_path, cells, advice):
    path = saved(clinic().assign(x=cells * (200 // len(cells))), tmp_path / "t.csv")
    with pytest.raises(UserError, match=f"'x' .*{advice}"):
        source(path)
    assert source(path, categorical="x").inputs["x"].nunique() == len(set(cells))


def test_a_spreadsheets_times_do_not_pass_for_categories(tmp_path):
    book_of(clinic().assign(x=[datetime.time(k % 9, 30) for k in range(200)])).save(tmp_path / "t.xlsx")
    with pytest.raises(UserError, match="'x' holds times"):
        source(tmp_path / "t.xlsx")


@pytest.mark.parametrize(
    "cells",
    [
        ["-", "+", "1+", "2+"],
        ["<40", "40-49", "50-59", "60+"],
        ["1A", "1B", "2A", "2B"],
        ["I", "II", "III", "0"],
        ["<5", ">=5", ">=5", ">=5"],
    ],
)
def test_categories_with_digits_stay_categories(tmp_path, cells):
    assert column_read(tmp_path, cells * 10) == cells * 10


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize(
    "cells",
    [
        ["7,063.80", "12.50", "-1,234,567.00"],
        ["7.063,80", "12,50", "-1.234.567,00"],
        ["7 063,80", "12,50", "\u22121\u202f234\u00a0567,00"],
        ["7'063.80", "12.50", "-1'234'567"],
        ["$7,063.80", "$ 12.50", "-$1,234,567.00"],
        ["7.063,80 €", "12,50 €", "-1.234.567,00 €"],
    ],
)
def test_formatted_amounts_are_numbers(tmp_path, cells, separator):
    assert column_read(tmp_path, cells, separator) == [7063.8, 12.5, -1234567]


@settings(max_examples=25)
@given(st.lists(st.integers(-(10**12), 10**12), min_size=1, max_size=8), st.sampled_from([",.", ".,", " ,"]))
def test_what_python_formats_comes_back(tmp_path_factory, cents, marks):
    cells = [f"{each / 100:,.2f}".translate(str.maketrans(",.", marks)) for each in cents]
    assert column_read(tmp_path_factory.getbasetemp(), cells, ";") == [each / 100 for each in cents]


@pytest.mark.parametrize(
    ("cells", "separator", "cause"),
    [
        (["1,234", "987"], ",", "may be thousands or a fraction"),
        (["1.234", "0,5"], ";", "may be thousands or a fraction"),
        (["€1.234", "€987"], ",", "may be thousands or a fraction"),
        (["€1.234", "€0,50"], ";", "may be thousands or a fraction"),
        (["$5", "€5"], ",", "mostly numbers"),
        (["1,2", "2,13", "3"], ",", "mostly numbers"),
        (["12,34.5", "1"], ",", "mostly numbers"),
    ],
)
def test_an_amount_that_could_be_two_is_refused(tmp_path, cells, separator, cause):
    with pytest.raises(UserError, match=cause):
        column_read(tmp_path, cells, separator)


def test_decimal_points_elsewhere_show_that_a_quoted_comma_marks_thousands(tmp_path):
    assert column_read(tmp_path, ["1,234", "987"], dose=[0.5, 2]) == [1234, 987]


def test_a_column_shows_what_its_own_marks_mean(tmp_path):
    assert column_read(tmp_path, ["1.234", "7.063,80"], ";") == [1234, 7063.8]
    assert column_read(tmp_path, ["86,9", "1,25"]) == [86.9, 1.25]


@pytest.mark.parametrize("row", [["years", "kg", "", "-", ""], ["-", "$", "", "", ""]])
def test_a_row_of_units_is_no_example(tmp_path, row):
    frame = clinic()
    units = pd.DataFrame([row], columns=frame.columns)
    found = source(saved(pd.concat([units, frame]), tmp_path / "units.csv"))
    clean = source(saved(frame, tmp_path / "t.csv"))
    assert found.inputs.to_numpy().tolist() == clean.inputs.to_numpy().tolist()
    assert found.notes == ("Row 2 is taken for the columns' units, and is left out.",)


def test_a_first_row_of_marks_with_a_label_is_an_example(tmp_path):
    frame = pd.DataFrame({"x": [".", 1.5, 2, 3], "outcome": ["-", "+", "-", "+"]})
    assert len(source(saved(frame, tmp_path / "t.csv"), missing=["."]).labels) == 4


def test_a_first_row_with_words_for_its_numbers_is_not_taken_for_units(tmp_path):
    frame = clinic().astype(object)
    frame.loc[0, ["age", "weight"]] = "old", "heavy"
    with pytest.raises(UserError, match="'heavy' in row 2"):
        source(saved(frame, tmp_path / "t.csv"))


@pytest.mark.parametrize("spell", [lambda name: name.replace("_", " ").title(), lambda n: n.replace("_", "")])
def test_how_a_names_words_are_joined_makes_no_difference(tmp_path, spell):
    frame = clinic().rename(columns={"outcome": "the_outcome", "sex": "is_male", "ward": "ward_name"})
    frame = frame.assign(patient_id=np.arange(200) // 2, is_male=frame["is_male"] == "M")
    keys = {"label": "the_outcome", "patient": "patient_id", "groups": "is_male", "drop": "ward_name"}
    clean, schema = federation(saved(frame, tmp_path / "t.csv"), **keys)
    sites, found = federation(saved(frame.rename(columns=spell), tmp_path / "t.csv"), **keys)
    assert found.groups == schema.groups
    np.testing.assert_array_equal(inputs_of(sites["site-0"], schema), inputs_of(clean["site-0"], schema))


def test_two_columns_that_differ_only_so_stay_two(tmp_path):
    path = saved(clinic().assign(**{"a_b": 1, "a b": 2}), tmp_path / "t.csv")
    assert source(path, drop="a b").inputs.columns[-2:].tolist() == ["ward", "a_b"]


@pytest.mark.parametrize(("key", "what"), [("site", "sites"), ("patient", "patients")])
@pytest.mark.parametrize("other", ["South.", "\uff33outh"])
def test_a_site_or_patient_spelt_two_ways_is_refused(tmp_path, key, what, other):
    path = saved(clinic().assign(x=["South", other, "North", "North"] * 50), tmp_path / "t.csv")
    with pytest.raises(UserError, match=f"'South' and '{other}' would be two {what}"):
        federation(path, **{key: "x"})


def test_a_category_spelt_two_ways_is_noted(tmp_path):
    (note,) = source(saved(clinic().assign(ward=["east", "east."] * 100), tmp_path / "t.csv")).notes
    assert "'ward' has categories that differ only in punctuation" in note


def test_a_merged_cell_fills_its_range(tmp_path):
    frame = clinic().assign(sex=["F"] * 100 + ["M"] * 100, left=1, right=1)
    book = book_of(frame)
    book.active.insert_rows(1)
    book.active["A1"] = "A title"
    for cells in ("A1:G1", "C3:C102", "C103:C210", "F5:G6"):
        book.active.merge_cells(cells)
    book.save(tmp_path / "t.xlsx")
    assert source(tmp_path / "t.xlsx").details.to_numpy().tolist() == frame.to_numpy().tolist()


def test_a_header_of_two_rows_gives_the_lower_names(tmp_path):
    book = book_of(clinic())
    book.active.insert_rows(1)
    for cell, name in {"A1": "Body", "C1": "sex", "D1": "ward", "E1": "outcome"}.items():
        book.active[cell] = name
    for cells in ("A1:B1", "C1:C2", "D1:D2", "E1:E2"):
        book.active.merge_cells(cells)
    book.save(tmp_path / "t.xlsx")
    assert source(tmp_path / "t.xlsx").details.to_dict("list") == clinic().to_dict("list")


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_a_hidden_sheet_is_ignored(tmp_path, state):
    book = book_of(clinic())
    old = book.create_sheet("Old", 0)
    old.append(["age", "outcome"])
    old.append(["=1+1", "ill"])
    old.sheet_state, book.active = state, 1
    book.save(tmp_path / "t.xlsx")
    assert len(source(tmp_path / "t.xlsx").labels) == 200
