"""Each method does what it is for. The figures are from the validation split, never the test split."""

import numpy as np
import pytest

import fairfl_flower
from fairfl_flower.strategies import contributions
from tests.methods.runs import history, last_round, strategy
from tests.support import QUICK, ROOT

CLEAN = {"clients.devices": {}, "dataset.rare_classes": {}, "training.rounds": 6, "training.lr": 0.05}
HALVES = {"clients.count": 2, "clients.partition": {"kind": "alpha", "alpha": 1, "classes_per_site": 5}}
SCENARIOS = {
    # site-1 has its own five classes, and a quarter as many examples of them.
    "small site": HALVES | {"dataset.rare_classes": dict.fromkeys("56789", 0.25)},
    "rare groups": {
        "clients.count": 2,
        "dataset.rare_classes": {"3": 0.1, "8": 0.1},
        "training.batch_size": 32,
        "training.lr": 0.02,
        "training.rounds": 10,
    },
    "label skew": HALVES | {"training.batch_size": 16, "training.momentum": 0, "training.lr": 0.1},
}


@pytest.fixture(scope="module")
def run_in(tmp_path_factory):
    """A run's summary, with `drift`: how far the sites' last models are from their mean."""
    runs, aggregate = {}, fairfl_flower.Method.aggregate_train

    def run(scenario, name, **settings):
        drifts = []

        def watched(self, *arguments):
            result = aggregate(self, *arguments)
            models = np.array([self.federation.vector(update.model) for update in self.round.updates])
            drifts.append(np.linalg.norm(models - models.mean(axis=0)))
            return result

        if (key := str((scenario, name, settings))) not in runs:
            given = QUICK | CLEAN | SCENARIOS[scenario] | strategy(name, **settings)
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(fairfl_flower.Method, "aggregate_train", watched)
                runs[key] = fairfl_flower.run(settings=given, out=tmp_path_factory.mktemp("run"))
            runs[key]["drift"] = drifts[-1]
        return runs[key]

    return run


@pytest.mark.parametrize(
    ("name", "settings"), [("afl", {}), ("term", {"t": 1}), ("qfedavg", {"q": 1}), ("gifair", {})]
)
def test_it_lowers_the_worst_sites_loss(run_in, name, settings):
    ours, fedavg = run_in("small site", name, **settings), run_in("small site", "fedavg")
    assert last_round(ours)["loss"].max() < 0.9 * last_round(fedavg)["loss"].max()


@pytest.mark.parametrize(
    ("name", "settings"),
    [("fedminmax", {}), ("bounded-group-loss", {}), ("term", {"t": 1, "over": "examples"})],
)
def test_it_lifts_the_worst_group(run_in, name, settings):
    ours, fedavg = run_in("rare groups", name, **settings), run_in("rare groups", "fedavg")
    assert last_round(ours)["wtpr"].mean() > last_round(fedavg)["wtpr"].mean() + 0.1


def test_bounded_group_loss_cuts_the_violation_that_fedavg_leaves(run_in):
    bound, unbound = (run_in("rare groups", "bounded-group-loss", zeta=0.5, b=b) for b in (1, 0))
    assert bound["outcome"]["largest_bound_violation"] < unbound["outcome"]["largest_bound_violation"] / 3
    assert "violation" in [event["kind"] for event in unbound["events"]]


@pytest.mark.parametrize(("name", "settings"), [("scaffold", {}), ("fedprox", {"mu": 1})])
def test_it_reduces_drift_under_label_skew(run_in, name, settings):
    assert run_in("label skew", name, **settings)["drift"] < 0.8 * run_in("label skew", "fedavg")["drift"]


def test_fedntd_forgets_less_under_label_skew(run_in):
    ours, fedavg = run_in("label skew", "fedntd"), run_in("label skew", "fedavg")
    assert last_round(ours)["loss"].mean() < last_round(fedavg)["loss"].mean()


def test_long_term_fairness_gives_a_slow_site_its_share(quick_run):
    slow = CLEAN | {
        "clients.devices": {"site-2": {"speed": 0.3}},
        "training.participation": 0.34,
        "training.rounds": 20,
        "training.batch_size": 512,
    }
    fair, greedy = (quick_run(slow | strategy("long-term-fairness", beta=beta, v=0.1)) for beta in (0.25, 0))
    shares = history(fair)["trained"].groupby("site").sum() / 20
    assert fair["outcome"]["selection_share"] == shares.to_dict()
    assert greedy["outcome"]["selection_share"]["site-2"] < 0.25 <= shares.min()
    assert shares["site-2"] < 1 / 3


def test_reputation_removes_a_free_rider_and_keeps_honest_sites(quick_run):
    settings = CLEAN | {"clients.count": 6, "training.rounds": 12}
    summary = quick_run(settings, ROOT / "clients/free-rider.yaml", ROOT / "strategies/reputation.yaml")
    assert list(summary["outcome"]["status"].values()) == ["kept"] * 5 + ["removed"]
    assert [(event["round"], event["site"]) for event in summary["events"]] == [(11, "site-5")]
    last = last_round(summary)
    assert last["trained"].tolist() == [1, 1, 1, 1, 1, 0]
    assert last["accuracy"]["site-5"] < last["accuracy"].drop("site-5").min()


def test_incentive_pays_its_budget_and_a_saboteur_least(quick_run, monkeypatch):
    sabotage = {"clients.adversaries": {"site-2": {"kind": "sign-flip"}}, "training.rounds": 2}
    settings = CLEAN | sabotage | strategy("incentive", budget=5)
    outcome = quick_run(settings)["outcome"]
    first, second, saboteur = outcome["total_payment"].values()
    assert first + second + saboteur == pytest.approx(2 * 5)
    assert saboteur < min(first, second) / 2
    # A large model's candidates are scored one by one.
    monkeypatch.setattr(contributions, "BYTES_AT_ONCE", 1)
    assert quick_run(settings)["outcome"] == outcome
