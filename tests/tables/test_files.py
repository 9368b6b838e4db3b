"""Tables as programs and spreadsheets save them."""

import csv
import re
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairfl_flower.datasets.tables import files as tables
from fairfl_flower.datasets.tables.files import find_column, labels_of, read_table
from fairfl_flower.errors import UserError

CLEAN = "id,dose,label\n007,1.5,ill\n010,,well\n8,-20,ill\n"


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(tmp_path / name, **options)

    return read


def assert_clean(frame):
    ids, dose, label = (frame[find_column(frame, name, "key")] for name in ("id", "dose", "label"))
    assert len(frame.columns) == 3
    assert ids.tolist() == ["007", "010", "8"]
    np.testing.assert_array_equal(dose, [1.5, np.nan, -20])
    labels, classes = labels_of(label, "file")
    assert (labels.tolist(), [name.lower() for name in classes]) == ([0, 1, 0], ["ill", "well"])


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ","),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Ward 3, spring, draft\n\n" + CLEAN,
        "Ward 3,,\n,,\n" + CLEAN.replace("\n", "\n,,\n\n"),
        CLEAN.replace("\n", ",,\n"),
        ' ID , Dose,LABEL\n007 , 1.5, "ill"\n010,NA,Well\n 8,-2e1, ILL ',
    ],
)
def test_a_saved_table_reads_as_the_clean_one(read, content):
    assert_clean(read(content, expect=["label"]))


def test_xlsx_and_parquet_read_as_the_clean_one(read, tmp_path):
    frame = read(CLEAN)
    frame.to_excel(tmp_path / "t.xlsx", index=False, startrow=2, startcol=1)
    frame.set_index("id").to_parquet(tmp_path / "t.parquet")
    assert_clean(read_table(tmp_path / "t.xlsx"))
    assert_clean(read_table(tmp_path / "t.parquet"))


def test_a_workbook_error_is_not_taken_for_missing_and_a_second_sheet_is_named(tmp_path):
    book = openpyxl.Workbook()
    for row in (["a", "b"], [1, "#DIV/0!"], [2, 3]):
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    assert read_table(tmp_path / "t.xlsx")["b"].tolist() == ["#DIV/0!", "3"]
    book.create_sheet("Later").append([1])
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(UserError, match=r"several sheets.*Later"):
        read_table(tmp_path / "t.xlsx")


def workbook(path, *rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(path)
    return path


def test_na_is_missing_in_a_workbook_as_in_its_csv_copy(tmp_path):
    path = workbook(tmp_path / "t.xlsx", ["a", "b"], [1, "#N/A"], [2, 3], [3])
    np.testing.assert_array_equal(read_table(path)["b"], [np.nan, 3, np.nan])


@pytest.mark.parametrize("error", ["#DIV/0!", "#NAME?", "#REF!", "Err:502"])
def test_a_spreadsheet_error_is_no_class(read, error):
    with pytest.raises(UserError, match=r"'label' has the spreadsheet error .* in row 3"):
        labels_of(read(CLEAN.replace("well", error))["label"], "file")


def test_a_formula_needs_a_stored_value_which_may_be_empty_text(tmp_path):
    path = workbook(tmp_path / "t.xlsx", ["a", "b"], [1, "=A2*2"], [2, '=""'])
    with pytest.raises(UserError, match="formula in B2, B3 has no stored value"):
        read_table(path)
    with zipfile.ZipFile(path) as written, zipfile.ZipFile(tmp_path / "saved.xlsx", "w") as saved:
        for name in written.namelist():
            content = re.sub(rb"A2\*2</f><v( ?/|></v)>", b"A2*2</f><v>2</v>", written.read(name))
            saved.writestr(name, content.replace(b'r="B3"', b'r="B3" t="str"'))
    np.testing.assert_array_equal(read_table(tmp_path / "saved.xlsx")["b"], [2, np.nan])


def test_named_columns_and_long_ids_stay_text(read):
    frame = read("file,id\n1e3,12345678901234567891\n1.10,12345678901234567892\n", text=["File"])
    assert frame.to_numpy().tolist() == [["1e3", "12345678901234567891"], ["1.10", "12345678901234567892"]]


def test_another_column_settles_the_decimal_mark(read):
    assert read("a;b\n1,234;0,5\n")["a"].tolist() == [1.234]


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        ("", "t.csv", "no rows"),
        ("a,b\n", "t.csv", "no rows"),
        ("a,b\n1,2\n\n1,2,3\n", "t.csv", "row 4 has 3 cells"),
        ("a,b,c\n1,2,3\n1,2\n", "t.csv", "row 3 has 2 cells"),
        ('a,b\n1,"x\n2,y\n', "t.csv", "row 2.*quotation"),
        ("a, A\n1,2\n", "t.csv", "more than one column named 'a'"),
        ("a\tb\n1,234\t1\n", "t.tsv", "1,234 in 'a', row 2, may be thousands"),
        ("a;b\n1.234;0,5\n987;1\n", "t.csv", "1.234 in 'a', row 2, may be thousands"),
        ("a,b\nZürich,1\n".encode("cp1252"), "t.csv", "not UTF-8"),
        (CLEAN.encode("utf-16"), "t.csv", "not UTF-8"),
        (CLEAN, "t.xlsx", "not an xlsx"),
        (CLEAN, "t.parquet", "not a Parquet"),
        (CLEAN, "t.xls", "Save it as xlsx"),
        pytest.param("a," * 10_001 + "\n", "t.csv", "10,001 columns", id="wide"),
    ],
)
def test_a_bad_file_names_the_cause(read, content, name, cause):
    with pytest.raises(UserError, match=cause):
        read(content, name)


def test_a_file_past_the_size_limit_is_refused(tmp_path):
    with (tmp_path / "t.csv").open("wb") as file:
        file.truncate(tables.MAX_BYTES + 1)
    with pytest.raises(UserError, match="256 MiB"):
        read_table(tmp_path / "t.csv")


def test_a_missing_column_gets_the_nearest_name(read):
    with pytest.raises(UserError, match=r"dataset\.label: .*Did you mean 'label'"):
        find_column(read(CLEAN), "lable", "dataset.label")


def test_classes_sort_by_number_and_take_the_commonest_spelling():
    labels, classes = labels_of(pd.Series(["stage 10", "STAGE 2", "stage 2", "stage 2"]), "file")
    assert (labels.tolist(), classes) == ([1, 0, 0, 0], ("stage 2", "stage 10"))


@given(
    st.lists(
        st.tuples(st.floats(allow_nan=False, allow_infinity=False), st.text('ab,;"|\t\n', max_size=6)),
        min_size=1,
    ),
    st.sampled_from(",;\t"),
)
def test_what_the_csv_module_writes_comes_back(tmp_path_factory, rows, separator):
    path = tmp_path_factory.getbasetemp() / "round-trip.csv"
    rows = [(number, f"x{text}x") for number, text in rows]
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([("number", "text"), *rows])
    assert list(read_table(path).itertuples(index=False, name=None)) == rows


def test_a_long_file_keeps_its_values_and_its_row_numbers(read):
    doses = np.random.default_rng(0).integers(400, size=5000) / 8
    lines = ["Doses", "dose,ward", *(f"{dose},{'AB'[k % 2]}" for k, dose in enumerate(doses))]
    lines[3000] += '\n\n,\n1.5,"two\nlines"'
    frame = read("\n".join(lines))
    np.testing.assert_array_equal(frame["dose"], np.insert(doses, 2999, 1.5))
    assert frame.index[[0, 2998, 2999, 3000, -1]].tolist() == [3, 3001, 3004, 3006, 5006]
    with pytest.raises(UserError, match="row 5007 has 3 cells"):
        read("\n".join([*lines, "1,A,extra"]))
    with pytest.raises(UserError, match=r"row 5007: .* Check its quotation marks"):
        read("\n".join([*lines, '1,"A']))
