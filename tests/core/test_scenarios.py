"""Partitions, sensors, adversaries, participation and simulated devices."""

import io

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.ndimage import gaussian_filter

import fairfl_flower
from fairfl_flower import UserError
from fairfl_flower.clients.adversaries import tamper
from fairfl_flower.config.clients import Adversary, Partition, Sensor
from fairfl_flower.datasets.examples import Examples
from fairfl_flower.datasets.schema import agree, describe
from fairfl_flower.datasets.sensors import sense
from fairfl_flower.datasets.simulated import simulated_sites
from fairfl_flower.datasets.splitting.partitions import partition
from fairfl_flower.runtime.experiments import load_experiment
from fairfl_flower.spreadsheet import read_csv


def deal(sizes, sites, seed=0, /, **settings):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    parts = partition(labels, Partition(**settings), sites, np.random.default_rng(seed))
    return parts, [np.bincount(labels[part], minlength=len(sizes)).tolist() for part in parts]


@given(
    st.lists(st.integers(20, 90), min_size=2, max_size=6),
    st.integers(1, 5),
    st.integers(0, 99),
    st.sampled_from(
        [
            {},
            {"kind": "alpha", "alpha": 0.4},
            {"kind": "alpha", "alpha": 0.7, "classes_per_site": 2},
            {"kind": "dirichlet", "alpha": 0.5},
        ]
    ),
)
def test_parts_are_disjoint_and_complete(sizes, sites, seed, settings):
    parts, _ = deal(sizes, sites, seed, min_size=2, **settings)
    assert sorted(np.concatenate(parts)) == list(range(sum(sizes)))
    assert len(parts) == sites
    assert min(map(len, parts)) >= 2


@pytest.mark.parametrize(
    ("classes", "expected"),
    [(1, [[48, 3, 3], [6, 24, 3], [6, 3, 24]]), (2, [[27, 14, 3], [27, 3, 14], [6, 13, 13]])],
)
def test_alpha_worked_example(classes, expected):
    assert deal([60, 30, 30], 3, kind="alpha", alpha=0.7, classes_per_site=classes)[1] == expected


def test_alpha_limits():
    assert deal([40, 20], 2, kind="alpha", alpha=0)[1] == deal([40, 20], 2)[1] == [[20, 10], [20, 10]]
    assert deal([40, 20], 2, kind="alpha", alpha=1)[1] == [[40, 0], [0, 20]]


def test_a_class_without_an_owner_is_dealt_to_all_with_a_warning():
    assert deal([20, 20, 20], 2, kind="alpha", alpha=1)[1] == [[20, 0, 10], [0, 20, 10]]
    findings = fairfl_flower.check(settings={"clients.partition": {"kind": "alpha", "alpha": 0.5}})
    assert any("5 classes have no owner" in warning for warning in findings["warnings"])


def test_unequal_sizes_keep_the_mix_of_classes():
    assert deal([80, 40], 2, sizes=[3, 1])[1] == [[60, 30], [20, 10]]


def test_a_smaller_dirichlet_alpha_is_more_skewed():
    purity = [
        np.max(deal([400] * 8, 4, kind="dirichlet", alpha=alpha)[1], axis=0).mean() / 400
        for alpha in (0.05, 100)
    ]
    assert purity[0] > 0.8
    assert purity[1] < 0.35


@pytest.mark.parametrize(
    ("sites", "settings", "message"),
    [
        (8, {"kind": "dirichlet", "alpha": 1e-6}, "Raise alpha"),
        (30, {}, "too few for 30 sites"),
        (3, {"sizes": [1, 2]}, "2 entries"),
    ],
)
def test_an_impossible_partition_says_what_to_change(sites, settings, message):
    with pytest.raises(UserError, match=message):
        deal([100, 100], sites, **settings)


def test_splits_are_disjoint_and_rare_classes_are_thinned_in_training_only():
    sites = simulated_sites(load_experiment())
    test = sites["site-0"].rows["test"]
    rows = np.concatenate(
        [test, *(data.rows[split] for data in sites.values() for split in ("train", "validation"))]
    )
    assert len(set(rows)) == len(rows)
    counts = fairfl_flower.check()["counts"]
    assert counts["train"]["site-0"]["8"] <= counts["train"]["site-0"]["0"] / 8
    assert counts["validation"]["site-0"]["8"] >= 4


def sensed(pixels, **sensor):
    return sense(pixels, Sensor(**sensor), torch.Generator().manual_seed(0))


@pytest.fixture
def pixels():
    return torch.rand(2, 1, 16, 16, generator=torch.Generator().manual_seed(1))


def test_noise_std_is_a_standard_deviation_and_is_clipped():
    grey = torch.full((50, 1, 20, 20), 0.5)
    assert sensed(grey, noise_std=0.1).std() == pytest.approx(0.1, rel=0.02)
    assert sensed(grey, noise_std=2).aminmax() == (0, 1)
    assert (grey == 0.5).all()


def test_blur_is_scipys_gaussian_filter(pixels):
    expected = gaussian_filter(pixels[0, 0].numpy(), 1, mode="mirror", truncate=3)
    np.testing.assert_allclose(sensed(pixels, blur=1)[0, 0], expected, atol=1e-5)


def test_low_light_scales_and_low_resolution_loses_detail(pixels):
    torch.testing.assert_close(sensed(pixels, brightness=0.3), pixels * 0.3)
    stripes = (torch.arange(16) % 2).float().expand(1, 1, 16, 16)
    assert (sensed(stripes, resolution=0.25) - 0.5).abs().max() < 0.1


def test_jpeg_is_pillows(pixels):
    Image.fromarray((pixels[0, 0] * 255).round().byte().numpy()).save(
        file := io.BytesIO(), "JPEG", quality=10
    )
    np.testing.assert_allclose(
        sensed(pixels, jpeg_quality=10)[0, 0] * 255, np.array(Image.open(file)), atol=2
    )


def test_training_noise_is_fresh_and_held_out_noise_is_fixed():
    sites = simulated_sites(load_experiment())
    schema = agree({name: describe(data) for name, data in sites.items()})

    def inputs(site, seed=None):
        examples = Examples.of(sites[site], "test", schema)
        return next(examples.batches(8, seed or examples.fixed_seed)).inputs

    assert torch.equal(inputs("site-4"), inputs("site-4"))
    assert not torch.equal(inputs("site-4"), inputs("site-3"))
    assert not torch.equal(inputs("site-4", 1), inputs("site-4", 2))
    assert torch.equal(inputs("site-0", 1), inputs("site-1", 2))


@pytest.mark.parametrize(
    ("kind", "holds"),
    [
        ("sign-flip", lambda change: (change == -0.25).all()),
        ("sign-randomise", lambda change: set(change) == {-0.25, 0.25}),
        ("invert", lambda change: set(change) == {0.25, 4}),
        ("rescale", lambda change: 24 < change.max() <= 25 and -25 <= change.min() < -24),
        ("free-rider", lambda change: 0.9 < change.max() <= 1 and -1 <= change.min() < -0.9),
    ],
)
def test_an_adversary_alters_the_change_to_parameters_only(kind, holds):
    received = {"w": np.ones(1000, np.float32), "variance": np.ones(2)}
    trained = {"w": received["w"] + 0.25, "variance": np.full(2, 3.0)}
    sent = tamper(received, trained, ["w"], Adversary(kind=kind), np.random.default_rng(0))
    assert holds(sent["w"] - 1)
    assert (sent["w"].dtype, sent["variance"].tolist()) == (np.float32, [3, 3])


def test_label_flippers_teach_the_wrong_class(quick_run):
    settings = {"strategy.name": "fedavg", "training.lr": 0.1, "training.rounds": 5}
    flippers = {f"site-{k}": {"kind": "label-flip", "from_class": 0, "to_class": 7} for k in range(3)}
    honest, attacked = (quick_run(settings | {"clients.adversaries": each}) for each in ({}, flippers))
    assert honest["sites"]["site-0"]["groups"]["0"]["tpr"] > 0.9
    assert attacked["sites"]["site-0"]["groups"]["0"]["tpr"] == 0


def trainers(summary):
    rows = [row for row in read_csv(summary["folder"] / "history.csv") if row["round"] != "0"]
    assert all(row["accuracy"] for row in rows), "every site validates in every round"
    return [row for row in rows if row["trained"] == "1"]


def test_partial_participation_trains_a_changing_share(quick_run):
    rows = trainers(quick_run({"clients.count": 4, "training.participation": 0.5, "training.rounds": 5}))
    assert [row["round"] for row in rows] == [*"1122334455"]
    assert len({row["site"] for row in rows}) > 2


def test_simulated_speed_and_availability(quick_run):
    rows = trainers(
        quick_run({"clients.devices": {"site-0": {"availability": 0}, "site-1": {"speed": 0.01}}})
    )
    seconds = {
        site: [float(row["simulated_seconds"]) for row in rows if row["site"] == site]
        for site in ("site-1", "site-2")
    }
    assert len(rows) == 6
    assert min(seconds["site-1"]) > 10 * max(seconds["site-2"])
    # Only the first round starts cold.
    assert seconds["site-2"][0] > 1 > max(seconds["site-2"][1:])
