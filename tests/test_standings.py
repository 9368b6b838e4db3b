"""The arithmetic of benchmarks/standings, against worked examples and scipy."""

import json
import sys
from importlib import import_module

import numpy as np
import pytest
from scipy.stats import ttest_rel

from tests.support import ROOT

FOLDER = ROOT / "benchmarks" / "standings"


@pytest.fixture
def figures(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    yield import_module("figures")
    # Their short names could shadow another test's modules.
    for file in FOLDER.glob("*.py"):
        if file.stem != "__main__":
            sys.modules.pop(file.stem, None)


def entry(figures, name, cells):
    return figures.Entry.of(
        name, [{"repeat": repeat, "auc": None, "cells": each} for repeat, each in enumerate(cells)]
    )


def test_folds_are_added_up_before_the_worst_cell_of_ten_or_more_is_found(figures):
    folds = [{"a": {"x": [k % 3, 2], "y": [4, 5]}, "b": {"x": [0, 1]}} for k in range(5)]
    found = entry(figures, "office-caltech", folds)
    assert found.worst_cell() == pytest.approx(100 * 4 / 10)
    assert found.worst_group() == pytest.approx(100 * 4 / 15)
    assert found.accuracy() == pytest.approx(100 * 24 / 40)


def test_the_interval_over_seeds_is_the_paired_t_interval(figures):
    scores = np.random.default_rng(0).integers(40, 90, size=(2, 5))
    ours, theirs = (entry(figures, "digits", [{"a": {"x": [k, 100]}} for k in each]) for each in scores)
    lead, half = figures.difference(ours, theirs, figures.Entry.worst_cell)
    assert (lead - half, lead + half) == pytest.approx(ttest_rel(*scores).confidence_interval())


def test_validation_chooses_among_a_methods_runs_and_the_test_does_not(figures, tmp_path):
    lines = [
        {"recipe": figures.digest(settings), "repeat": repeat, "auc": None}
        | {"validation": validation, "cells": {"a": {"x": [correct, 10]}}}
        for repeat in range(5)
        for settings, validation, correct in zip(
            figures.SETS["ptb-xl"].candidates("mwr-plus", repeat), (0.5, 0.7, 0.6), (9, 3, 8), strict=True
        )
    ]
    (tmp_path / "ptb-xl.jsonl").write_text("\n".join(map(json.dumps, lines)))
    found = {method: each.accuracy() for method, each in figures.entries(tmp_path, "ptb-xl").items()}
    assert found == {"mwr-plus": 30, figures.DEFAULTS: 90}
