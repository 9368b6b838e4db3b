"""The check across sites: what it finds, what it lets pass, and that its YAML mends what it found."""

import numpy as np
import pandas as pd
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import fairfl_flower as fairfl
from fairfl_flower.config import Experiment
from fairfl_flower.datasets.disagreements import disagreements
from fairfl_flower.datasets.profiles import Profile, piles_in
from fairfl_flower.datasets.schema import Description
from fairfl_flower.datasets.summaries import Moments
from fairfl_flower.datasets.tables.cuts import Columns
from fairfl_flower.datasets.tables.encoding import summarise
from fairfl_flower.runtime.cross_check import cross_check
from fairfl_flower.runtime.experiments import load_experiment
from tests.deploy.in_process import InProcess
from tests.report.pages import Page
from tests.support import DATA, assert_same_weights, require
from tests.tables.made import federation_of, inputs_of, saved

SHORT = {"training.rounds": 2, "training.batch_size": 4, "runtime.workers": 1, "strategy.name": "fedavg"}


def hospital(seed, rows=160):
    rng = np.random.default_rng(seed)
    glucose = rng.lognormal(4.8, 0.25, rows).round()
    return pd.DataFrame(
        {
            "age": rng.integers(20, 90, rows),
            "sex": rng.choice(["F", "M"], rows),
            "glucose": glucose,
            "weight": rng.normal(78, 14, rows).round(1),
            "lactate": rng.lognormal(0.5, 0.6, rows).round(2),
            "smoker": rng.choice([0, 1], rows, p=[0.7, 0.3]),
            "died": (glucose + rng.normal(0, 20, rows) > 130).astype(int),
        }
    )


def described(frame):
    features = frame.drop(columns="died")
    numbers = features.select_dtypes("number").items()
    piles = {
        name: found for name, column in numbers if (found := piles_in(column.dropna().to_numpy(float), 5))
    }
    return Description(
        examples=len(frame),
        shares_test_set=False,
        kind="table",
        classes=sorted(set(frame.died.astype(str))),
        columns=[summarise(column) for column in Columns(features).cut(np.arange(len(features)))],
        profile=Profile(piles=piles),
    )


def found_in(*frames):
    return list(disagreements({f"h{k}": described(each) for k, each in enumerate(frames)}, "died"))


def every(step, column, value):
    return lambda f: f.assign(**{column: f[column].mask(f.index % step == 0, value)})


def mapped(column, values):
    return lambda f: f.assign(**{column: f[column].map(values)})


FAULTS = {
    "label words": (mapped("died", {1: "Yes", 0: "No"}), {"recode": {"died": {"No": "0", "Yes": "1"}}}),
    "label signs": (mapped("died", {1: 1, 0: -1}), {"recode": {"died": {"-1": "0"}}}),
    "label from 1": (mapped("died", {1: 2, 0: 1}), {"recode": {"died": {"1": "...", "2": "..."}}}),
    "label unknown": (mapped("died", {1: "A", 0: "B"}), {"recode": {"died": {"A": "...", "B": "..."}}}),
    "words": (mapped("sex", {"F": "woman", "M": "man"}), {"recode": {"sex": {"man": "M", "woman": "F"}}}),
    "one word": (mapped("sex", {"F": "Female", "M": "M"}), {"recode": {"sex": {"Female": "F"}}}),
    "codes for words": (mapped("sex", {"F": 2, "M": 1}), {"recode": {"sex": {"1": "...", "2": "..."}}}),
    "words for codes": (mapped("smoker", {1: "y", 0: "n"}), {"recode": {"smoker": {"n": "0", "y": "1"}}}),
    "codes from 1": (mapped("smoker", {1: 1, 0: 2}), {"recode": {"smoker": {"1": "...", "2": "..."}}}),
    "mmol/L": (lambda f: f.assign(glucose=f.glucose / 18), {"multiply": {"glucose": 18.016}}),
    "pounds": (lambda f: f.assign(weight=f.weight * 2.2), {"multiply": {"weight": 0.453593}}),
    "thousands": (lambda f: f.assign(lactate=f.lactate * 1000), {"multiply": {"lactate": 0.001}}),
    "minus one": (every(4, "weight", -1), {"missing": {"weight": [-1]}}),
    "zeros": (every(3, "glucose", 0), {"missing": {"glucose": [0]}}),
    "nines": (every(10, "lactate", 999), {"missing": {"lactate": [999]}}),
    "nine among codes": (every(10, "smoker", 9), {"missing": {"smoker": [9]}}),
    "never measured": (lambda f: f.assign(lactate=0), {"missing": {"lactate": [0]}}),
    "never asked": (lambda f: f.assign(smoker=0), {"missing": {"smoker": [0]}}),
    "a default": (lambda f: f.assign(weight=75), {"missing": {"weight": [75]}}),
    "shortened": (lambda f: f.rename(columns={"glucose": "GLC"}), {"rename": {"GLC": "glucose"}}),
    "with a unit": (lambda f: f.rename(columns={"age": "Age (years)"}), {"rename": {"Age (years)": "age"}}),
    "translated": (lambda f: f.rename(columns={"sex": "Geschlecht"}), {"rename": {"Geschlecht": "sex"}}),
    "absent": (lambda f: f.drop(columns="lactate"), {}),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("order", [(0, 1), (1, 0, 0)])
def test_each_fault_is_found_once_at_the_site_that_has_it(fault, order):
    spoil, mend = FAULTS[fault]
    (found,) = found_in(*(spoil(hospital(k)) if spoilt else hospital(k) for k, spoilt in enumerate(order)))
    assert (found.sites, found.mend) == ((f"h{order.index(1)}",), mend)
    assert found.sites[0] in found.text
    assert f"'{found.column}'" in found.text
    assert found.stops == (fault in ("label words", "label unknown", "codes for words", "words for codes"))


HONEST = {
    "the old": lambda f: f[f.age > 70],
    "women": lambda f: f[f.sex == "F"],
    "survivors": lambda f: f[f.died == 0],
    "smokers": lambda f: f[f.smoker == 1],
    "a handful": lambda f: f[f.smoker == 0].head(8),
    "diabetics": lambda f: f.assign(glucose=f.glucose * 2),
    "in shock": lambda f: f.assign(lactate=f.lactate * 4),
    "a third class": every(5, "died", 2),
    "other spelling": lambda f: f.rename(columns={"glucose": "Glu_cose", "age": "AGE"}),
}


@pytest.mark.parametrize("patients", HONEST)
def test_other_patients_are_no_disagreement(patients):
    assert found_in(hospital(0), HONEST[patients](hospital(1, 400))) == []


def test_sites_with_one_kind_of_ward_each_are_no_disagreement():
    wards = [["a"], ["b"], ["a", "b"], ["c"], ["d"], ["c", "d"]]
    assert found_in(*(hospital(k).assign(ward=own * (160 // len(own))) for k, own in enumerate(wards))) == []


@pytest.mark.parametrize(
    ("name", "codes"),
    [("Gender", {"F": 2, "M": 1}), ("Geschlecht", {"F": "weiblich", "M": "männlich"})],
)
def test_a_column_with_another_name_and_other_codes_is_paired(name, codes):
    south = mapped("sex", codes)(hospital(1)).rename(columns={"sex": name})
    renamed, recoded = found_in(hospital(0), south)
    assert (renamed.mend, list(recoded.mend["recode"])) == ({"rename": {name: "sex"}}, ["sex"])


@pytest.mark.parametrize("at", [0, 1])
def test_one_wild_value_is_no_reason_to_multiply_either_site(at):
    sites = [hospital(0), hospital(1)]
    sites[at].loc[7, "weight"] = 78_000
    (found,) = found_in(*sites)
    assert (found.sites, found.mend, "far out" in found.text) == ((f"h{at}",), {}, True)


def test_two_questions_answered_yes_or_no_are_not_one_column():
    north = hospital(0).assign(insured=["yes", "no"] * 80)
    south = hospital(1).assign(hiv=["pos", "neg"] * 80)
    assert [each.kind for each in found_in(north, south)] == ["absent", "absent"]


@settings(max_examples=20)
@given(st.integers(0, 10_000), st.lists(st.integers(5, 300), min_size=2, max_size=5))
def test_samples_of_one_population_never_disagree(seed, sizes):
    rng = np.random.default_rng(seed)
    frames = [
        hospital(seed + k, rows).assign(
            died=np.arange(rows) % 2,
            visits=rng.poisson(1.5, rows),
            gain=rng.lognormal(8, 1.5, rows) * (rng.random(rows) < 0.1),
            balance=rng.normal(0, 3, rows).round(),
            trend=rng.integers(-1, 2, rows),
        )
        for k, rows in enumerate(sizes)
    ]
    assert found_in(*frames) == []


def test_no_value_but_a_mark_is_told_and_none_of_few_rows():
    weights = np.linspace(50, 100, 40)
    assert piles_in(np.r_[weights, [777] * 20], 5) is None
    assert piles_in(np.r_[weights, [999] * 10], 11) is None
    assert piles_in(np.r_[weights[:10], [999] * 20], 11) is None
    assert piles_in(np.r_[weights, [999] * 11], 11).counts == {"999": 11}


def test_signals_in_another_unit_are_named():
    def site(std):
        form = {"kind": "signal", "shape": (1, 9), "channels": [Moments(count=9, std=std)]}
        return Description(examples=9, shares_test_set=False, classes=("a", "b"), **form)

    (found,) = disagreements({"a": site(0.2), "b": site(0.5), "c": site(240)}, None)
    assert (found.sites, "480 times larger" in found.text) == (("c",), True)


def printed_yaml(text):
    lines = text[text.index("\ndataset:\n") + 1 :].splitlines()
    return "\n".join([lines[0], *(line for line in lines[1:] if line.startswith("  "))])


def two_files(folder, north, south):
    folder.mkdir(exist_ok=True)
    saved(north, folder / "north.csv")
    saved(south, folder / "south.csv")
    dataset = {"name": "csv", "path": ".", "label": "died", "groups": ["sex"]}
    sites = {"north": "north.csv", "south": "south.csv"}
    (folder / "study.yaml").write_text(yaml.safe_dump({"dataset": dataset | {"sites": sites}}))
    return folder / "study.yaml"


def as_another_system_exports(frame):
    return frame.assign(
        died=frame.died.map({1: "yes", 0: "no"}),
        sex=frame.sex.map({"F": "Female", "M": "Male"}),
        glucose=(frame.glucose / 18.016).fillna(0),
        weight=frame.weight.fillna(-1),
    ).rename(columns={"glucose": "glc", "age": "Age"})


@pytest.fixture
def south():
    return every(7, "glucose", np.nan)(every(4, "weight", np.nan)(hospital(1)))


def test_a_newcomer_reaches_the_right_model_by_pasting_what_check_prints(command, tmp_path, south):
    study = two_files(tmp_path / "real", hospital(0), as_another_system_exports(south))
    refused = command("check", study)
    assert refused.status == 2
    (line,) = (line for line in printed_yaml(refused.err).splitlines() if line.startswith("    south:"))
    study.write_text(study.read_text().replace("    south: south.csv", line))
    passed = command("check", study)
    assert (passed.status, "probably" in passed.out) == (0, False)
    clean = two_files(tmp_path / "clean", hospital(0), south)
    runs = [fairfl.run(file, settings=SHORT, out=file.parent / "run") for file in (study, clean)]
    assert_same_weights(*runs, atol=1e-5)


def test_a_printed_line_builds_on_the_keys_that_a_site_has():
    own = {"path": "s.csv", "rename": {"Z": "glc"}, "multiply": {"weight": 2}, "recode": {"sex": {"2": "W"}}}
    dataset = {"name": "csv", "path": ".", "label": "died", "sites": {"n": "n.csv", "s": own}}
    south = hospital(1).rename(columns={"glucose": "glc"}).assign(weight=hospital(1).weight * 1000)
    sites = {"n": described(hospital(0)), "s": described(mapped("sex", {"F": "W", "M": "M"})(south))}
    printed = cross_check(Experiment(dataset=dataset), sites, deployed=False)[-1]
    assert yaml.safe_load(printed_yaml(printed))["dataset"]["sites"]["s"] == own | {
        "rename": {"Z": "glucose"},
        "multiply": {"weight": 0.002},
        "recode": {"sex": {2: "F", "W": "F"}},
    }


def test_one_file_with_a_site_column_gets_keys_for_all_its_rows(tmp_path):
    south = every(4, "weight", -1)(mapped("died", {1: "yes", 0: "no"})(hospital(1)))
    file = saved(pd.concat([hospital(0).assign(at="n"), south.assign(at="s")]), tmp_path / "all.csv")
    dataset = {"name": "csv", "path": file, "label": "died", "site": "at"}
    with pytest.raises(fairfl.UserError) as refused:
        fairfl.check(settings={"dataset": dataset})
    checked = fairfl.check(
        settings={"dataset": dataset | yaml.safe_load(printed_yaml(str(refused.value)))["dataset"]}
    )
    assert list(checked["counts"]["train"]["s"]) == ["0", "1"]
    assert not any("probably" in warning for warning in checked["warnings"])


def test_labels_that_no_two_sites_share_stop_the_run_unless_meant(tmp_path):
    study = two_files(tmp_path, hospital(0), mapped("died", {1: "burn", 0: "fracture"})(hospital(1)))
    with pytest.raises(fairfl.UserError, match=r"clients\.disjoint_labels: true"):
        fairfl.run(study, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
    summary = fairfl.run(study, settings=SHORT | {"clients.disjoint_labels": True}, out=tmp_path / "run")
    assert not any("'died'" in warning for warning in summary["warnings"])


def test_warnings_are_on_the_report_and_an_absent_column_is_missing(tmp_path):
    south = hospital(1).assign(glucose=hospital(1).glucose / 18)
    absent = two_files(tmp_path / "a", hospital(0), south.drop(columns="lactate"))
    empty = two_files(tmp_path / "b", hospital(0), south.assign(lactate=np.nan))
    runs = [fairfl.run(file, settings=SHORT, out=file.parent / "run") for file in (absent, empty)]
    assert_same_weights(*runs)
    text = Page(runs[0]["folder"] / "report.html").text
    assert "no column 'lactate' at south" in text
    assert "south: {path: south.csv, multiply: {glucose: 18.016}}" in text


def test_under_epsilon_only_the_noised_figures_are_compared(tmp_path):
    south = every(9, "weight", -1)(hospital(1, 3000))
    study = two_files(tmp_path, hospital(0, 3000), south.assign(age=south.age * 365.25))
    private = SHORT | {"privacy.epsilon": 8, "training.rounds": 1, "training.batch_size": 1024}
    assert not any("probably" in each for each in fairfl.check(study, settings=private)["warnings"])
    told = "\n".join(fairfl.run(study, settings=private, out=tmp_path / "run")["warnings"])
    assert ("with privacy noise" in told, "in days there" in told, "'weight'" in told) == (True, True, False)


def test_a_deployed_site_is_told_the_lines_for_its_own_file(tmp_path, monkeypatch, south):
    clean = fairfl.run(
        two_files(tmp_path / "clean", hospital(0), south), settings=SHORT, out=tmp_path / "run"
    )
    federation = InProcess(tmp_path, monkeypatch, ["north", "south"])
    own = {"name": "csv", "label": "died", "groups": ["sex"]}
    files = {"north": hospital(0), "south": as_another_system_exports(south)}
    files = {site: str(saved(frame, tmp_path / f"{site}.csv")) for site, frame in files.items()}
    for site, file in files.items():
        federation.edit(site, dataset=own | {"path": file})
    with pytest.raises((fairfl.UserError, fairfl.RunFailed), match=r"site\.yaml of south") as refused:
        federation.submit(SHORT | {"dataset": own})
    assert not federation.run.checkpoint_file.exists()
    pasted = yaml.safe_load(printed_yaml(str(refused.value)))["dataset"]
    federation.edit("south", dataset=own | {"path": files["south"]} | pasted)
    assert_same_weights(federation.submit(SHORT | {"dataset": own}), clean, atol=1e-5)


# Each is one way in which a second hospital's export differs, and what the check prints for it.
EXPORTS = {
    "column-renamed": (lambda f: f.rename(columns={"glucose": "glc"}), "rename: {glc: glucose}"),
    "label-words": (mapped("died", {1: "yes", 0: "no"}), "recode: {died: {'no': 0, 'yes': 1}}"),
    "sex-words": (mapped("sex", {"F": "Female", "M": "Male"}), "recode: {sex: {Female: F, Male: M}}"),
    "other-unit": (lambda f: f.assign(glucose=f.glucose / 18.016), "multiply: {glucose: 18.016}"),
    "minus-one": (lambda f: f.fillna({"weight": -1}), "missing: {weight: [-1]}"),
    "never-measured": (lambda f: f.assign(glucose=0), "missing: {glucose: [0]}"),
}


@pytest.mark.parametrize("case", EXPORTS)
def test_the_printed_yaml_as_a_second_file_gives_the_clean_files_inputs(command, tmp_path, south, case):
    spoil, words = EXPORTS[case]
    study = two_files(tmp_path, hospital(0), spoil(south))
    result = command("check", study)
    assert (result.status, words in result.out + result.err) == (2 if case == "label-words" else 0, True)
    (tmp_path / "mend.yaml").write_text(printed_yaml(result.out + result.err))
    clean = south.assign(glucose=np.nan) if case == "never-measured" else south
    found = []
    for files in ([study, tmp_path / "mend.yaml"], [two_files(tmp_path / "clean", hospital(0), clean)]):
        sites, schema = federation_of(load_experiment(files, {}).dataset)
        found.append((schema.groups, inputs_of(sites["south"], schema)))
    assert found[0][0] == found[1][0]
    np.testing.assert_allclose(found[0][1], found[1][1], atol=1e-5)


@pytest.mark.parametrize("case", [*EXPORTS, "column-absent", "clean"])
def test_exports_modelled_on_real_ones(command, case):
    words = EXPORTS[case][1] if case in EXPORTS else {"column-absent": "no column 'crp' at south"}.get(case)
    result = command("check", require(DATA.parent / "cases") / case / "experiment.yaml")
    assert result.status == (2 if case == "label-words" else 0)
    assert words in result.out + result.err if words else "probably" not in result.out
