"""The reproduction's commands, and that the manual says what their results do."""

import re
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from filelock import FileLock

from fairfl_flower.datasets.examples import Examples
from fairfl_flower.datasets.simulated import simulated_sites
from fairfl_flower.datasets.source import Source
from fairfl_flower.inference.trained import TrainedModel
from fairfl_flower.runtime.experiments import load_experiment
from reproduce import __main__ as cli
from reproduce import findings, group_bias, loaders, plots, tables
from reproduce.runs import Run, Store, last_two, method
from tests.support import ROOT, write_idx_folder

TINY = Run("mnist", method("fedavg") | last_two(noise_std=0.5) | {"training.rounds": 1})


class Asked(Exception):
    pass


@pytest.fixture
def store(tmp_path):
    write_idx_folder(tmp_path / "data" / "MNIST")
    return Store(tmp_path / "data", tmp_path / "out")


@pytest.mark.parametrize("name", cli.EXPERIMENTS)
def test_every_run_is_a_valid_and_distinct_experiment(name):
    def stop(runs):
        raise Asked(*runs)

    with pytest.raises(Asked) as asked:
        cli.EXPERIMENTS[name](SimpleNamespace(summaries=stop))
    runs = asked.value.args
    experiments = {load_experiment(run.files, run.settings).model_dump_json() for run in runs}
    assert len(experiments) == len({run.name for run in runs}) == len(runs) > 1


def test_a_run_is_made_once_and_again_when_its_settings_change(store, capsys):
    first, again, other = store.summaries([TINY, TINY, TINY | {"seed": 1}])
    assert first == again
    assert other["seed"] == 1
    assert capsys.readouterr().err.count("Training mnist/") == 2


def test_a_runs_name_follows_its_files_settings_but_not_its_comments(monkeypatch, tmp_path):
    (tmp_path / "datasets").mkdir()
    monkeypatch.setattr("reproduce.runs.ROOT", tmp_path)
    names = []
    for text in ("training: {lr: 0.1}", "training: {lr: 0.1}  # tuned", "training: {lr: 0.2}"):
        TINY.files[0].write_text(text)
        names.append(TINY.name)
    assert names[0] == names[1] != names[2]


def test_a_copy_goes_on_to_the_next_run_while_another_holds_one(store, monkeypatch):
    (store.out / "mnist").mkdir(parents=True)
    held = FileLock(f"{store.out / TINY.name}.lock")
    held.acquire()
    seeds = []

    def train(_, settings, out):
        seeds.append(settings.get("seed"))
        out.mkdir()
        held.release()

    monkeypatch.setattr("reproduce.runs.fairfl", SimpleNamespace(run=train, resume=lambda _: None))
    store.summaries([TINY, TINY | {"seed": 1}])
    assert seeds == [1, None]


def test_the_command_writes_each_sites_results(store, monkeypatch, tmp_path):
    monkeypatch.setattr(group_bias, "scenario", lambda *_: TINY)
    monkeypatch.setattr(group_bias, "ETAS", {"mnist": (0.5,)})
    monkeypatch.setattr(cli, "RESULTS", tmp_path)
    monkeypatch.setattr(sys, "argv", ["reproduce", "tables-3-4", str(store.data), "--out", str(store.out)])
    cli.main()
    rows = pd.read_csv(tmp_path / "tables-3-4.csv").query("noise == 0.8 and eta == 0.5")
    (summary,) = store.summaries([TINY | method("mwr", eta=0.5)])
    assert rows.sensor.tolist() == ["clean"] * 3 + ["noisy"] * 2
    assert rows.accuracy.tolist() == pytest.approx([100 * s["accuracy"] for s in summary["sites"].values()])


def test_the_last_layers_gradient_is_the_errors_times_its_inputs(quick_run):
    folder = quick_run()["folder"]
    trained = TrainedModel.load(folder)
    examples = Examples.of(simulated_sites(trained.experiment)["site-1"], "train", trained.schema)
    (batch,) = examples.batches(len(examples), seed=0)
    with torch.no_grad():
        errors = trained.model(batch.inputs).softmax(dim=1) - torch.eye(10)[batch.labels]
        expected = errors.T @ trained.model[:-1](batch.inputs)
    _, found = group_bias.last_layer_gradients(folder, ["site-0", "site-1"])
    assert found == pytest.approx(expected.flatten().tolist(), abs=1e-3)


def test_digits_sites_keep_equal_training_sets_and_whole_test_sets(monkeypatch, tmp_path):
    sites, test = list("aaabbaaab"), np.arange(9) >= 5
    whole = Source(np.arange(9), np.arange(9), (), test=test, details=pd.DataFrame({"source": sites}))
    monkeypatch.setattr(loaders, "read_source", lambda _: whole)
    cut = loaders.equal_digits(tmp_path)
    assert cut.inputs.tolist() == cut.labels.tolist() == [0, 1, 3, 4, 5, 6, 7, 8]
    assert "".join(cut.details.source[~cut.test]) == "aabb"


def test_no_patients_features_are_in_both_splits(monkeypatch, tmp_path):
    patients = np.arange(100) // 4
    pixels = np.random.default_rng(0).integers(256, size=(100, 1, 2, 2), dtype=np.uint8)
    images = Source(pixels, patients % 2, ("a", "b"), details=pd.DataFrame({"patient": patients}))
    monkeypatch.setattr(loaders, "read_source", lambda _: images)
    monkeypatch.setattr(loaders, "timm_model", lambda *_, **__: torch.nn.Flatten())
    source = loaders.nih_features(tmp_path)
    assert (source.test.sum(), len(set(patients[source.test]))) == (20, 5)
    assert source.inputs[~source.test].mean(axis=0) == pytest.approx(0, abs=1e-5)


def test_each_method_runs_with_the_value_that_won_its_tuning():
    tuned = findings.results("tuning")
    winners = tuned.loc[tuned.groupby("method").validation_wtpr.idxmax()]
    chosen = {name: parameters for name, parameters in group_bias.METHODS.items() if parameters}
    assert {row.method: {row.key: row.value} for row in winners.itertuples()} == chosen


def test_the_manuals_tables_and_plots_come_from_the_committed_results(tmp_path):
    page = (ROOT / "docs" / "reference" / "paper-tables.md").read_text("utf-8")
    assert set(re.findall(r"<!-- (\S+) -->", page)) == {*tables.TABLES, "end"}
    assert tables.filled(page) == page
    plots.draw_all(tmp_path)
    drawn = {file.name for file in tmp_path.iterdir()}
    assert drawn == set(re.findall(r"\.\./plots/([\w.-]+)", page))
    assert drawn | {"headline.png"} == {file.name for file in (ROOT / "docs" / "plots").iterdir()}
