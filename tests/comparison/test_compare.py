import json
import os
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest

from fairfl_flower import UserError
from fairfl_flower.comparison import compare, processes
from fairfl_flower.comparison.folder import locked
from fairfl_flower.runtime.experiments import load_experiment
from fairfl_flower.spreadsheet import read_csv
from tests.report.pages import Page
from tests.support import QUICK, ROOT, as_flags, assert_same_weights

WITNESS, FLAKY, STUCK = (f"tests.comparison.methods:{name}" for name in ("Witness", "Flaky", "Stuck"))
ARGUMENTS = {"strategies": ["mwr", WITNESS], "seeds": 2, "settings": QUICK | {"runtime.workers": 2}}


def run_in(folder):
    return json.loads((folder / "summary.json").read_text()) | {"folder": folder}


def witnesses(folder):
    return [run_in(folder / "tests.comparison.methods_Witness" / f"seed-{seed}") for seed in (0, 1)]


def written(folder):
    return {path: path.stat().st_mtime_ns for path in folder.glob("*/seed-*/**/*")}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    progress = []
    out = tmp_path_factory.mktemp("compared")
    result = compare(**ARGUMENTS, out=out, on_round=lambda *step: progress.append(step))
    assert not result["failed"]
    assert progress == sorted(progress)
    assert progress[-1] == (12, 12)
    return out


def test_a_run_gives_the_same_numbers_alone(finished, quick_run):
    inside, alone = run_in(finished / "mwr" / "seed-1"), quick_run({"seed": 1})
    assert_same_weights(inside, alone)
    assert inside["sites"] == alone["sites"]
    for name in ("history.csv", "traces.csv", "config.yaml"):
        assert (inside["folder"] / name).read_text() == (alone["folder"] / name).read_text()


def test_methods_share_each_seeds_split_noise_and_starting_model(finished):
    def start(run):
        """The starting model's loss at each site depends on all three."""
        return [row["loss"] for row in read_csv(run["folder"] / "history.csv") if row["round"] == "0"]

    first, second = witnesses(finished)
    assert len(start(first)) == 3
    assert start(first) == start(run_in(finished / "mwr" / "seed-0"))
    assert start(second) == start(run_in(finished / "mwr" / "seed-1")) != start(first)
    assert first["outcome"]["start"] != second["outcome"]["start"]


def test_each_run_has_a_process_of_its_own_which_ends(finished):
    pids = {run["outcome"]["pid"] for run in witnesses(finished)}
    assert len(pids) == 2
    assert not any(map(psutil.pid_exists, pids))


def test_started_again_it_keeps_finished_runs_and_adds_the_rest(finished, tmp_path):
    out = shutil.copytree(finished, tmp_path / "out", ignore=shutil.ignore_patterns("checkpoints"))
    before = written(out)
    result = compare(strategies=["mwr"], seeds=3, settings=QUICK, out=out)
    assert before.items() < written(out).items()
    assert {row["seeds"] for row in result["rows"]} == {3}


@pytest.mark.parametrize(
    ("strategy", "changed"), [("mwr", "strategy.eta"), ("mwr", "training.lr"), ("fedavg", "training.lr")]
)
def test_a_folder_with_other_settings_is_refused(finished, strategy, changed):
    before = written(finished), (finished / "comparison.json").read_text()
    with pytest.raises(UserError, match=f"holds runs with another {changed}"):
        compare(strategies=[strategy], seeds=2, settings=QUICK | {changed: 0.5}, out=finished)
    assert (written(finished), (finished / "comparison.json").read_text()) == before


def test_a_folder_in_use_or_with_other_contents_is_refused(finished):
    with locked(finished), pytest.raises(UserError, match="still going"):
        compare(**ARGUMENTS, out=finished)
    for out in (finished / "mwr" / "seed-0", finished / "report.html"):
        with pytest.raises(UserError, match="is not a comparison"):
            compare(**ARGUMENTS, out=out)


@pytest.mark.parametrize(("trouble", "message"), [("raise", "out of luck"), ("die", "Its process died")])
def test_it_carries_on_past_a_failed_run_and_later_resumes_it(
    command, monkeypatch, tmp_path, trouble, message
):
    arguments = [
        "compare",
        *as_flags(QUICK),
        "--strategies",
        f"{FLAKY}, fedavg",
        "--seeds",
        1,
        "--out",
        "out",
    ]
    monkeypatch.setenv("TROUBLE", trouble)
    # A killed run cannot clear its keys away.
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    result = command(*arguments)
    assert (result.status, message in result.err, "With one seed" in result.out) == (1, True, True)
    assert message in Page(tmp_path / "out" / "report.html").text

    flaky = tmp_path / "out" / "tests.comparison.methods_Flaky" / "seed-0"
    first_round = flaky / "checkpoints" / "rounds" / "1.safetensors"
    before = first_round.stat().st_mtime_ns
    monkeypatch.delenv("TROUBLE")
    assert command(*arguments, "--set", "runtime.quorum=1").status == 0
    assert first_round.stat().st_mtime_ns == before
    assert "quorum: 1" in (flaky / "config.yaml").read_text()
    assert_same_weights(run_in(flaky), run_in(tmp_path / "out" / "fedavg" / "seed-0"))
    assert "did not complete" not in Page(tmp_path / "out" / "report.html").text


def test_the_command_with_an_axis_and_tensorboard(command, tmp_path):
    flags = ["--strategies", "fedavg", "--seeds", 1, "--vary", "clients.partition.sizes=[1, 1, 1], [3,2,1]"]
    result = command("compare", *as_flags(QUICK), *flags, "--out", "out", "--tensorboard", "logs")
    assert result.status == 0
    unequal = run_in(tmp_path / "out" / "clients.partition.sizes=_3,_2,_1_" / "fedavg" / "seed-0")
    accuracy = sum(site["accuracy"] for site in unequal["sites"].values()) / 3
    assert f"Accuracy fedavg {100 * accuracy:.1f}" in " ".join(result.out.partition("[3, 2, 1]")[2].split())
    assert len(list(tmp_path.glob("logs/out/*/fedavg/seed-0/events.*"))) == 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--vary", "training.lr"], "give a list of values"),
        (["--vary", "training.lr=[1"], "--vary training.lr=[1: write KEY=A,B"),
        (["--vary", "seed=1", "--vary", "seed=2"], "given twice"),
        (["--tensorboard", "logs"], "'tensorboard' extra"),
    ],
)
def test_the_command_refuses_mistakes_before_any_run(command, monkeypatch, tmp_path, flags, message):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    result = command("compare", *flags, "--out", "out")
    assert (result.status, message in result.err) == (2, True)
    assert not (tmp_path / "out").exists()


def test_runs_fill_the_cores_but_take_turns_on_a_gpu(monkeypatch):
    def parallelism(workers=None, **runtime):
        return processes._parallelism([load_experiment(settings={"runtime": runtime})], workers)

    monkeypatch.setattr(processes, "usable_cores", lambda: 8)
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    assert parallelism(device="cpu")[0] == 8
    assert parallelism(3, device="cpu")[0] == 3
    assert parallelism(device="cpu", threads=4) == (2, False)
    assert parallelism(3, device="auto") == (1, False)


@pytest.mark.parametrize("ending", ["Ctrl-C", "killed"])
def test_no_process_or_key_outlives_it(tmp_path, ending):
    code = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler);"
        "from fairfl_flower.comparison import compare;"
        f"compare(strategies=['{STUCK}'], seeds=3, settings={ARGUMENTS['settings']}, out='out')"
    )
    parent = subprocess.Popen(
        [sys.executable, "-c", code],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(ROOT), "TMPDIR": str(tmp_path)},
        stderr=subprocess.PIPE,
        start_new_session=True,
    )
    try:
        deadline = time.monotonic() + 300
        while len(list(tmp_path.glob("*.pid"))) < 2:
            assert parent.poll() is None
            assert time.monotonic() < deadline
            time.sleep(0.1)
        assert len(list(tmp_path.glob(".fairfl-keys-*"))) == 2
        os.killpg(parent.pid, signal.SIGINT) if ending == "Ctrl-C" else parent.kill()
        # The pipe closes only when the last process that holds it has ended.
        _, error = parent.communicate(timeout=60)
    finally:
        parent.kill()
    assert not list(tmp_path.glob(".fairfl-keys-*"))
    assert (b"the same command again" in error) == (ending == "Ctrl-C")
