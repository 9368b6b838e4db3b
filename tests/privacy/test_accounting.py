"""The noise, its cost, and the ledger."""

import itertools
import json
import multiprocessing
import shutil
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
import torch
from dp_accounting import GaussianDpEvent, PoissonSampledDpEvent
from dp_accounting.rdp import RdpAccountant
from hypothesis import example, given, settings
from hypothesis import strategies as st
from opacus.accountants import PRVAccountant
from scipy import stats

from fairfl_flower import UserError
from fairfl_flower.config import Experiment
from fairfl_flower.config.privacy import SiteLimits
from fairfl_flower.privacy import noise
from fairfl_flower.privacy.accounting import ORDERS, Charge, epsilon_of
from fairfl_flower.privacy.failures import OutOfBudget
from fairfl_flower.privacy.ledger import LEDGER_FILE, Ledger
from fairfl_flower.privacy.plan import (
    CATEGORIES,
    GROUP_SIZES,
    TRAINING_COUNTS,
    Planned,
    plan_statistics,
    plan_training,
)
from fairfl_flower.runtime.experiments import load_experiment
from tests.privacy.sites import PRIVATE, curator
from tests.support import ROOT


def by_opacus(history):
    """Bounds on the true epsilon. `history` holds (noise multiplier, sampling rate, steps)."""
    accountant = PRVAccountant()
    accountant.history = list(history)
    with np.errstate(divide="ignore"):
        upper = accountant.get_epsilon(1e-5, eps_error=0.01, delta_error=1e-9)
    return upper - 0.02, upper


def assert_tight(epsilon, history):
    lower, upper = by_opacus(history)
    assert lower <= epsilon < 1.005 * upper


def by_renyi(charges, delta):
    """As release 0.1.0 counted one split."""
    accountant = RdpAccountant(ORDERS)
    for each in charges:
        event = PoissonSampledDpEvent(each.sampling_rate, GaussianDpEvent(each.noise_multiplier))
        accountant.compose(event, each.count)
    return accountant.get_epsilon(delta)


def gaussian(noise_multiplier, split="train", **more):
    return Charge(what=split, split=split, noise_multiplier=noise_multiplier, **more)


def test_a_runs_training_epsilon_is_that_of_opacus(quick_run):
    spent = quick_run(PRIVATE | {"training.batch_size": 50})["privacy"]["site-0"]
    training = spent["training"]
    history = [(training["noise_multiplier"], training["sampling_rate"], training["steps"])]
    assert training["steps"] == round(2 / training["sampling_rate"])
    assert_tight(training["epsilon"], history)
    assert training["epsilon"] < spent["epsilon"] <= 8


@pytest.mark.parametrize("epsilon", [1, 8])
@pytest.mark.filterwarnings("ignore:Optimal order")
def test_the_plan_spends_the_whole_budget_on_each_split_by_opacus_too(epsilon):
    experiment = Experiment(privacy={"epsilon": epsilon})
    plan = plan_statistics(experiment, [GROUP_SIZES, TRAINING_COUNTS, Planned("x", 0.3, split="validation")])
    plan.append(plan_training(experiment, plan, examples=1000))
    for split in ("train", "validation", "test"):
        charges = [each for each in plan if each.split == split]
        assert_tight(epsilon, [(each.noise_multiplier, each.sampling_rate, each.count) for each in charges])
        assert by_renyi(charges, 1e-5) > 1.05 * epsilon


@settings(max_examples=6)
@given(st.floats(0.1, 100), st.sampled_from([1e-12, 1e-5, 0.01]), st.integers(1, 100), st.integers(1, 10**4))
@example(0.1, 1e-5, 1000, 10**6)
@example(0.1, 1e-12, 10, 10**4)
def test_no_plan_passes_its_budget_or_counts_for_more_than_it_used_to(epsilon, delta, rounds, examples):
    """So a run that stopped under the Renyi accountant can go on, also within a budget that it just fits."""
    experiment = Experiment(privacy={"epsilon": epsilon, "delta": delta}, training={"rounds": rounds})
    plan = plan_statistics(experiment, [CATEGORIES, TRAINING_COUNTS])
    plan.append(plan_training(experiment, plan, examples))
    assert 0.99 * epsilon < epsilon_of([plan], delta) <= epsilon
    training = [each for each in plan if each.split == "train"]
    assert epsilon_of([training], delta) <= by_renyi(training, 0.99 * delta) + 1e-9


def test_splits_do_not_add_up_within_a_run_but_do_across_runs():
    train, test = gaussian(2), gaussian(2, "test")
    assert_tight(epsilon_of([[train, test]], 1e-5), [(2, 1, 1)])
    assert_tight(epsilon_of([[train], [test]], 1e-5), [(2, 1, 2)])


def test_several_runs_count_for_at_least_any_choice_of_a_split_in_each():
    """Alone, training costs more than the test; in the middle of its losses, it costs less."""
    splits = {"train": (0.6, 0.01, 20), "test": (1.6, 1, 1)}
    run = [gaussian(z, split, sampling_rate=rate, count=count) for split, (z, rate, count) in splits.items()]
    choices = [by_opacus(each) for each in itertools.combinations_with_replacement(splits.values(), 2)]
    lower, upper = max(choices)
    assert lower <= epsilon_of([run, run], 1e-5) < 1.15 * upper


def test_a_chance_of_showing_a_name_comes_out_of_delta():
    assert epsilon_of([[gaussian(2, delta=9e-6)]], 1e-5) == pytest.approx(epsilon_of([[gaussian(2)]], 1e-6))
    assert epsilon_of([[gaussian(2, delta=9e-6, count=2)]], 1e-5) == np.inf


def test_noise_and_sampling_have_their_distributions_and_ignore_every_seed():
    def draws():
        torch.manual_seed(0)
        np.random.seed(0)  # noqa: NPY002
        return noise.gaussian(3, 200, 1000).numpy().ravel(), noise.poisson_sample(200_000, 0.1)

    (values, chosen), (other_values, other_chosen) = draws(), draws()
    assert stats.kstest(values, stats.norm(0, 3).cdf).pvalue > 1e-7
    assert stats.binomtest(len(chosen), 200_000, 0.1).pvalue > 1e-7
    assert abs(np.corrcoef(values, other_values)[0, 1]) < 0.015
    assert abs(np.corrcoef(np.square(values).reshape(2, -1))[0, 1]) < 0.02
    assert len(np.intersect1d(chosen, other_chosen)) < 0.13 * len(chosen)
    assert list(noise.uniform_from(bytes(8) + b"\xff" * 8)) == [2**-53, 1 - 2**-53]


def test_forked_workers_do_not_share_their_noise():
    def in_a_fork():
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            return pool.submit(noise.uniform, 1).result()[0]

    assert len({noise.uniform(1)[0], in_a_fork(), in_a_fork(), noise.uniform(1)[0]}) == 4


def test_a_release_is_in_the_ledger_once_settled_and_cannot_be_made_again(tmp_path):
    first = curator(tmp_path, [GROUP_SIZES])
    first.noised("group sizes", np.zeros(3), 1)
    first.settle()
    assert [each.what for each in first.ledger.read().runs["run"].charges] == ["group sizes"]
    with pytest.raises(OutOfBudget, match=r"as often as privacy\.epsilon allows"):
        curator(tmp_path, [GROUP_SIZES]).noised("group sizes", np.zeros(3), 1)


def test_of_two_runs_that_each_fit_the_budget_only_the_first_to_settle_releases(tmp_path):
    one, other = curator(tmp_path, []), curator(tmp_path, [])
    one.limits = other.limits = SiteLimits(epsilon=9)
    other.run = "another"
    for each in (one, other):
        each.spend("test counts")
    one.settle()
    with pytest.raises(OutOfBudget, match="its own privacy budget"):
        other.settle()
    assert list(one.ledger.read().runs) == ["run"]


def test_a_ledger_of_version_1_is_read_and_kept(tmp_path):
    shutil.copy(ROOT / "tests/fixtures/ledger-v1" / LEDGER_FILE, tmp_path)
    later = curator(tmp_path, [])
    [old] = later.ledger.read().runs.values()
    assert_tight(epsilon_of([old.charges], 1e-5), [(1.1, 0.01, 1000)])
    later.spend("test counts")
    later.settle()
    assert next(iter(later.ledger.read().runs.values())) == old


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is damaged"),
        ('{"format_version": 1}', "is damaged"),
        (json.dumps({"format_version": 3, "entries": []}), "format version 3"),
    ],
)
def test_a_ledger_that_cannot_be_read_is_never_taken_for_an_empty_one(tmp_path, content, message):
    (tmp_path / LEDGER_FILE).write_text(content)
    with pytest.raises(UserError, match=message), Ledger(tmp_path / LEDGER_FILE).amending():
        pass
    assert (tmp_path / LEDGER_FILE).read_text() == content


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"epsilon": 0}, "privacy.epsilon"),
        ({"epsilon": 8, "delta": 1}, "privacy.delta"),
        ({"epsilon": 8, "likelihood_epsilon": 1}, "remove likelihood_epsilon"),
    ],
)
def test_impossible_settings_are_named(given, message):
    with pytest.raises(UserError, match=message):
        load_experiment(settings={"privacy": given})
