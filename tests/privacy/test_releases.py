"""Each statistic, on neighbouring data sets."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fairfl_flower.clients import likelihoods
from fairfl_flower.clients.private_release import Guarded, PrivateRelease
from fairfl_flower.config import Experiment
from fairfl_flower.datasets.examples import Examples
from fairfl_flower.datasets.simulated import simulated_sites
from fairfl_flower.metrics.intervals import wilson
from fairfl_flower.privacy import curator as curator_module
from fairfl_flower.privacy import laplace
from fairfl_flower.privacy.description import describe_privately, planned_for
from fairfl_flower.privacy.plan import GROUP_SIZES, TRAINING_COUNTS, Planned
from fairfl_flower.privacy.splits import drawn_apart
from fairfl_flower.strategies.mwr import MWR, MWRSite
from tests.privacy.sites import unlimited, without
from tests.tables.made import clinic, federation, saved

DRAWS = 10_000


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    sites, schema = federation(saved(clinic(2000), tmp_path_factory.mktemp("data") / "a.csv"), {"count": 1})
    return Examples.of(sites["site-0"], "train", schema)


def released(examples, curator):
    return PrivateRelease(curator=curator, splits={"train": examples}), Guarded(
        "train", examples.schema, 1440
    )


def audit(first, second, least_misses):
    """Whether no threshold tells the two samples apart better than `least_misses(false alarms)` allows.

    Both rates are taken at their upper confidence limits, so a sound mechanism fails once in a million.
    """
    thresholds = np.quantile(first, [0.05, 0.2, 0.5, 0.8, 0.95])
    errors = np.array([(first[:, None] > thresholds).sum(0), (second[:, None] <= thresholds).sum(0)])
    false_alarms, misses = stats.beta.ppf(1 - 1e-7, errors + 1, DRAWS - errors)
    return bool((misses >= least_misses(false_alarms)).all())


@pytest.mark.parametrize(("noise", "passes"), [(1, True), (0.5, False)])
def test_the_likelihoods_are_as_private_as_they_are_charged(examples, monkeypatch, noise, passes):
    draw = curator_module.gaussian
    monkeypatch.setattr(curator_module, "gaussian", lambda std, *shape: draw(noise * std, *shape))
    curator = unlimited([replace(GROUP_SIZES, share=0.5)])

    def sample(examples):
        release, train = released(examples, curator)
        site = MWRSite("a", 0, Experiment(), MWR.Settings(), {}, {}, None, None, train, None, release)
        return np.array([site.likelihoods()["likelihoods"][0] for _ in range(DRAWS)])

    # The trade-off curve of a Gaussian release (Dong, Roth and Su 2022).
    distance = 1 / curator.planned("group sizes").noise_multiplier
    fewer = without(examples, np.flatnonzero(examples.groups == 0)[0])
    assert (
        audit(sample(fewer), sample(examples), lambda a: stats.norm.cdf(stats.norm.isf(a) - distance))
        == passes
    )


@pytest.mark.parametrize(("noise", "passes"), [(1, True), (0.5, False)])
def test_the_likelihoods_alone_meet_their_epsilon(examples, monkeypatch, noise, passes):
    draw, epsilon = laplace.laplace_noise, 1
    monkeypatch.setattr(laplace, "laplace_noise", lambda scale, size: draw(noise * scale, size))

    def sample(examples):
        calls = []
        monkeypatch.setattr(
            likelihoods, "release_distribution", lambda *given, **terms: calls.append((given, terms))
        )
        likelihoods.group_likelihoods(examples, epsilon)
        [(given, terms)] = calls
        return np.array([laplace.release_distribution(*given, **terms)[0] for _ in range(DRAWS)])

    groups = examples.groups.copy()
    groups[np.flatnonzero(groups == 1)[0]] = 0
    curve = lambda a: np.maximum(1 - np.exp(epsilon) * a, (1 - a) / np.exp(epsilon))  # noqa: E731
    assert audit(sample(examples), sample(replace(examples, groups=groups)), curve) == passes


def spy(curator):
    """Collects each release's true sums and stated sensitivity."""
    calls, noised = [], curator.noised

    def note(what, sums, sensitivity, **more):
        calls.append((sums.astype(float), sensitivity))
        return noised(what, sums, sensitivity, **more)

    curator.noised = note
    return calls


@given(st.floats(width=32), st.floats(width=32))
def test_no_record_moves_counts_or_means_by_more_than_the_sensitivity(examples, logit, statistic):
    curator = unlimited([TRAINING_COUNTS, Planned("vector")])
    calls = spy(curator)
    few = replace(examples, rows=examples.rows[:3], labels=examples.labels[:3], groups=examples.groups[:3])
    for each in (few, without(few, 0)):
        release, train = released(each, curator)
        release.counts(train, lambda split: torch.tensor([[logit, 0.0]] * len(split)))
        release.mean("vector", train, lambda values: torch.full((len(values), 4), statistic))
    for (more, sensitivity), (fewer, _) in zip(calls[:2], calls[2:], strict=True):
        assert np.linalg.norm(more - fewer) <= sensitivity + 1e-9


def test_noised_counts_say_how_noisy_they_are_and_invent_few_groups(examples):
    release, train = released(replace(examples, groups=0 * examples.groups), unlimited([TRAINING_COUNTS]))
    logits = torch.randn(len(examples), 2)
    counts = [release.counts(train, lambda part: logits[: len(part)]) for _ in range(1000)]
    assert np.std([each.correct[0] for each in counts]) == pytest.approx(counts[0].noise, rel=0.15)
    assert sum(each.held[1] for each in counts) < 15
    assert all(each.held[1] or each.withheld[1] for each in counts)


@pytest.mark.parametrize(("n", "rate", "noise"), [(100, 0.5, 10), (200, 0.9, 8), (1000, 0.3, 3)])
def test_intervals_cover_the_rate_only_when_they_allow_for_the_noise(n, rate, noise):
    rng = np.random.default_rng(0)
    hits = rng.binomial(n, rate, DRAWS)
    hits, misses = np.rint(np.array([hits, n - hits]) + rng.normal(0, noise, (2, DRAWS))).clip(0)

    def coverage(**allowing):
        low, high = wilson(hits, hits + misses, **allowing)
        return np.mean((low <= rate) & (rate <= high))

    assert coverage(noise=noise) == pytest.approx(0.95, abs=0.012)
    assert coverage() < (0.85 if noise > 5 else coverage(noise=noise))


def test_the_noised_interval_becomes_wilsons_and_at_worst_everything():
    np.testing.assert_allclose(wilson([0, 7, 20], 20, noise=1e-6), wilson([0, 7, 20], 20), atol=1e-6)
    assert wilson(3, 5, noise=10) == (0, 1)


def site_of(frame, folder, **dataset):
    settings = {"name": "csv", "path": saved(frame, folder / "a.csv"), "label": "outcome"} | dataset
    experiment = Experiment(dataset=settings, clients={"count": 1})
    return simulated_sites(experiment, fresh=True)["site-0"], experiment.dataset


def test_a_table_is_scaled_well_and_shows_no_rare_name_or_value(tmp_path):
    frame = clinic(4000).assign(year=2020 + np.arange(4000) % 5, dose=lambda each: each.weight * 1e-6)
    frame.loc[:9, ["ward", "age"]] = "Mr Smith's room", 10**9
    data, _ = site_of(frame, tmp_path)
    description = describe_privately(data, unlimited(planned_for(data.source)), 0)
    columns = {each.name: each for each in description.columns}
    assert columns["ward"].categories == ("east", "west")
    assert description.examples == pytest.approx(len(data.rows["train"]), abs=40)
    assert not description.notes
    for name in ("age", "weight", "dose"):
        values, found = frame[name][10:], columns[name].moments
        assert abs(found.mean - values.mean()) < values.std()
        assert 0.5 < found.std / values.std() < 2
    # Far from 0 for its spread, so the mean's noise is the larger; the divisor then covers that.
    assert abs(columns["year"].moments.mean - 2022) < 3 * columns["year"].moments.std < 1000


def test_no_record_moves_the_description_by_more_than_the_sensitivity(tmp_path, monkeypatch):
    monkeypatch.setattr(curator_module, "gaussian", lambda std, *shape: torch.zeros(shape))
    frame = clinic(2000)
    frame.loc[0, ["age", "weight"]] = 10**12, -1e20
    data, _ = site_of(frame, tmp_path)
    rows, first = data.rows["train"], unlimited(planned_for(data.source))
    answers, noised = [], first.noised
    first.noised = lambda *given, **more: answers.append(noised(*given, **more)) or answers[-1]
    with_it = spy(first)
    describe_privately(replace(data, rows={"train": np.union1d(rows, [0])}), first, 0)
    # Later releases build on earlier ones, so the neighbour gets the same answers.
    second = unlimited(planned_for(data.source))
    second.noised = lambda *_, **__: answers.pop(0)
    without_it = spy(second)
    describe_privately(replace(data, rows={"train": np.setdiff1d(rows, [0])}), second, 0)
    assert len(with_it) == 6
    for (more, sensitivity), (fewer, _) in zip(with_it, without_it, strict=True):
        assert 0 < np.linalg.norm(more - fewer) <= sensitivity + 1e-9


def test_signals_are_scaled_by_channel(tmp_path):
    data, _ = site_of(clinic(3000), tmp_path)
    signals = np.random.default_rng(0).normal([[0], [50]], [[0.01], [20]], (3000, 2, 30)).astype(np.float32)
    data = replace(data, source=replace(data.source, inputs=signals))
    quiet, loud = describe_privately(data, unlimited(planned_for(data.source)), 0).channels
    assert (quiet.std, loud.mean, loud.std) == pytest.approx((0.01, 50, 20), rel=0.3)


def test_splits_follow_the_secret_and_not_the_labels_and_keep_a_patient_whole(tmp_path):
    frame = clinic(3000).assign(person=np.arange(3000) // 3)
    data, settings = site_of(frame, tmp_path, patient="person")
    rows = drawn_apart(data, settings, "one", []).rows
    assert sorted(np.concatenate(list(rows.values()))) == list(range(3000))
    assert [len(each) / 3000 for each in rows.values()] == pytest.approx([0.72, 0.08, 0.2], abs=0.04)
    assert all((pd.Series(each // 3).value_counts() == 3).all() for each in rows.values())
    assert not np.array_equal(drawn_apart(data, settings, "two", []).rows["test"], rows["test"])
    assert len({data.seed, *(drawn_apart(data, settings, secret, []).seed for secret in ("one", "two"))}) == 3
    relabelled, _ = site_of(frame.assign(outcome=frame.outcome[::-1].to_numpy()), tmp_path, patient="person")
    np.testing.assert_array_equal(drawn_apart(relabelled, settings, "one", []).rows["test"], rows["test"])


def test_given_splits_stay(tmp_path):
    data, settings = site_of(clinic(300).assign(part=["train", "val", "test"] * 100), tmp_path, split="part")
    for split, rows in drawn_apart(data, settings, "one", ["validation", "test"]).rows.items():
        np.testing.assert_array_equal(rows, data.rows[split])
