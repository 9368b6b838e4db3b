"""The tutorials' commands, as they are written. The deployed one is in deploy/test_tutorial.py."""

import json
import runpy
import sys

import pandas as pd
import pytest

from reference import run_folder
from tests.support import assert_same_weights
from tests.tutorials import follow, in_this_process


def test_two_hospitals(command, capsys, tmp_path):
    follow("two-hospitals.md", in_this_process(command, capsys))

    exported, predicted = runpy.run_path("use_model.py"), pd.read_csv("predictions.csv")
    assert len(predicted) == 10
    assert exported["probabilities"][:, 1] == pytest.approx(predicted["p_yes"], abs=1e-4)
    assert list(exported["predictions"]) == list(predicted["prediction"])
    assert_the_reference_describes(tmp_path / "runs")


def test_a_new_method(command, capsys, tmp_path):
    try:
        follow("new-method.md", in_this_process(command, capsys))
    finally:
        sys.modules.pop("boost", None)

    assert_same_weights(*({"folder": tmp_path / "runs" / name} for name in ("neutral", "fedavg")), atol=1e-6)
    boosts = pd.read_csv("runs/comparison/boost/seed-0/traces.csv").query("round == 8")
    assert boosts["value"].prod() == 2**8
    assert_the_reference_describes(tmp_path / "runs")


def assert_the_reference_describes(runs):
    summaries = list(runs.rglob("summary.json"))
    assert summaries
    for file in summaries:
        summary = json.loads(file.read_text())
        assert {each.name for each in file.parent.iterdir()} <= run_folder.names_in(run_folder.FILES)
        assert set(summary) <= run_folder.names_in(run_folder.SUMMARY)
        assert set().union(*summary["sites"].values()) <= run_folder.names_in(run_folder.SITE)
    (comparison,) = runs.glob("*/comparison.json")
    files = {each.name for each in comparison.parent.iterdir() if each.is_file() and each.name[0] != "."}
    assert files <= run_folder.names_in(run_folder.COMPARISON_FILES)
