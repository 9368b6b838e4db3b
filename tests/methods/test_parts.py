"""`strategy.with`: each part's rule, and what a combination comes to."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import trim_mean

import fairfl_flower
from fairfl_flower import UserError
from fairfl_flower.config.layers import parse_assignments
from fairfl_flower.datasets.examples import Batch
from fairfl_flower.runtime.experiments import load_experiment
from tests.methods.bench import close, model, round_of, server, site, updates
from tests.methods.runs import with_parts
from tests.support import QUICK, assert_same_weights, weights_of

SKEWED = {"clients.partition": {"kind": "alpha", "alpha": 0.7, "classes_per_site": 3}, "model.name": "linear"}
PLAIN_MWR = {"target": "observed", "eta": 0, "l1": 0}


def test_fedadam_worked_example():
    method = server("fedadam", server_lr=1)
    # The mean change d is [-0.23, -0.07]. m = 0.1 d, and root v = root(0.99e-6 + 0.01 d^2).
    close(method.aggregate(round_of(method), updates())["w"], [1 - 0.023 / 0.024022, 2 - 0.007 / 0.0080704])
    # The same change again: m = 0.19 d, and root v = [0.032461, 0.0099242].
    close(method.aggregate(round_of(method), updates())["w"], [1 - 0.0437 / 0.033461, 2 - 0.0133 / 0.0109242])


def test_trimmed_mean_worked_example():
    method = server("trimmed-mean")
    # Of [0.8, 1.1, 0.6] and of [2.2, 1.7, 2.0], only the middle one is left.
    close(method.aggregate(round_of(method), updates())["w"], [0.8, 2.0])
    close(method.aggregate(round_of(method), updates()[:2])["w"], [1, 2])


@pytest.mark.parametrize("beta", [0.1, 0.25, 0.45])
def test_trimmed_mean_agrees_with_scipy(beta):
    method, values = server("trimmed-mean", beta=beta), np.random.default_rng(0).standard_cauchy((11, 2))
    sent = [replace(updates()[0], model=model(row)) for row in values]
    close(method.aggregate(round_of(method), sent)["w"], trim_mean(values, beta))


def test_ditto_worked_example():
    local = site("ditto", [0, 0], memory={"model": model([1, 1])}, mu=0.5)
    first_class = torch.zeros(1, dtype=torch.long)
    local.train.batches = lambda *_, **__: [Batch(torch.zeros(1, 2), first_class, first_class)]
    local.model.become([5, 5])
    local.finish()
    # The loss's gradient is [-0.5, 0.5], and the pull toward the received model adds 0.5 * [1, 1].
    close(local.personal_model()["w"], [1, 0.9])
    close(local.model.w.detach(), [5, 5])


@pytest.mark.parametrize("part", ["scaffold", "fedprox", "fedadam", "trimmed-mean"])
def test_a_part_does_to_a_method_what_it_does_to_fedavg(quick_run, part):
    combined = quick_run(SKEWED | with_parts("mwr", part, **PLAIN_MWR))
    assert_same_weights(combined, quick_run(SKEWED | with_parts(part)), atol=1e-5)
    assert combined["with"] == [part]


def test_mwr_with_scaffold_is_both(quick_run):
    def run(name, parts, **more):
        return quick_run(SKEWED | with_parts(name, parts, **({"eta": 0.3} if name == "mwr" else {})) | more)

    both, mwr, scaffold = run("mwr", "scaffold"), run("mwr", None), run("scaffold", None)
    for one in (mwr, scaffold):
        assert (
            max(np.abs(array - weights_of(one)[name]).max() for name, array in weights_of(both).items())
            > 1e-3
        )
    swapped = run("scaffold", {"mwr": {"eta": 0.3}})
    assert_same_weights(both, swapped, atol=1e-5)
    assert swapped["outcome"]["group_likelihood"] == mwr["outcome"]["group_likelihood"]


@pytest.mark.parametrize("method", [("mwr", {"eta": 0.3}), ("afl", {"gamma": 0})])
def test_control_variates_cancel_under_the_methods_own_site_weights(quick_run, method):
    name, keys = method
    one_step = SKEWED | {"training.batch_size": 10_000}
    runs = [quick_run(one_step | with_parts(name, parts, **keys)) for parts in ("scaffold", None)]
    assert_same_weights(*runs, atol=1e-5)


def test_a_trimmed_mean_shields_mwr_from_a_cheat(quick_run):
    cheat = {
        "clients.count": 4,
        "clients.adversaries": {"site-3": {"kind": "rescale"}},
        "model.name": "linear",
    }
    plain, trimmed = (quick_run(cheat | with_parts("mwr", parts)) for parts in (None, "trimmed-mean"))
    assert trimmed["sites"]["site-0"]["accuracy"] > plain["sites"]["site-0"]["accuracy"] + 0.3


@pytest.mark.parametrize(
    ("name", "parts", "more", "reason"),
    [
        ("afl", "trimmed-mean", {}, "both decide how much each site counts"),
        ("mwr", ["scaffold", "trimmed-mean"], {}, "the sites' weighted mean, which it does not take"),
        ("mwr", "balanced", {}, "both weight the examples"),
        ("fedprox", "fedprox", {}, "they are the same"),
        ("mwr", "fedntd", {}, "its own `loss`, so it can only be strategy.name"),
        ("fedntd", "mwr", {}, "would pass over what mwr does to each batch"),
        ("reputation", "ditto", {}, "both give each site a model of its own"),
        ("reputation", "fedadam", {}, "do not train the global model"),
        ("alone", "scaffold", {}, "no model is shared"),
        ("pooled", "fedprox", {}, "there is one learner"),
        ("mwr", "fedbn", {}, "has none that learn"),
        ("mwr", "scaffold", {"training.optimizer": "adam"}, "scaffold needs sgd"),
        ("mwr", "trimmed-mean", {"clients.count": 2}, "3 or more sites"),
        ("mwr", "ditto", {"training.output": "mean"}, "must be last"),
        ("mwr", "ditto", {"privacy.epsilon": 8}, "strategy.with: privacy.epsilon cannot cover ditto"),
        ("pooled", None, {"privacy.epsilon": 8}, "one learner"),
        ("mwr", "afl", {"privacy.likelihood_epsilon": 1}, "afl sends its groups' sizes"),
        ("mwr", "scafold", {}, "Did you mean 'scaffold'"),
        ("mwr", {"fedprox": {"muu": 1}}, {}, "strategy.with.fedprox"),
        ("mwr", {"fedprox": 0.1}, {}, "give each part its settings"),
    ],
)
def test_what_makes_no_sense_is_refused_with_the_reason(name, parts, more, reason):
    with pytest.raises(UserError, match=reason):
        fairfl_flower.check(settings=QUICK | SKEWED | with_parts(name, parts) | more)


@pytest.mark.parametrize(
    "text",
    [
        "{fedprox: {}, fedbn: {}}",
        "[fedbn, fedprox]",
        "\n    fedprox:\n    fedbn:",
        "{fedbn:, fedprox: {mu: 0.01}}",
    ],
)
def test_parts_as_people_write_them(tmp_path, text):
    (file := tmp_path / "e.yaml").write_text(f"strategy:\n  with: {text}\n")
    assert load_experiment([file]).strategy.parts == {"fedbn": {}, "fedprox": {"mu": 0.01}}


def test_a_later_layer_changes_adds_and_removes_parts(tmp_path):
    (file := tmp_path / "e.yaml").write_text("strategy:\n  with: [fedprox, fedbn]\n")
    flags = ["strategy.with.fedprox.mu=1", "strategy.with.fedbn=null", "strategy.with.ditto={}"]
    assert load_experiment([file], parse_assignments(flags)).strategy.parts == {
        "ditto": {"mu": 0.1},
        "fedprox": {"mu": 1},
    }
    assert list(load_experiment([file], {"strategy.with": "scaffold"}).strategy.parts) == ["scaffold"]
    assert load_experiment([file], {"strategy.with": None}).strategy.parts == {}
