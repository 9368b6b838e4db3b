"""What a site's own file decides, whatever the experiment says."""

import json
import logging
import shutil

import pytest

from fairfl_flower import RunFailed
from fairfl_flower.deploy.bundle import SiteFile
from fairfl_flower.deploy.provision import provision
from fairfl_flower.deploy.terms import on_own_terms
from fairfl_flower.runtime.experiments import load_experiment
from fairfl_flower.security.disclosure import WITHHELD, Declined
from tests.deploy.in_process import InProcess
from tests.tables.made import clinic, saved

OWN = {"name": "csv", "label": "outcome", "groups": ["sex", {"age": [40, 65]}]}
STUDY = {"dataset.name": "csv", "dataset.label": "outcome", "training.rounds": 2}


def site_file(dataset=(), **keys):
    dataset = OWN | {"path": "/own/stays.csv"} | dict(dataset)
    return SiteFile(format_version=1, name="north", server="localhost", dataset=dataset, **keys)


def accepted(settings, site=None):
    return on_own_terms(load_experiment(settings=STUDY | settings), site or site_file())


@pytest.fixture
def federation(tmp_path, monkeypatch):
    federation = InProcess(tmp_path, monkeypatch, ["north", "south"])
    for seed, site in enumerate(["north", "south"]):
        saved(clinic(80, seed), federation.bundle(site) / "stays.csv")
        federation.edit(site, dataset=OWN | {"path": "stays.csv"})
    return federation


def test_no_experiment_chooses_a_sites_files_or_hardware():
    elsewhere = {
        "dataset.path": "/other",
        "dataset.table": "../other.csv",
        "dataset.file": "other",
        "dataset.sites": {"north": "/other/north.csv"},
        "runtime.device": "cuda",
        "runtime.threads": 64,
    }
    experiment = accepted(elsewhere, site_file(device="cpu", threads=2))
    assert "other" not in experiment.model_dump_json()
    assert str(experiment.dataset.path) == "/own/stays.csv"
    assert (experiment.runtime.device, experiment.runtime.threads) == ("cpu", 2)


@pytest.mark.parametrize(
    ("settings", "objection"),
    [
        ({"dataset.name": "fashion-mnist", "dataset.label": None}, "its data is 'csv', not"),
        ({"dataset.name": "os:listdir"}, "its data is 'csv', not"),
        (
            {"model.name": "tests.support:linear"},
            "model.name 'tests.support:linear' is not among the imports",
        ),
        ({"strategy.name": "fairfl_flower:Method"}, "strategy.name 'fairfl_flower:Method' is not among"),
        ({"dataset.label": "ward"}, "dataset.label is 'outcome' in its site file, but 'ward'"),
        ({"dataset.groups": ["ward"]}, "'ward' is not among the dataset.groups"),
        ({"dataset.groups": ["age"]}, "offers 'age' only in bins"),
        ({"dataset.groups": [{"age": [40, 41]}]}, "offers 'age' only in bins"),
        ({"clients.devices.north.noise_std": 0.3}, "it is a real site"),
        ({"clients.devices.north.availability": 0.5}, "it is a real site"),
        ({"clients.adversaries.north.kind": "label-flip"}, "it is a real site"),
    ],
)
def test_a_site_declines_what_its_file_does_not_allow(settings, objection):
    with pytest.raises(Declined, match=objection):
        accepted(settings)


@pytest.mark.parametrize(
    "settings",
    [
        {"dataset.label": "OUTCOME", "dataset.groups": ["Sex", {"age": [65]}]},
        {"model.name": "tests.support:linear"},
        {"clients.devices.north.speed": 0.5, "clients.adversaries.south.kind": "invert"},
    ],
)
def test_and_accepts_what_it_does(settings):
    experiment = accepted(settings, site_file(imports=["tests.support:linear"]))
    asked = load_experiment(settings=STUDY | settings)
    assert (experiment.model, experiment.dataset.groups) == (asked.model, asked.dataset.groups)


def test_any_other_key_that_a_site_gives_must_be_the_experiments():
    site = site_file({"test_share": 0.5})
    assert accepted({"dataset.test_share": 0.5}, site).dataset.test_share == 0.5
    with pytest.raises(Declined, match=r"test_share is 0\.5 in its site file, but 0\.2 in the experiment"):
        accepted({}, site)


def test_a_simulated_site_reads_no_file_that_the_experiment_names():
    with pytest.raises(Declined, match=r"takes no dataset\.sites"):
        accepted({"dataset.sites": {"north": "/other/north.csv"}}, site_file(simulated=True))


def test_columns_that_either_side_keeps_from_the_model_stay_out(federation):
    for seed, site in enumerate(["north", "south"]):
        table = clinic(80, seed).assign(mrn=range(80), person=range(80))
        saved(table, federation.bundle(site) / "stays.csv")
        federation.edit(site, dataset=OWN | {"path": "stays.csv", "patient": "mrn", "drop": ["ward"]})
    summary = federation.submit(STUDY | {"dataset.patient": "person", "dataset.drop": ["age", "bed"]})
    features = json.loads((summary["folder"] / "schema.json").read_text())["features"]
    assert [feature["name"] for feature in features] == ["weight", "sex"]


def test_a_readers_error_stays_in_the_sites_log(federation, caplog):
    saved(
        clinic(80).astype({"age": object}).assign(age=["Jane Roe", *range(79)]),
        federation.bundle("south") / "stays.csv",
    )
    with caplog.at_level(logging.ERROR), pytest.raises(RunFailed, match=f"south: {WITHHELD}"):
        federation.submit(STUDY | {"runtime.quorum": 1})
    assert "Jane Roe" in caplog.text
    for file in filter(lambda path: path.is_file(), federation.run.path.rglob("*")):
        assert b"Jane Roe" not in file.read_bytes()
        assert b"stays.csv" not in file.read_bytes()


def test_an_import_runs_only_where_the_site_allows_it(federation):
    federation.edit("north", imports=["own_network:build"], threads=7)
    (federation.bundle("north") / "own_network.py").write_text(
        "import torch\nfrom tests.support import linear\nthreads = set()\n"
        "def build(shape, classes):\n    threads.add(torch.get_num_threads())\n"
        "    return linear(shape, classes)\n"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(federation.bundle("north"))
        summary = federation.submit(STUDY | {"model.name": "own_network:build"})
        import own_network
    assert list(summary["sites"]) == ["north"]
    assert "'own_network:build' is not among the imports" in summary["notes"][-1]
    assert 7 in own_network.threads
    (asked,) = (federation.bundle("south") / "state").glob("*/experiment.json")
    assert json.loads(asked.read_text())["model"]["name"] == "own_network:build"


def test_data_that_changes_during_a_run_is_declined(federation):
    def append_a_row(finished):
        if finished == 1:
            saved(clinic(81, seed=1), federation.bundle("south") / "stays.csv")

    federation.after_round = append_a_row
    failures = [event for event in federation.submit(STUDY)["events"] if event["kind"] == "failed"]
    assert [(event["round"], event["site"]) for event in failures] == [(2, "south"), (3, "south")]
    assert "its data has changed since the run began" in failures[0]["text"]
    federation.after_round = lambda finished: None
    assert federation.submit(STUDY)["sites"]["south"]["accuracy"] is not None


def test_a_sites_privacy_budget_outlasts_runs_and_keys(federation):
    federation.edit("north", privacy={"epsilon": 10})
    study = STUDY | {"strategy.name": "fedavg", "training.batch_size": 16, "runtime.quorum": 1}
    with pytest.raises(RunFailed, match=r"north: It has a privacy budget"):
        federation.submit(study)
    private = study | {"privacy.epsilon": 8}
    assert 0 < federation.submit(private)["privacy"]["north"]["epsilon"] <= 8

    list(provision(federation.path, rekey=["north"]))
    shutil.copytree(
        federation.path / "new-keys" / "north" / "1", federation.bundle("north"), dirs_exist_ok=True
    )
    federation.edit("north", privacy={"epsilon": 8})
    with pytest.raises(RunFailed, match=r"north.* budget"):
        federation.submit(private)
