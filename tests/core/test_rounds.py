"""The round loop: repeatability, faults, resuming, and what it leaves on disk."""

import errno
import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import psutil
import pytest
import torch

import fairfl_flower
from fairfl_flower import Local, Method, RunFailed, UserError
from fairfl_flower.clients import site as site_module
from fairfl_flower.datasets.examples import Examples
from fairfl_flower.datasets.schema import agree, describe
from fairfl_flower.datasets.simulated import simulated_sites
from fairfl_flower.models import build_model, get_weights
from fairfl_flower.runtime.local_engine import workers_for
from fairfl_flower.runtime.local_grid import LocalGrid
from fairfl_flower.runtime.run_folder import RunFolder
from fairfl_flower.spreadsheet import read_csv
from tests.support import QUICK, ROOT, as_flags, assert_same_weights, weights_of


def with_dropout(shape, classes):
    layers = [torch.nn.Flatten(), torch.nn.Linear(64, 32), torch.nn.BatchNorm1d(32), torch.nn.Dropout()]
    return torch.nn.Sequential(*layers, torch.nn.Linear(32, classes))


def stop_after(last):
    def on_round(finished, planned):
        if finished == last:
            raise KeyboardInterrupt

    return on_round


def test_one_seed_gives_the_same_weights_whatever_the_processes_or_reply_order(quick_run, monkeypatch):
    settings = {"model.name": f"{__name__}:with_dropout"}
    first = quick_run(settings)
    torch.manual_seed(123)
    assert_same_weights(first, quick_run(settings | {"runtime.workers": 2}))
    pull = LocalGrid.pull_messages
    monkeypatch.setattr(LocalGrid, "pull_messages", lambda grid, ids: pull(grid, list(ids)[-1:]))
    assert_same_weights(first, quick_run(settings))
    with pytest.raises(AssertionError):
        assert_same_weights(first, quick_run(settings | {"seed": 1}))


def test_a_full_batch_round_of_fedavg_is_one_gradient_step_on_the_pooled_data(quick_run):
    settings = {"strategy.name": "fedavg", "clients.devices": {}, "clients.partition.sizes": [1, 2, 5]}
    summary = quick_run(settings | {"training.rounds": 1, "training.batch_size": 2000, "training.lr": 0.5})
    experiment = RunFolder.open(summary["folder"]).experiment
    sites = simulated_sites(experiment)
    schema = agree({name: describe(data) for name, data in sites.items()})
    batches = [next(Examples.of(data, "train", schema).batches(2000, seed=0)) for data in sites.values()]
    inputs, labels, _ = map(torch.cat, zip(*batches, strict=True))
    model = build_model(experiment.model, schema.shape, 10, seed=0)
    torch.nn.functional.cross_entropy(model(inputs), labels).backward()
    torch.optim.SGD(model.parameters(), lr=0.5).step()
    for name, array in get_weights(model).items():
        np.testing.assert_allclose(weights_of(summary)[name], array, atol=1e-6)


def test_the_test_split_steers_nothing(quick_run, monkeypatch):
    honest, of = quick_run(), Examples.of

    def relabel_test(data, split, schema):
        examples = of(data, split, schema)
        return replace(examples, labels=examples.labels[::-1].copy()) if split == "test" else examples

    monkeypatch.setattr(Examples, "of", relabel_test)
    scrambled = quick_run()
    assert scrambled["sites"] != honest["sites"]
    assert_same_weights(honest, scrambled)
    assert read_csv(honest["folder"] / "history.csv") == read_csv(scrambled["folder"] / "history.csv")


def test_history_files_each_model_under_the_round_that_made_it(quick_run):
    short, long = (read_csv(quick_run({"training.rounds": n})["folder"] / "history.csv") for n in (2, 3))
    assert [row["round"] for row in short] == [*"000111222"]
    assert short == long[:9]


def test_the_mean_output_is_the_mean_of_the_rounds_models(quick_run):
    models = [weights_of(quick_run({"training.rounds": n, "strategy.name": "fedavg"})) for n in (1, 2, 3)]
    for name, array in weights_of(quick_run({"training.output": "mean", "strategy.name": "fedavg"})).items():
        np.testing.assert_allclose(array, np.mean([model[name] for model in models], axis=0), atol=1e-7)


DAMAGE = {
    "not finite": lambda model: model | {"1.bias": model["1.bias"] * np.inf},
    "is float32 (1,)": lambda model: model | {"1.bias": model["1.bias"][:1]},
    "is float64": lambda model: model | {"1.bias": model["1.bias"].astype(float)},
    "is missing": lambda model: {name: array for name, array in model.items() if name != "1.bias"},
}


def damage_calls(monkeypatch, damage, calls):
    """Spoils the nth updates, counted from 0 over sites and rounds."""
    counter = iter(range(1000))
    spoil = lambda model: damage(get_weights(model)) if next(counter) in calls else get_weights(model)  # noqa: E731
    monkeypatch.setattr(site_module, "get_weights", spoil)


class WithoutSite1InRound2(Method):
    def select(self, round):
        return [site for site in self.federation.sites if (site, round.number) != ("site-1", 2)]


@pytest.mark.parametrize("fault", DAMAGE)
def test_a_bad_update_is_rejected_by_site_and_round(quick_run, monkeypatch, fault):
    expected = quick_run({"strategy.name": f"{__name__}:WithoutSite1InRound2"})
    damage_calls(monkeypatch, DAMAGE[fault], calls={4})
    summary = quick_run({"strategy.name": "fedavg"})
    (event,) = summary["events"]
    assert (event["site"], event["round"], event["kind"]) == ("site-1", 2, "rejected")
    assert "1.bias" in event["text"]
    assert fault in event["text"]
    assert_same_weights(summary, expected)


def test_below_quorum_the_run_fails_and_keeps_the_last_good_model(quick_run, monkeypatch, tmp_path):
    good = quick_run({"training.rounds": 1})
    damage_calls(monkeypatch, DAMAGE["not finite"], calls={3, 5})
    with pytest.raises(RunFailed, match=r"(?s)Round 2: 1 of 3 sites.*site-0.*not finite.*site-2"):
        quick_run(out=tmp_path / "failed")
    summary = json.loads((tmp_path / "failed" / "summary.json").read_text())
    assert (summary["status"], summary["rounds_completed"], summary["sites"]["site-0"]["wtpr"]) == (
        "failed",
        1,
        None,
    )
    assert_same_weights({"folder": tmp_path / "failed"}, good)


class Overflowing(Method):
    def aggregate(self, round, updates):
        return {name: array * np.float32("nan") for name, array in round.model.items()}


def test_a_method_cannot_store_a_broken_model(quick_run, tmp_path):
    with pytest.raises(RunFailed, match="Round 1: the aggregated model"):
        quick_run({"strategy.name": f"{__name__}:Overflowing"}, out=tmp_path / "run")
    assert all(np.isfinite(array).all() for array in weights_of({"folder": tmp_path / "run"}).values())


class Misspelling(Method):
    def select(self, round):
        return ["site0"]


class Forgetful(Method):
    def aggregate(self, round, updates):
        return None


class Unwritable(Method):
    def outcome(self, test):
        return {"tested": set(test)}


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("Misspelling", "'site0', which is not a site"),
        ("Forgetful", "not a dict"),
        ("Unwritable", "outcome.tested"),
    ],
)
def test_a_mistake_in_a_users_method_is_named(quick_run, method, message):
    with pytest.raises(RunFailed, match=message):
        quick_run({"strategy.name": f"{__name__}:{method}"})


def test_without_validation_every_example_is_trained_on(quick_run):
    summary = quick_run({"dataset.validation_share": 0, "dataset.rare_classes": {}})
    assert sum(site["training_examples"] for site in summary["sites"].values()) == 1797 - 539


def test_updates_on_disk_and_a_narrow_window_change_nothing(quick_run, monkeypatch):
    settings = {"model.name": f"{__name__}:with_dropout", "clients.count": 6}
    expected, under_way, pull = quick_run(settings), [], LocalGrid.pull_messages

    def counting(grid, ids):
        under_way.append(len(grid._replies))
        return pull(grid, ids)

    monkeypatch.setattr("fairfl_flower.federation.spool.IN_MEMORY_BYTES", 1)
    monkeypatch.setattr("fairfl_flower.runtime.simulation.usable_cores", lambda: 1)
    monkeypatch.setattr("fairfl_flower.runtime.simulation.SMALL_MODELS_BYTES", 0)
    monkeypatch.setattr(LocalGrid, "pull_messages", counting)
    assert_same_weights(quick_run(settings), expected)
    # After the hellos, which carry no model.
    assert max(under_way[1:]) == 4


def test_data_kept_on_the_device_gives_the_same_run(quick_run, monkeypatch):
    """The path that a GPU takes, run on the CPU."""
    streamed = quick_run()
    monkeypatch.setattr("fairfl_flower.datasets.examples._stays_on", lambda device, size: True)
    summary = quick_run()
    assert_same_weights(summary, streamed)
    assert len(simulated_sites(RunFolder.open(summary["folder"]).experiment)["site-0"].resident) == 3


@pytest.mark.parametrize(
    ("sites", "cores", "workers"), [(5, 2, 3), (4, 2, 2), (7, 2, 4), (5, 1, 1), (5, 4, 5), (999, 2, 2)]
)
def test_the_last_wave_of_sites_fills_the_cores(sites, cores, workers):
    assert workers_for(sites, cores) == workers


def test_bfloat16_is_close_to_float32_and_repeats(quick_run):
    exact, mixed = quick_run(), quick_run({"training.precision": "bfloat16"})
    assert_same_weights(mixed, quick_run({"training.precision": "bfloat16"}))
    assert_same_weights(mixed, exact, atol=0.01)
    with pytest.raises(AssertionError):
        assert_same_weights(mixed, exact)


class StuckSite(Local):
    def start(self, validation):
        if self.site == "site-2":
            time.sleep(600)


class Stuck(Method):
    local = StuckSite


def test_a_site_past_the_deadline_costs_only_its_own_update(quick_run):
    before = set(psutil.Process().children())
    settings = {"training.rounds": 1, "runtime.workers": 2, "runtime.round_timeout": 10}
    (event,) = quick_run(settings | {"strategy.name": f"{__name__}:Stuck"})["events"]
    assert (event["site"], event["round"], event["kind"]) == ("site-2", 1, "missing")
    assert set(psutil.Process().children()) <= before


class DyingSite(Local):
    def start(self, validation):
        os._exit(9)


class Dying(Method):
    local = DyingSite


def test_a_dead_worker_fails_the_run_with_advice(quick_run):
    with pytest.raises(RunFailed, match=r"runtime\.workers"):
        quick_run({"strategy.name": f"{__name__}:Dying", "runtime.workers": 2})


@pytest.mark.parametrize("last", [0, 2, 3])
def test_a_resumed_run_equals_an_uninterrupted_one(quick_run, tmp_path, last):
    settings = {"training.output": "mean"}
    with pytest.raises(KeyboardInterrupt):
        quick_run(settings, out=tmp_path / "run", on_round=stop_after(last))
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    resumed, whole = fairfl_flower.resume(moved), quick_run(settings)
    assert_same_weights(resumed, whole)
    for name in ("history.csv", "traces.csv", "groups.csv"):
        assert (moved / name).read_text() == (whole["folder"] / name).read_text()


def test_after_a_full_disk_sites_send_their_stored_replies(quick_run, tmp_path, monkeypatch):
    save = RunFolder.save_checkpoint

    def full_in_round_2(folder, checkpoint):
        if checkpoint["round"] == 2:
            raise OSError(errno.ENOSPC, "No space left on device")
        save(folder, checkpoint)

    whole, trained = quick_run(), []
    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, "save_checkpoint", full_in_round_2)
        with pytest.raises(RunFailed, match="No space left"):
            quick_run(out=tmp_path / "run")
    learn = Local.learn
    monkeypatch.setattr(Local, "learn", lambda local: trained.append(local.round) or learn(local))
    assert_same_weights(fairfl_flower.resume(tmp_path / "run"), whole)
    assert trained == [3, 3, 3]


def test_a_killed_run_resumes_and_its_workers_end(quick_run, tmp_path):
    settings = QUICK | {"training.rounds": 40, "runtime.workers": 2}
    command = [sys.executable, "-m", "fairfl_flower", "run", *as_flags(settings), "--out", tmp_path / "run"]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, cwd=ROOT, env=environment, stderr=subprocess.PIPE, text=True) as process:
        assert "Rounds: 2/40\n" in process.stderr
        process.send_signal(signal.SIGSTOP)
        workers = psutil.Process(process.pid).children()
        try:
            with pytest.raises(UserError, match="still going"):
                fairfl_flower.resume(tmp_path / "run")
        finally:
            process.kill()
        # The pipe ends once the workers, which inherited it, have gone too.
        process.stderr.read()
    assert len(workers) == 2
    assert_same_weights(fairfl_flower.resume(tmp_path / "run"), quick_run(settings))


@pytest.fixture
def stopped(quick_run, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        quick_run(out=tmp_path / "run", on_round=stop_after(1))
    return tmp_path / "run"


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-9], lambda data: data[:-1] + bytes([data[-1] ^ 1]), lambda _: b""]
)
def test_a_torn_checkpoint_is_named_and_not_loaded(stopped, damage):
    file = stopped / "checkpoints" / "server.safetensors"
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(UserError, match=r"server\.safetensors is damaged"):
        fairfl_flower.resume(stopped)


def test_a_changed_experiment_is_named_but_runtime_settings_may_change(stopped):
    config = stopped / "config.yaml"
    original = config.read_text()
    config.write_text(original.replace("lr: 0.03", "lr: 0.02"))
    with pytest.raises(UserError, match=r"has changed since the run began: training\.lr"):
        fairfl_flower.resume(stopped)
    config.write_text(original.replace("quorum: 0.5", "quorum: 1"))
    assert fairfl_flower.resume(stopped)["status"] == "completed"
