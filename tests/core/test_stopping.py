"""Runs that their machine stops: a full disk, a damaged file or a dead process."""

import errno
import itertools
import os
import signal
import tempfile
import time

import pytest
from flwr.app import Error, Message

import fairfl_flower
from fairfl_flower import Local, Method, RunFailed, UserError
from fairfl_flower.runtime import local_grid
from tests.support import QUICK, as_flags, assert_same_weights
from tests.tables.made import clinic, saved

FULL = OSError(errno.ENOSPC, "No space left on device")
TINY = {"clients.count": 2, "training.rounds": 2, "model.name": "tests.support:linear"}


@pytest.fixture
def disk(monkeypatch):
    """Fails the writes whose number, counted from the call, is among `failing`."""

    def fill(failing):
        numbers = itertools.count()

        def sync(descriptor):
            if next(numbers) in failing:
                raise FULL

        monkeypatch.setattr(os, "fsync", sync)
        return numbers

    return fill


def test_whichever_write_fails_the_advice_leads_to_the_same_weights(quick_run, disk, tmp_path):
    writes = disk([])
    settings = TINY | {"training.rounds": 1, "strategy.name": "fedavg"}
    whole = quick_run(settings)
    for write in range(next(writes)):
        out = tmp_path / f"full-{write}"
        disk([write])
        with pytest.raises(
            (RunFailed, UserError), match=r"^Cannot write .*: No space left on device"
        ) as stop:
            quick_run(settings, out=out)
        resumable = str(stop.value).endswith(f"fairfl resume {out}")
        summary = fairfl_flower.resume(out) if resumable else quick_run(settings, out=out)
        assert_same_weights(summary, whole)
        assert summary["events"] == []
        assert (out / "report.html").exists()
        assert not (out / "error.txt").exists()


@pytest.mark.parametrize(("first", "status"), [(0, 2), (1, 2), (2, 1), (15, 1)])
def test_a_disk_that_stays_full_gives_one_message(command, disk, first, status):
    flags = [*as_flags(QUICK | TINY), "--out", "a run"]
    disk(range(first, 1000))
    done = command("run", *flags)
    assert (done.status, done.err.count("No space left on device")) == (status, 1)
    assert "Errno" not in done.err
    assert "last good model" not in done.err
    disk([])
    if status == 1:
        assert done.err.endswith("/a run'\n")
    assert (command("resume", "a run") if status == 1 else command("run", *flags)).status == 0


def test_a_private_sites_failed_write_stops_the_run_too(quick_run, disk):
    def fill(finished, planned):
        disk([1])

    with pytest.raises(RunFailed, match=r"Cannot write .*sites.*\n(.*\n)?.*fairfl resume"):
        quick_run(TINY | {"privacy.epsilon": 8, "strategy.name": "fedavg"}, on_round=fill)


def test_a_full_temporary_folder_is_named(quick_run, monkeypatch):
    def write(file, content):
        raise FULL

    monkeypatch.setattr(tempfile.SpooledTemporaryFile, "write", write)
    with pytest.raises(RunFailed, match=f"(?s)Cannot write {tempfile.gettempdir()}: No space.*fairfl resume"):
        quick_run(TINY)


def test_predict_on_a_full_disk_names_the_file(command, disk, quick_run, tmp_path):
    table = saved(clinic(), tmp_path / "a.csv")
    summary = quick_run(TINY | {"dataset": {"name": "csv", "path": table, "label": "outcome"}})
    disk([0])
    done = command("predict", summary["folder"], table, "--out", "new.csv")
    assert done.err.startswith("Error: Cannot write new.csv: No space left on device.")
    assert not list(tmp_path.glob("*new.csv*"))


def test_a_folder_left_before_the_run_began_gets_the_same_advice_from_both_commands(command, tmp_path):
    (tmp_path / "run" / "checkpoints").mkdir(parents=True)
    for done in (command("run", "--out", "run"), command("resume", "run")):
        assert done.status == 2
        assert "stopped before it began. Delete it" in done.err


def test_a_sites_file_that_is_damaged_during_the_run_stops_it(quick_run, tmp_path):
    def damage(finished, planned):
        for file in tmp_path.glob("*/checkpoints/sites/1/*/memory-1.safetensors"):
            file.write_bytes(b"")

    with pytest.raises(RunFailed, match=r"sites/1/\w+/memory-1\.safetensors is damaged"):
        quick_run(on_round=damage)


class DyingSite(Local):
    def start(self, validation):
        # Once the other worker waits for work.
        if self.site == "site-1":
            time.sleep(0.5)
            os._exit(9)


class Dying(Method):
    local = DyingSite


def test_a_dead_worker_gives_one_message_with_the_way_on(quick_run, tmp_path, capfd, monkeypatch):
    # As the command sets it. Without the pause the pool's SIGTERM races with our SIGKILL.
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    monkeypatch.setattr("multiprocessing.process.BaseProcess.kill", lambda process: process.join(1))
    try:
        with pytest.raises(RunFailed) as failure:
            quick_run(
                TINY | {"strategy.name": f"{__name__}:Dying", "runtime.workers": 2}, out=tmp_path / "run"
            )
    finally:
        signal.signal(signal.SIGTERM, before)
    assert "Traceback" not in capfd.readouterr().err
    assert str(failure.value).endswith(f"fairfl resume {tmp_path / 'run'}")


def test_a_dead_ray_actor_stops_the_run_instead_of_losing_an_update(quick_run, monkeypatch):
    deliver = local_grid._deliver

    def dying(app, message, context):
        dead = (message.metadata.group_id, context.node_id) == ("2", local_grid.FIRST_NODE)
        return Message(Error(0), reply_to=message) if dead else deliver(app, message, context)

    monkeypatch.setattr(local_grid, "_deliver", dying)
    with pytest.raises(RunFailed, match=r"(?s)process died.*fairfl resume"):
        quick_run()
