"""examples/flower-app, in this process and under `flwr run`."""

import json
import runpy
import subprocess
import tomllib

import pytest
import torch
from flwr.app import Context, RecordDict

from fairfl_flower.clients.compute import repeatable
from fairfl_flower.runtime.ray_engine import private_home
from tests.flower.grids import Nodes
from tests.support import ROOT

APP = ROOT / "examples/flower-app"


def run_here(folder, **settings):
    app = runpy.run_path(str(APP / "fair_digits.py"))
    defaults = tomllib.loads((APP / "pyproject.toml").read_text())["tool"]["flwr"]["app"]["config"]
    config = defaults | {"folder": str(folder)} | settings
    grid = Nodes(app["client"], config["sites"], config)
    with repeatable(threads=1, seed=0, device=torch.device("cpu")):
        app["server"](grid, Context(grid.run.run_id, 1, {}, RecordDict(), config))
    return json.loads((folder / "validation.json").read_text())


def test_it_is_short():
    assert sum(len(file.read_text().splitlines()) for file in APP.iterdir() if file.is_file()) < 150


def test_it_learns_the_rare_digit_too(tmp_path):
    last = run_here(tmp_path)["10"]
    assert last["accuracy"] > 0.8
    # Without the weights it finds about one eight in ten.
    assert last["tpr/8"] > 0.4


@pytest.mark.slow
def test_flwr_run_gives_the_same_figures(tmp_path):
    with private_home() as (_, environment):
        command = ["flwr", "run", APP, "--stream", "--run-config", f"folder='{tmp_path / 'ray'}' rounds=3"]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert (tmp_path / "ray/validation.json").exists(), done.stdout + done.stderr
    found = json.loads((tmp_path / "ray/validation.json").read_text())
    assert found["3"] == pytest.approx(run_here(tmp_path / "here", rounds=3)["3"], abs=0.02)
