"""How `fairfl submit` ends."""

from contextlib import suppress
from types import SimpleNamespace

import pytest

from fairfl_flower.deploy import submit
from fairfl_flower.runtime.run_folder import RunFolder
from tests.deploy.in_process import InProcess
from tests.support import as_flags
from tests.tables.made import clinic, saved

STUDY = {
    "dataset.name": "csv",
    "dataset.label": "outcome",
    "training.rounds": 3,
    "runtime.connect_timeout": 1,
}


@pytest.fixture
def federation(tmp_path, monkeypatch):
    """As on a SuperLink, the command learns of the ServerApp's failure from the run folder alone."""
    federation = InProcess(tmp_path, monkeypatch, ["north", "south"])
    for seed, site in enumerate(["north", "south"]):
        saved(clinic(80, seed), federation.bundle(site) / "stays.csv")
        federation.edit(site, dataset={"name": "csv", "label": "outcome", "path": "stays.csv"})

    def start_run(files):
        federation.run = RunFolder.open(tmp_path / "run")
        with suppress(Exception):
            federation.resume()
        return 0

    control = SimpleNamespace(start_run=start_run, nodes=list, ending=lambda _: "failed", stop_run=id)
    monkeypatch.setattr(submit, "connect", lambda server: control)
    monkeypatch.setattr("fairfl_flower.cli.deploy.log_to_stderr", lambda: None)
    return federation


def submitted(command, settings):
    return command("submit", *as_flags(STUDY | settings), "--out", "run")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"model.name": "lenet5"}, "lenet5"),
        ({"strategy.name": "reputation", "training.output": "mean"}, "training.output must be last"),
        ({"dataset.label": "ward"}, "dataset.label is 'outcome' in its site file"),
    ],
)
def test_a_mistake_that_only_the_sites_reveal_exits_2_and_can_be_corrected(
    command, federation, mistake, message
):
    done = submitted(command, mistake)
    assert done.status == 2
    assert message in done.err
    assert "fairfl resume" not in done.err
    assert submitted(command, {}).status == 0


def test_absent_sites_are_no_mistake(command, federation):
    federation.away = {"north", "south"}
    done = submitted(command, {})
    assert done.status == 1
    federation.away = set()
    assert command(*done.err.partition("fairfl ")[2].split()).status == 0


def test_a_site_whose_state_is_damaged_is_named_on_the_last_line(command, federation):
    def damage(finished):
        for file in federation.bundle("south").glob("state/*/memory-1.safetensors"):
            file.write_bytes(b"")

    federation.after_round = damage
    done = submitted(command, {})
    assert done.status == 0
    assert "south was left out of rounds 2" in done.out.splitlines()[-1]
