"""Version 2 of MWR+, by worked examples and limiting cases. test_personal.py follows an adapted model."""

import shutil

import numpy as np
import pytest
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from safetensors.numpy import load_file

import fairfl_flower
from fairfl_flower.config.training import TrainingSettings
from fairfl_flower.datasets.examples import Examples
from fairfl_flower.strategies.mwr_plus_v2 import adaptation, small_sites, steering
from tests.methods.runs import strategy, with_parts
from tests.support import ROOT, assert_same_weights, weights_of
from tests.tables.made import clinic, federation, saved

# Weights.


def test_classes_start_balanced_in_each_stratum_and_a_tiny_one_follows_the_rest():
    sizes = np.array([9e5, 5e4, 1, 1e5, 5e4, 1])
    weights = steering.balanced(sizes, classes=2)
    assert (weights * sizes)[[0, 3, 1, 4]] == pytest.approx([5e5, 5e5, 5e4, 5e4], rel=1e-3)
    assert weights[5] / weights[2] == pytest.approx(5.3, abs=0.1)


def test_a_group_learnt_by_heart_is_judged_by_validation():
    trained, nothing = np.array([[1e4, 100, 0], [1e3, 0, 0]]), np.zeros((2, 3))
    unseen = steering.error_rates(trained, nothing)
    assert unseen[:2] == pytest.approx([0.103, 0.017], abs=0.001)
    assert np.isnan(unseen[2])
    assert 0.3 < steering.error_rates(trained, np.array([[1e3, 50, 0], [100, 20, 0]]))[1] < 0.4


@pytest.mark.parametrize(
    ("size", "sparing", "expected"),
    [
        (1e9, False, [8, 2, 4]),
        (1e9, True, [4 * np.exp(3 / 8), 4 * np.exp(-3 / 8), 4]),
        (1e-9, False, [1, 1, 4]),
    ],
    ids=["many", "sparing", "few"],
)
def test_many_mistakes_move_a_weight_and_few_send_it_back(size, sparing, expected):
    weights, errors = np.full(3, 4.0), np.array([0.4, 0.1, np.nan])
    moved = steering.multiplied(weights, np.ones(3), np.full(3, size), errors, 1, sparing=sparing)
    assert moved == pytest.approx(expected)


@pytest.mark.parametrize(("n", "expected"), [(1e7, [2, 1]), (2, [1.03, 1.01])])
def test_only_a_site_with_evidence_departs_from_its_kind(n, expected):
    counts = n * np.array([[1, 1], [0.2, 0.1]])
    assert steering.own_factors(np.ones(2), counts, np.full(2, 0.1), 1) == pytest.approx(expected, abs=0.015)


# Small sites.


@pytest.mark.parametrize("steps", [1, 3, 40])
def test_a_sites_distance_is_what_sgd_covers(steps):
    weight = torch.zeros(1, dtype=torch.float64, requires_grad=True)
    optimizer, weight.grad = torch.optim.SGD([weight], 0.1, 0.9), torch.ones(1, dtype=torch.float64)
    for _ in range(steps):
        optimizer.step()
    recipe = TrainingSettings(batch_size=10, momentum=0.9)
    assert small_sites.distances(np.array([10 * steps]), recipe) == pytest.approx(-weight.item())


@given(arrays(int, st.integers(1, 8), elements=st.integers(1, 10**5)), st.sampled_from([0, 0.9]))
def test_boosts_are_bounded_and_never_favour_the_larger_site(sizes, momentum):
    boosts = small_sites.boosts(sizes, TrainingSettings(momentum=momentum))
    assert ((boosts >= 1) & (boosts <= small_sites.LARGEST_BOOST)).all()
    assert np.average(boosts, weights=sizes) <= small_sites.LONGEST_STEP + 1e-9
    assert (np.diff(boosts[sizes.argsort()]) <= 0).all()
    assert boosts[sizes.argmax()] == 1


def test_a_small_sites_change_is_scaled_up_and_the_large_ones_is_kept(quick_run, table):
    """The wards take 1 and 2 steps, so the typical site takes 5/3."""
    settings = table[1] | {"training.rounds": 1, "training.batch_size": 60, "training.momentum": 0}
    flat = {"min_weight": 1, "max_weight": 1}
    alone = quick_run(settings | strategy("alone"))["folder"] / "site-models"
    small, large = (load_file(alone / f"{ward}.safetensors")["1.weight"] for ward in "ab")
    boosted = weights_of(quick_run(settings | strategy("mwr-plus", **flat)))["1.weight"]
    assert boosted == pytest.approx(5 / 3 * small / 3 + 2 * large / 3, abs=1e-6)
    corrected = weights_of(quick_run(settings | with_parts("mwr-plus", "scaffold", **flat)))["1.weight"]
    assert corrected == pytest.approx(small / 3 + 2 * large / 3, abs=1e-6)


# Adaptation.


def test_fine_tuning_sees_the_classes_in_the_federations_mix():
    sizes, start = np.array([1e5, 9e5]), np.array([1 / 0.8, 1 / 0.2])
    assert sizes * adaptation.balanced_here(sizes, start, 2) == pytest.approx([8e5, 2e5], rel=1e-3)


def test_halves_share_no_patient_and_divide_each_class(tmp_path):
    rows = clinic(100).rename_axis("id").loc[np.arange(300) % 100].reset_index()
    sites, schema = federation(saved(rows, tmp_path / "t.csv"), {"count": 1}, patient="id")
    whole = Examples.of(sites["site-0"], "train", schema)
    one, other = adaptation.halved(whole)
    assert sorted([*one.rows, *other.rows]) == sorted(whole.rows)
    assert not set(rows.id[one.rows]) & set(rows.id[other.rows])
    assert np.abs(one.group_sizes - other.group_sizes).max() <= 3


def test_sites_that_do_not_differ_keep_the_shared_model(quick_run, table):
    summary = quick_run(table[1] | strategy("mwr-plus") | {"training.rounds": 8})
    assert not any(site.get("adapted") for site in summary["sites"].values())
    assert not (summary["folder"] / "site-models").exists()


def test_a_run_that_the_release_stopped_resumes_with_version_1(tmp_path):
    resumed = fairfl_flower.resume(shutil.copytree(ROOT / "tests/fixtures/mwr-plus-v1", tmp_path / "old"))
    config = resumed["folder"] / "config.yaml"
    assert "version" not in yaml.safe_load(config.read_text())["strategy"]
    first, second = (
        fairfl_flower.run(config, settings={"strategy.version": k}, out=tmp_path / f"{k}") for k in (1, 2)
    )
    assert_same_weights(resumed, first, atol=1e-5)
    assert resumed["outcome"]["mean_weight"] != pytest.approx(second["outcome"]["mean_weight"], abs=0.01)
