"""`fairfl init`: the file that it writes passes `check`, and says what the data holds."""

import numpy as np
import pandas as pd
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import fairfl_flower
from fairfl_flower.drafting.draft import Draft
from tests.support import DATA, require
from tests.tables.made import clinic, saved


@pytest.fixture
def init(command, tmp_path):
    """The `dataset` section written, and what `check` makes of the file."""

    def run(*arguments):
        (file := tmp_path / "plans/experiment.yaml").unlink(missing_ok=True)
        result = command("init", *arguments, "--out", file)
        assert (result.status, result.err) == (0, "")
        return yaml.safe_load(file.read_text())["dataset"], fairfl_flower.check(file)["counts"]["train"]

    return run


def pictures(folder, *places, size=8):
    for place in places:
        (folder / place).mkdir(parents=True, exist_ok=True)
        for number in range(12):
            Image.new("L", (size, size), number).save(folder / place / f"{number}.png")


def test_a_messy_table_needs_no_answer(init, tmp_path):
    frame = clinic(400).astype(object)
    frame.loc[:9, "weight"], frame.loc[10:12, "outcome"] = "ND", None
    more = {
        "Patient ID": np.arange(400) // 2,
        "Hospital": ["A"] * 200 + ["B"] * 200,
        "seen: #1": "2024-01-31",
    }
    saved(frame.assign(**more, treated=frame["outcome"] == "ill"), tmp_path / "stays.csv")
    dataset, counts = init("stays.csv")
    assert dataset == {
        "name": "csv", "path": "../stays.csv", "missing": {"weight": ["ND"]}, "label": "outcome",
        "unlabelled": "skip", "groups": ["sex"], "patient": "Patient ID", "site": "Hospital",
        "drop": ["seen: #1", "treated"],
    }  # fmt: skip
    assert list(counts) == ["A", "B"]


@pytest.mark.parametrize(("flags", "ours"), [((), "Sex"), (("--groups", "gender"), "gender")])
def test_the_sites_own_names_for_sex_and_patient_become_one(init, tmp_path, flags, ours):
    north = clinic().rename(columns={"sex": "Sex"}).assign(**{"Patient ID": np.arange(200) // 2})
    south = clinic(seed=1).rename(columns={"sex": "gender"}).assign(mrn=500 + np.arange(200) // 2)
    dataset, counts = init(saved(north, tmp_path / "n.csv"), saved(south, tmp_path / "s.csv"), *flags)
    assert (dataset["groups"], dataset["patient"], dataset.get("drop")) == ([ours], "Patient ID", None)
    assert list(counts["s"]) == ["ill/F", "ill/M", "well/F", "well/M"]


@pytest.fixture
def exports(tmp_path):
    """Three files, each of which needs one answer."""
    (folder := tmp_path / "exports").mkdir()
    frame = clinic().rename(columns={"outcome": "died"})
    frame.to_csv(folder / "east.csv.gz", index=False)
    frame.assign(ward="Süd").to_csv(folder / "north.csv", index=False, header=False, encoding="cp1252")
    frame.rename(columns={"died": "tot"}).to_excel(folder / "south.xlsx", index=False)
    header = list(frame)
    north = {"path": "north.csv", "encoding": "cp1252", "header": header}
    return {"east": "east.csv.gz", "north": north, "south": {"path": "south.xlsx", "rename": {"tot": "died"}}}


def test_without_a_terminal_each_question_names_its_flag(command, init, exports, tmp_path):
    flags = []
    for flag, answer in [
        ("--label.", ["--label", "died"]),
        ("--encoding", ["--encoding", "cp1252"]),
        ("--header", ["--header", "age, weight,sex,ward,died"]),
        ("--label died --label ITS_NAME", ["--label", "tot"]),
    ]:
        result = command("init", "exports", *flags)
        assert (result.status, flag in result.err) == (2, True), result.err
        flags += answer
    assert not (tmp_path / "experiment.yaml").exists()
    dataset, counts = init("exports", *flags, "--groups", "sex,age")
    assert (dataset["sites"], list(counts)) == (exports, list(exports))
    assert dataset["groups"] == ["sex", {"age": [round(clinic()["age"].median())]}]


def test_a_terminal_is_asked_until_the_answer_fits(init, exports, monkeypatch):
    answers = ["dide", "Died", "cp1252", "age,weight,sex,ward,died", "tot"]
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    monkeypatch.setattr("typer.prompt", lambda *_, **__: answers.pop(0))
    dataset, _ = init("exports")
    assert (dataset["sites"], dataset["label"], answers) == (exports, "died", [])


def test_class_folders_and_folders_of_sites(init, command, tmp_path):
    pictures(tmp_path / "scans", "north/cat", "north/dog")
    pictures(tmp_path / "scans", "south/cat", "south/dog", size=12)
    assert list(init("scans/north")[1]["site-0"]) == ["cat", "dog"]
    assert "--folders" in command("init", "scans").err
    dataset, counts = init("scans", "--folders", "sites")
    assert (list(counts), dataset["image_size"]) == (["north", "south"], 12)
    assert init("scans/north", "scans/south")[0] == dataset
    assert list(init("scans", "--folders", "classes")[1]["site-0"]) == ["north", "south"]


def test_images_and_records_with_a_table(init, tmp_path):
    wfdb = pytest.importorskip("wfdb")
    pictures(tmp_path, "scans")
    (tmp_path / "ecgs").mkdir()
    for number in range(12):
        wfdb.wrsamp(
            f"r{number}", 50, ["mV"], ["I"], np.sin(np.arange(100.0))[:, None], fmt=["16"], write_dir="ecgs"
        )
    for folder, pattern, reader in (("scans", "{}.png", "image-folder"), ("ecgs", "r{}", "wfdb")):
        table = pd.DataFrame({"Class": [0, 1] * 6, "Study": map(pattern.format, range(12))})
        saved(table, tmp_path / folder / "index.csv")
        dataset, _ = init(folder)
        assert [dataset[key] for key in ("name", "table", "file", "label")] == [
            reader,
            "index.csv",
            "Study",
            "Class",
        ]


def test_a_publishers_folder_is_known(init):
    dataset, counts = init(require(DATA / "heart_disease"), "--groups", "sex")
    assert (dataset["name"], len(counts)) == ("heart-disease", 4)


def test_mistakes_are_named_and_nothing_is_overwritten(command, tmp_path):
    saved(clinic(), tmp_path / "t.csv")
    pictures(tmp_path / "scans", "cat")
    (tmp_path / "empty").mkdir()
    for arguments, cause in [
        (["absent.csv"], "no file or folder"),
        (["empty"], "holds no table"),
        (["t.csv", "scans"], "one kind of data"),
        (["scans/cat"], "has no labels"),
        (["t.csv", "--patient", "wrd"], "Did you mean 'ward'"),
        (["t.csv", "--out", "t.csv"], "never overwritten"),
    ]:
        result = command("init", *arguments)
        assert (result.status, cause in result.err) == (2, True), result.err


@settings(max_examples=40)
@given(st.text(min_size=1), st.text())
def test_a_name_or_comment_never_becomes_yaml(name, comment):
    draft = Draft()
    draft.set("name", "csv")
    draft.set("rename", {name: name}, comment)
    draft.dropped[name] = comment
    assert yaml.safe_load(draft.text()) == {
        "dataset": {"name": "csv", "rename": {name: name}, "drop": [name]}
    }
