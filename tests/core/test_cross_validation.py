"""`dataset.folds`: who is tested when, what a fold may see, and how its results add up."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fairfl_flower
from fairfl_flower import UserError
from fairfl_flower.config import Experiment
from fairfl_flower.datasets.simulated import simulated_sites
from fairfl_flower.datasets.splitting.folds import assign_folds
from fairfl_flower.datasets.splitting.holdout import Units
from fairfl_flower.datasets.splitting.layout import Coded, Layout
from tests.core.test_resuming import refusal
from tests.core.test_rounds import stop_after
from tests.support import assert_same_weights, weights_of, write_idx_folder
from tests.tables.made import clinic, saved

FOLDS = 3


@pytest.fixture
def stays():
    """Most patients have two stays. The hut has one patient and the post two, all well."""
    table = clinic(124).assign(patient=[f"p{k // 2}" for k in range(120)] + ["h", "h", "q", "r"])
    table["ward"] = ["east"] * 60 + ["west"] * 60 + ["hut", "hut", "post", "post"]
    table.loc[120:, "outcome"] = "well"
    return table


@pytest.fixture
def study(stays, tmp_path):
    roles = {"label": "outcome", "site": "ward", "patient": "patient", "groups": ["sex"]}
    return {
        "dataset": {"name": "csv", "path": saved(stays, tmp_path / "stays.csv"), "folds": FOLDS, **roles},
        "clients.count": None,
        "model.name": "linear",
        "training.rounds": 2,
        "training.lr": 0.3,
    }


def sites_in(dataset, fold, **settings):
    return simulated_sites(Experiment(dataset=dataset | {"fold": fold}, **settings), fresh=True)


def rows_in(sites, *splits):
    return np.concatenate([data.rows[split] for data in sites.values() for split in splits])


def fold_of(summary, number):
    folder = summary["folder"] / "folds" / str(number)
    return json.loads((folder / "summary.json").read_text()) | {"folder": folder}


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 2)), min_size=1), st.integers(2, 7))
def test_patients_stay_whole_and_each_class_is_spread_evenly(rows, folds):
    patients, labels = np.array(rows).T
    patients = np.unique(patients, return_inverse=True)[1]
    units = Units.of(labels, Layout(np.zeros(len(rows), np.int8), patients=Coded(patients, ())))
    found = assign_folds(np.arange(len(rows)), units, folds, np.random.default_rng(0))
    by_patient = pd.DataFrame({"patient": patients, "fold": found, "class": units.labels[patients]})
    by_patient = by_patient.drop_duplicates()
    assert by_patient.patient.is_unique
    for _, part in [(None, by_patient), *by_patient.groupby("class")]:
        assert np.ptp(np.bincount(part.fold, minlength=folds + 1)[1:]) <= 1


def test_each_record_is_tested_once_by_a_fold_that_never_sees_its_patient(study, stays):
    tested = []
    for fold in range(1, FOLDS + 1):
        sites = sites_in(study["dataset"], fold)
        train, validation, test = (set(stays.patient[rows_in(sites, s)]) for s in sites["east"].rows)
        assert len(train) + len(validation) + len(test) == len(train | validation | test)
        tested += rows_in(sites, "test").tolist()
    assert sorted(tested) == list(stays.index)
    assert sorted(rows_in(sites_in(study["dataset"], None), "train", "validation")) == list(stays.index)


def test_a_published_test_split_joins_the_folds(tmp_path):
    dataset = {"name": "mnist", "path": write_idx_folder(tmp_path / "idx"), "folds": 2}
    folds = [sites_in(dataset, fold, clients={"count": 2}) for fold in (1, 2)]
    assert sorted(np.concatenate([rows_in(sites, "test") for sites in folds])) == list(range(300))
    assert "own splits do not apply" in " ".join(folds[0]["site-0"].notes)


def test_the_counts_are_those_of_each_folds_model_on_its_own_records(study, stays, quick_run):
    summary = quick_run(study)
    for fold in range(1, FOLDS + 1):
        rows = rows_in(sites_in(study["dataset"], fold), "test")
        predicted = fairfl_flower.predict(fold_of(summary, fold)["folder"], study["dataset"]["path"])
        stays.loc[rows, "predicted"] = [predicted[row]["prediction"] for row in rows]
    stays["right"] = stays.predicted == stays.outcome
    expected = stays.groupby(["ward", stays.outcome + "/" + stays.sex]).right.agg(["size", "sum"])
    found = {
        (site, group): [cell["n"], cell["correct"]]
        for site, results in summary["sites"].items()
        for group, cell in results["groups"].items()
        if cell["n"]
    }
    assert found == {key: list(counts) for key, counts in expected.iterrows()}
    assert summary["overall"]["accuracy"] == pytest.approx(stays.right.mean())
    assert [each["accuracy"] for each in summary["folds"]] == [
        fold_of(summary, fold)["overall"]["accuracy"] for fold in range(1, FOLDS + 1)
    ]
    assert summary["events"] == []


def test_nothing_that_a_fold_fits_depends_on_its_test_records(study, stays, quick_run):
    study |= {"strategy.name": "mwr", "training.site_offsets": True}
    before = quick_run(study)
    stays.loc[rows_in(sites_in(study["dataset"], 2), "test"), ["weight", "age"]] = [500.5, np.nan]
    saved(stays, study["dataset"]["path"])
    after = quick_run(study)
    first, second = fold_of(before, 2), fold_of(after, 2)
    assert_same_weights(first, second)
    for file in ("schema.json", "history.csv", "traces.csv"):
        assert (first["folder"] / file).read_text() == (second["folder"] / file).read_text()
    assert first["sites"]["east"]["logit_offsets"] == second["sites"]["east"]["logit_offsets"]
    assert first["overall"] != second["overall"]
    assert str(weights_of(fold_of(before, 1))) != str(weights_of(fold_of(after, 1)))


def test_one_fold_alone_is_that_fold_of_the_whole(study, quick_run):
    study |= {"strategy.name": "scaffold"}
    alone, whole = quick_run(study | {"dataset.fold": 3}), quick_run(study)
    assert_same_weights(alone, fold_of(whole, 3))
    assert alone["sites"] == fold_of(whole, 3)["sites"]


def test_it_resumes_to_the_same_results_from_a_fold_and_from_the_last_fit(study, quick_run, tmp_path):
    rounds = []
    whole = quick_run(study, on_round=lambda *progress: rounds.append(progress))
    assert rounds == [(finished, 8) for finished in range(9)]
    with pytest.raises(KeyboardInterrupt):
        quick_run(study, out=tmp_path / "run", on_round=stop_after(3))
    for stop in (4, 7):
        with pytest.raises(KeyboardInterrupt):
            fairfl_flower.resume(tmp_path / "run", on_round=stop_after(stop))
    resumed = fairfl_flower.resume(tmp_path / "run")
    assert_same_weights(resumed, whole)
    assert (resumed["sites"], resumed["folds"]) == (whole["sites"], whole["folds"])


def test_a_lost_fold_and_changed_data_are_named(study, stays, quick_run, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        quick_run(study, out=tmp_path / "run", on_round=stop_after(3))
    file = tmp_path / "run" / "folds" / "1" / "checkpoints" / "results.safetensors"
    file.rename(tmp_path / "kept")
    assert f"{file} is missing" in refusal(tmp_path / "run")
    (tmp_path / "kept").rename(file)
    stays.loc[0, "weight"] = 1
    saved(stays, study["dataset"]["path"])
    assert "have changed since the run began" in refusal(tmp_path / "run")


def test_compare_pairs_the_methods_on_every_record(study, stays, tmp_path):
    rounds = []
    found = fairfl_flower.compare(
        settings=study | {"dataset.folds": 2},
        seeds=1,
        out=tmp_path / "all",
        on_round=lambda *r: rounds.append(r),
    )
    assert (found["failed"], rounds[-1]) == ({}, (12, 12))
    for method in ("fedavg", "mwr"):
        summary = json.loads((tmp_path / "all" / method / "seed-0" / "summary.json").read_text())
        assert sum(cell["n"] for cell in summary["overall"]["groups"].values()) == len(stays)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"privacy.epsilon": 8}, "each record would enter 4 runs"),
        ({"privacy.likelihood_epsilon": 1}, "cannot go with privacy.likelihood_epsilon"),
        ({"dataset.split": "part"}, "either split or folds"),
        ({"dataset.folds": 1}, "greater than or equal to 2"),
        ({"dataset.folds": 10**9}, "less than or equal to 20"),
        ({"dataset.fold": 4}, "fold 4 needs folds"),
    ],
)
def test_what_cannot_be_cross_validated_is_refused(study, settings, message):
    with pytest.raises(UserError, match=message):
        fairfl_flower.check(settings=study | settings)
