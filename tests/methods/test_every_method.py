"""What holds for every method, in whole runs."""

import re

import numpy as np
import pytest
import safetensors.numpy

import fairfl_flower
from fairfl_flower.strategies import BUILT_IN, find_method
from tests.methods.runs import FEDERATED, NETWORK_METHODS, history, strategy
from tests.support import QUICK, ROOT, assert_same_weights, weights_of

# Sites of unequal size that each lack some classes, and a model with buffers.
SKEWED = {
    "clients.partition": {"kind": "alpha", "alpha": 1, "classes_per_site": 7},
    "model.name": "tests.methods.plugins:batch_norm",
    "training.lr": 0.03,
    "training.batch_size": 32,
}
OUTAGES = {("site-0", 0), ("site-1", 1), ("site-2", 3)}
VARIANTS = {name: strategy(name) for name in FEDERATED} | {
    "mwr-with-parts": strategy("mwr", **{"with": ["scaffold", "fedprox", "fedadam", "ditto"]}),
    "term-over-examples": strategy("term", over="examples"),
    "long-term-fairness": strategy("long-term-fairness") | {"training.participation": 0.67},
}


@pytest.fixture(scope="module")
def hard_run(tmp_path_factory):
    """Calls `run` or `resume` while each site in turn fails for a round."""
    arrive, reached = fairfl_flower.Local.__init__, set()

    def unreliable(self, **fields):
        reached.add(fields["round"])
        # Fine-tuning goes through earlier rounds' learning rates again.
        if (fields["site"], max(reached)) in OUTAGES:
            raise ConnectionError("power cut")
        arrive(self, **fields)

    def run(variant, stop_after=None):
        def stop(finished, planned):
            if finished == stop_after:
                raise KeyboardInterrupt

        reached.clear()
        settings = QUICK | SKEWED | {"training.rounds": 4} | VARIANTS[variant]
        out = tmp_path_factory.mktemp("run")
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(fairfl_flower.Local, "__init__", unreliable)
            if stop_after is None:
                return fairfl_flower.run(settings=settings, out=out)
            with pytest.raises(KeyboardInterrupt):
                fairfl_flower.run(settings=settings, out=out, on_round=stop)
            return fairfl_flower.resume(out)

    return run


@pytest.fixture(scope="module", params=VARIANTS)
def variant(request):
    return request.param


@pytest.fixture(scope="module")
def whole(hard_run, variant):
    return hard_run(variant)


def test_it_learns_though_sites_miss_rounds_and_lack_groups(whole):
    failures = {(event["site"], event["round"]) for event in whole["events"] if event["kind"] == "failed"}
    assert {("site-1", 1), ("site-2", 3)} <= failures <= OUTAGES
    accuracy = history(whole)["accuracy"]
    assert accuracy[4].mean() > accuracy[0].mean() + 0.1


def test_every_site_lacks_a_group_in_those_runs():
    counts = fairfl_flower.check(settings=QUICK | SKEWED)["counts"]["train"]
    assert all(0 in groups.values() for groups in counts.values())


def test_it_keeps_batch_norm_sound(whole):
    personal = [safetensors.numpy.load_file(file) for file in whole["folder"].glob("site-models/*")]
    for model in [weights_of(whole), *personal]:
        counter, variance = model.pop("1.num_batches_tracked"), model["1.running_var"]
        assert (counter.dtype, counter.shape) == (np.int64, ())
        assert counter > 0
        assert {array.dtype for array in model.values()} == {np.dtype(np.float32)}
        assert (variance > 0).all()
        assert (variance != 1).all()


def test_it_resumes_to_the_same_result(whole, hard_run, variant):
    resumed = hard_run(variant, stop_after=2)
    assert_same_weights(whole, resumed)
    for key in ("sites", "outcome", "events"):
        assert resumed[key] == whole[key]


@pytest.mark.parametrize("name", FEDERATED)
def test_it_survives_a_round_in_which_nobody_trains(quick_run, name):
    asleep = {"clients.count": 1, "clients.devices": {"site-0": {"availability": 0}}, "training.rounds": 1}
    summary = quick_run(asleep | strategy(name))
    assert "idle" in [event["kind"] for event in summary["events"]]
    assert history(summary)["loss"].nunique() == 1


@pytest.fixture(scope="module")
def fedavg(tmp_path_factory):
    """By the number of rounds."""
    settings = QUICK | SKEWED | strategy("fedavg")
    return {
        rounds: fairfl_flower.run(
            settings=settings | {"training.rounds": rounds}, out=tmp_path_factory.mktemp("run")
        )
        for rounds in (1, 2)
    }


@pytest.mark.parametrize(
    ("name", "settings", "rounds"),
    [
        ("tests.methods.plugins:AFLFromSizes", {"gamma": 0}, 2),
        ("bounded-group-loss", {"b": 0}, 2),
        ("drfa", {"gamma": 0}, 2),
        ("fairfed", {"beta": 0}, 2),
        ("fedminmax", {"eta": 0}, 2),
        ("fedntd", {"beta": 0}, 2),
        ("fedprox", {"mu": 0}, 2),
        ("fedrobust", {"shift_lr": 0}, 2),
        ("gifair", {"strength": 0}, 2),
        ("incentive", {}, 2),
        ("long-term-fairness", {}, 2),
        ("qfedavg", {"q": 0}, 2),
        ("reputation", {"gamma": 1e9}, 1),
        ("scaffold", {}, 1),
        ("term", {"t": 0}, 2),
        ("term", {"t": 0, "over": "examples"}, 2),
    ],
)
def test_its_limiting_case_is_fedavg(quick_run, fedavg, name, settings, rounds):
    summary = quick_run(SKEWED | strategy(name, **settings) | {"training.rounds": rounds})
    assert_same_weights(summary, fedavg[rounds], atol=1e-5)


def test_scaffolds_corrections_cancel_with_one_full_batch_step(quick_run):
    one_step = SKEWED | {"training.batch_size": 10_000}
    runs = [quick_run(one_step | strategy(name)) for name in ("scaffold", "fedavg")]
    for name in ("4.weight", "6.weight", "scale"):
        np.testing.assert_allclose(*(weights_of(run)[name] for run in runs), atol=1e-5)


@pytest.mark.parametrize("loop", ["runtime/rounds.py", "clients/training.py"])
def test_neither_loop_names_a_method(loop):
    source = (ROOT / "fairfl_flower" / loop).read_text()
    for name, target in BUILT_IN.items():
        module, _, class_name = target.rpartition(".")[2].partition(":")
        assert not re.search(rf"\b({name}|{module}|{class_name})\b", source, re.IGNORECASE)


@pytest.mark.parametrize("name", NETWORK_METHODS)
def test_no_method_replaces_either_loop(name):
    method = find_method(name)
    assert method.local.learn is fairfl_flower.Local.learn
    for step in ("start", "configure_train", "aggregate_train"):
        assert getattr(method, step) is getattr(fairfl_flower.Method, step)
