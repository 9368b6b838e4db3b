"""One site's malformed reply is rejected and named, and the run goes on without it."""

from dataclasses import replace

import numpy as np
import pytest

from fairfl_flower import Local, Method
from fairfl_flower.strategies import find_method
from tests.methods.runs import strategy

SETTINGS = {"training.rounds": 2, "clients.devices": {"site-2": {"noise_std": 0.6}}}


class Asked(Local):
    queries = ("anything",)

    def anything(self):
        return {"value": 1}


class Asking(Method):
    local = Asked

    def prepare(self, round):
        self.total = sum(answer["value"] for answer in round.ask("anything").values())


def spoil(monkeypatch, name, hook, change):
    """Site 1 sends `change` of what the hook returns."""
    local = find_method(name).local
    sound = getattr(local, hook)

    def spoiled(self, *arguments):
        result = sound(self, *arguments)
        return change(result) if self.site == "site-1" else result

    monkeypatch.setattr(local, hook, spoiled)


def assert_only_site_1_is_rejected(summary, cause):
    rejected = [event for event in summary["events"] if event["kind"] == "rejected"]
    assert {event["site"] for event in rejected} == {"site-1"}
    assert cause in rejected[0]["text"]
    assert (summary["status"], summary["rounds_completed"]) == ("completed", 2)


@pytest.mark.parametrize(
    ("name", "hook", "key", "value"),
    [
        ("mwr", "likelihoods", "likelihoods", np.ones(3) / 3),
        ("mwr", "likelihoods", "likelihoods", np.full(10, 1e308)),
        ("mwr", "finish", "weights", "heavy"),
        ("mwr", "finish", "breach", {"btpr": 0.5}),
        ("fedminmax", "group_sizes", "sizes", np.full(10, -500)),
        ("bounded-group-loss", "group_sizes", "sizes", None),
        ("mwr-plus", "profile", "sizes", np.ones((10, 2), int)),
        ("mwr-plus", "profile", "signature", np.ones(2)),
        ("mwr-plus", "imitations", "sensors", []),
        ("mwr-plus", "imitations", "sensors", [{"colour": 1}]),
        ("mwr-plus", "finish", "tally", [1, 2]),
        ("mwr-plus", "finish", "mean_weight", 1e9),
        ("long-term-fairness", "context", "cpu", 0),
        ("incentive", "scores", "correct", [1]),
        ("incentive", "scores", "n", 0),
        ("gifair", "finish", "loss", "low"),
        ("scaffold", "finish", "change", {}),
    ],
)
def test_a_field_that_the_method_cannot_use(quick_run, monkeypatch, name, hook, key, value):
    spoil(monkeypatch, name, hook, lambda sound: sound | {key: value})
    assert_only_site_1_is_rejected(quick_run(SETTINGS | strategy(name)), key)


def test_an_answer_that_lacks_a_field(quick_run, monkeypatch):
    spoil(monkeypatch, "mwr", "likelihoods", lambda _: {})
    assert_only_site_1_is_rejected(quick_run(SETTINGS), "likelihoods")


def test_an_answer_to_a_users_method_that_is_no_dict(quick_run, monkeypatch):
    spoil(monkeypatch, name := f"{__name__}:Asking", "anything", lambda _: [1])
    assert_only_site_1_is_rejected(quick_run(SETTINGS | strategy(name)), "dictionary")


def test_a_negative_loss(quick_run, monkeypatch):
    spoil(monkeypatch, "qfedavg", "measure", lambda counts: replace(counts, loss=-counts.loss))
    assert_only_site_1_is_rejected(quick_run(SETTINGS | strategy("qfedavg")), "loss")


@pytest.mark.parametrize("name", ["afl", "term"])
def test_an_update_without_the_training_counts_that_the_method_needs(quick_run, monkeypatch, name):
    local = find_method(name).local
    arrive = local.__init__

    def forgetful(self, **fields):
        arrive(self, **fields)
        if self.site == "site-1":
            self.__class__ = Local

    monkeypatch.setattr(local, "__init__", forgetful)
    assert_only_site_1_is_rejected(quick_run(SETTINGS | strategy(name)), "training")
