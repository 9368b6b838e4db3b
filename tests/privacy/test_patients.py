"""`privacy.unit: patient`: one patient, with any number of records, moves no release past its noise."""

import json
import logging
import shutil

import numpy as np
import pandas as pd
import pytest
import torch

import fairfl_flower
from fairfl_flower import UserError
from fairfl_flower.clients import private_training
from fairfl_flower.clients.closing import VALIDATION_SCORES
from fairfl_flower.clients.private_release import Guarded, PrivateRelease
from fairfl_flower.datasets.examples import Examples
from fairfl_flower.datasets.simulated import simulated_sites
from fairfl_flower.datasets.splitting.layout import NEW
from fairfl_flower.deploy.bundle import Bundle
from fairfl_flower.deploy.site_data import check_site
from fairfl_flower.privacy import curator, noise
from fairfl_flower.privacy.curator import Curator
from fairfl_flower.privacy.ledger import LEDGER_FILE
from fairfl_flower.privacy.plan import GROUP_SIZES, TRAINING_COUNTS, Planned
from fairfl_flower.privacy.splits import drawn_apart
from fairfl_flower.privacy.units import Owners
from fairfl_flower.runtime.experiments import load_experiment
from tests.privacy.outside import Site
from tests.privacy.sites import PRIVATE, unlimited
from tests.privacy.test_gate import schema_of, stays, training
from tests.report.pages import Page
from tests.support import ROOT
from tests.tables.made import clinic, federation, saved

BY_PATIENT = {"privacy.unit": "patient"}
OWN = {"drop": ["hiv"], "patient": "person", "split": "part"}


def frequent(parts):
    """One patient's twenty stays, all alike but for a ward of its own each."""
    wards = [f"attic {letter}" for letter in "abcdefghijklmnopqrst"]
    alike = {"age": 89, "weight": 120.0, "sex": "F", "outcome": "well", "hiv": "no", "person": 999}
    return pd.DataFrame(alike | {"ward": wards, "part": np.resize(parts, 20)})


def moves(tmp_path, monkeypatch, parts, unit):
    """By how many sensitivities each release of a whole run differs between sites with and without them."""
    # Every split is given, so that no draw differs. The others have one record, or two that are the same.
    table = stays(450).assign(person=np.arange(450), part=["train", "validation", "test"] * 150)
    table, answers, seen = pd.concat([table, table[:90]]), [], {}
    monkeypatch.setattr(curator, "gaussian", lambda std, *shape: torch.zeros(shape))
    monkeypatch.setattr(private_training, "gaussian", lambda std, *shape: torch.zeros(shape))
    noised, step = Curator.noised, private_training.take_step

    def note(self, what, sums, sensitivity, **more):
        seen[name].append((what, self.planned(what).split, sums / sensitivity))
        answer = noised(self, what, sums, sensitivity, **more)
        # Later releases build on earlier ones, so the neighbour gets the same answers.
        return answers.pop(0) if name == "with" else answers.append(answer) or answer

    def note_step(local, optimizer):
        summed = torch.cat([each.grad.flatten() for each in local.model.parameters()]) * len(local.train)
        seen[name].append(("gradient", "train", summed.double().numpy() / 0.01))
        step(local, optimizer)

    monkeypatch.setattr(Curator, "noised", note)
    monkeypatch.setattr(private_training, "take_step", note_step)
    asked = {"privacy": {"epsilon": 100, "unit": unit, "max_grad_norm": 0.01}, "dataset.groups": ["sex"]}
    asked |= {"strategy.name": "fedminmax", "decision": {"positive": "ill", "calibrate": True}}
    for name, rows in {"without": table, "with": pd.concat([table, frequent(parts)])}.items():
        seen[name], site = [], Site(tmp_path / name, rows, OWN | {"features": ["age", "weight"]})
        schema = schema_of(site.describe(asked))
        request = training(schema, weights=np.ones(4))
        for kind, more in [("query", "group_sizes"), ("train", None), ("query", VALIDATION_SCORES)]:
            assert isinstance(site.ask(kind, schema, **request, topic=more), dict)
        assert isinstance(site.ask("evaluate", schema, **request), dict)
    return [
        (what, split, np.linalg.norm(more - fewer))
        for (what, split, fewer), (_, _, more) in zip(seen["without"], seen["with"], strict=True)
    ]


@pytest.mark.parametrize(
    ("parts", "paid_in"), [("train", "train"), ("train validation", "validation"), ("train test", "test")]
)
def test_a_patient_moves_the_releases_of_one_split_by_no_more_than_a_record_would(
    tmp_path, monkeypatch, parts, paid_in
):
    found = moves(tmp_path, monkeypatch, parts.split(), "patient")
    assert len(found) == 14
    for what, split, moved in found:
        assert (0.3 < moved <= 1 + 1e-4) if split == paid_in else moved < 1e-4, what


def test_by_record_the_same_patient_moves_them_much_further(tmp_path, monkeypatch):
    found = moves(tmp_path, monkeypatch, ["train", "validation", "test"], "record")
    assert min(moved for _, _, moved in found) > 2


def test_each_patient_counts_once_in_sizes_counts_and_means(tmp_path, monkeypatch):
    monkeypatch.setattr(curator, "gaussian", lambda std, *shape: torch.zeros(shape))
    # 200 ill patients with one record, and 100 with four, of which one is ill.
    table = clinic(600).assign(person=[*range(200), *np.repeat(range(200, 300), 4)], part="train")
    table["outcome"] = ["ill"] * 200 + ["ill", "well", "well", "well"] * 100
    table = pd.concat([table, clinic(20).assign(person=range(300, 320), part=["val", "test"] * 10)])
    sites, schema = federation(saved(table, tmp_path / "a.csv"), {"count": 1}, patient="person", split="part")
    keeper = unlimited([GROUP_SIZES, TRAINING_COUNTS, Planned("vector")])
    keeper.unit = "patient"
    release = PrivateRelease(curator=keeper, splits={"train": Examples.of(sites["site-0"], "train", schema)})
    train = Guarded("train", schema, 300)
    assert release.group_sizes(train).tolist() == [225, 75]
    counts = release.counts(train, lambda part: torch.tensor([[1.0, 0.0]] * len(part)))
    assert (counts.n.tolist(), counts.correct.tolist()) == ([225, 75], [225, 0])
    assert release.mean("vector", train, lambda values: torch.full((len(values), 1), 0.75)) == 0.75


def test_a_patient_brings_one_category_name_however_many_they_hold(tmp_path, monkeypatch):
    counted, noised = {}, Curator.noised
    monkeypatch.setattr(
        Curator,
        "noised",
        lambda self, what, sums, *more: counted.update({what: sums}) or noised(self, what, sums, *more),
    )
    table = pd.concat([stays(60).assign(person=range(60), part="train"), frequent(["train"])])
    shares = {"test_share": 1e-9, "validation_share": 0}
    site = Site(tmp_path / "site", table, OWN | {"features": ["ward"]} | shares)
    site.describe(BY_PATIENT | {f"dataset.{key}": share for key, share in shares.items()})
    assert counted["category names"].sum() == counted["training size"] == 61


def test_a_sample_holds_all_records_of_a_patient_or_none():
    owners = Owners(np.repeat(np.arange(1000), np.arange(1000) % 5 + 1))
    chosen = owners.records_of(patients := noise.poisson_sample(len(owners), 0.3))
    assert owners.shares[chosen].sum() == pytest.approx(len(patients))
    assert set(owners.of_record[chosen]) == set(patients)


def test_a_run_reports_its_unit_and_samples_patients(quick_run, tmp_path):
    table = clinic(3000).assign(person=np.arange(3000) // 5)
    own = {"name": "csv", "path": saved(table, tmp_path / "a.csv"), "label": "outcome", "patient": "person"}
    settings = PRIVATE | BY_PATIENT | {"dataset": own, "clients.count": 1, "training.batch_size": 150}
    summary = quick_run(settings | {"training.rounds": 1})
    spent, site = summary["privacy"]["site-0"], summary["sites"]["site-0"]
    assert (spent["unit"], spent["all_runs"]["unit"]) == ("patient", "patient")
    assert site["training_examples"] == pytest.approx(0.72 * 600, abs=70)
    assert spent["training"]["steps"] == -(-site["training_examples"] // 150)
    text = Page(summary["folder"] / "report.html").text
    assert "Every count is of patients" in text
    assert "protected less" not in text
    assert "not a patient" not in str(fairfl_flower.check(settings=settings)["warnings"])


def test_a_patient_is_in_one_split_though_the_run_that_is_continued_knew_no_patients(quick_run, tmp_path):
    table = clinic(200).assign(person=np.arange(200) // 4)
    own = {"name": "csv", "path": saved(table, tmp_path / "a.csv"), "label": "outcome"}
    settings = {"model.name": "linear", "clients.count": 1, "training.rounds": 1}
    earlier = quick_run(settings | {"dataset": own | {"drop": ["person"]}})["folder"]
    later = {"dataset": own | {"patient": "person"}, "model.continue_from": earlier, "privacy.epsilon": 8}
    experiment = load_experiment(settings=settings | later | BY_PATIENT)
    (data,) = simulated_sites(experiment).values()
    splits = drawn_apart(data, experiment.dataset, "secret", ()).rows
    assert sum(table.person[rows].nunique() for rows in splits.values()) == 50
    assert (data.layout.earlier.splits != NEW).all()


@pytest.mark.parametrize(
    ("settings", "words"), [(BY_PATIENT, "without epsilon"), (PRIVATE | BY_PATIENT, "dataset.patient")]
)
def test_the_unit_needs_epsilon_and_patients(quick_run, tmp_path, settings, words):
    with pytest.raises(UserError, match=words):
        quick_run(settings)
    assert not list(tmp_path.iterdir())


def test_a_site_can_demand_the_unit_and_takes_its_patients_from_its_own_file(tmp_path):
    site = Site(tmp_path / "site", stays(), {"drop": ["hiv", "part"]}, unit="patient")
    assert "only runs with privacy.unit: patient" in site.describe()
    assert "in its own file" in site.describe(BY_PATIENT | {"dataset.patient": "person"})
    assert site.ledger == []
    with pytest.raises(UserError, match=r"dataset\.patient"):
        check_site(Bundle.open(site.folder))


@pytest.mark.parametrize(("version", "unit"), [(1, "record"), (2, "patient")])
def test_earlier_runs_still_count_and_only_those_by_patient_protect_patients(tmp_path, caplog, version, unit):
    site = Site(tmp_path / "site", stays(), OWN, unit="patient")
    file = shutil.copytree(ROOT / f"tests/fixtures/ledger-v{version}", site.folder / "state") / LEDGER_FILE
    [earlier] = site.ledger
    with caplog.at_level(logging.WARNING):
        check_site(Bundle.open(site.folder))
    assert ("runs that protected records" in caplog.text) == (unit == "record")
    spent = site.describe(BY_PATIENT | {"privacy.epsilon": 1})["privacy"]
    assert (spent["unit"], spent["all_runs"]["unit"], spent["all_runs"]["runs"]) == ("patient", unit, 2)
    assert spent["all_runs"]["epsilon"] > 1.5
    stored = json.loads(file.read_text())
    assert [run["unit"] for run in stored["runs"].values()] == [unit, "patient"]
    assert (stored["format_version"], site.ledger[0]) == (2, earlier)
