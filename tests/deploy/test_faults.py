"""Sites that come and go."""

import shutil
import threading

import numpy as np
import pytest

from fairfl_flower import RunFailed, UserError
from fairfl_flower.deploy.provision import provision
from fairfl_flower.security.cipher import new_key
from fairfl_flower.strategies import BUILT_IN, find_method
from tests.deploy.in_process import InProcess
from tests.methods.runs import NETWORK_METHODS, strategy
from tests.support import QUICK, assert_same_weights
from tests.tables.made import clinic, saved

SITES = ["site-0", "site-1", "site-2"]


@pytest.fixture
def federation(tmp_path, monkeypatch):
    return InProcess(tmp_path, monkeypatch, SITES, simulated=True)


def absences(summary):
    return [(event["round"], event["site"]) for event in summary["events"] if event["kind"] == "missing"]


def interrupt_after(round):
    def interrupt(finished):
        if finished == round:
            raise KeyboardInterrupt

    return interrupt


@pytest.mark.parametrize("method", [name for name in BUILT_IN if name not in ("pooled", "alone")])
def test_every_method_resumes_to_its_simulated_weights(federation, quick_run, monkeypatch, method):
    settings = QUICK | strategy(method)
    if method == "fedbn":
        settings["model.name"] = "resnet8"
    if method not in NETWORK_METHODS:
        table = {
            "name": "csv",
            "path": str(saved(clinic(), federation.folder / "all.csv")),
            "label": "outcome",
        }
        settings |= {"model.name": "xgboost", "dataset": table}
        for site in SITES:
            federation.edit(site, dataset=table)
    federation.after_round = interrupt_after(2)
    with pytest.raises(KeyboardInterrupt):
        federation.submit(settings)
    federation.after_round = lambda finished: None
    deployed = federation.resume()
    monkeypatch.undo()
    assert_same_weights(deployed, quick_run(settings))


def test_a_site_that_is_away_costs_its_own_update_and_rejoins(federation):
    federation.after_round = lambda finished: setattr(
        federation, "away", {"site-1"} if finished == 1 else set()
    )
    # Only site-1 holds a 4, a 5 and a 6.
    skew = {"clients.partition": {"kind": "alpha", "alpha": 1, "classes_per_site": 3}}
    summary = federation.submit(QUICK | skew)
    assert absences(summary) == [(2, "site-1")]
    assert summary["sites"]["site-1"]["accuracy"] is not None
    held = {site: set(summary["sites"][site]["groups_held"]) for site in SITES}
    own = sorted(held["site-1"] - held["site-0"] - held["site-2"])
    page = (summary["folder"] / "report.html").read_text()
    assert f"site-1 was left out of round 2. No other site holds “{own[0]}”" in page


def test_below_quorum_the_run_waits_then_fails_and_can_be_resumed(federation, quick_run, monkeypatch):
    federation.after_round = lambda finished: federation.away.update(SITES[1:] if finished == 1 else ())
    with pytest.raises(RunFailed, match=r"(?s)Round 2: 1 of 3 sites .* site-2: it is not connected"):
        federation.submit(QUICK)
    assert federation.run.summary["status"] == "failed"
    federation.after_round, federation.away = lambda finished: None, set()
    summary = federation.resume()
    monkeypatch.undo()
    assert_same_weights(summary, quick_run())


def test_sites_that_return_within_the_wait_miss_nothing(federation):
    def restart_all(finished):
        if finished == 1:
            federation.away = set(SITES)
            threading.Timer(0.2, setattr, [federation, "away", set()]).start()

    federation.after_round = restart_all
    assert absences(federation.submit(QUICK | {"runtime.connect_timeout": 60})) == []


def test_a_run_resumes_without_a_site_which_then_rejoins(federation):
    federation.after_round = interrupt_after(1)
    with pytest.raises(KeyboardInterrupt):
        federation.submit(QUICK | {"training.rounds": 4})
    federation.away = {"site-0"}
    federation.after_round = lambda finished: federation.away.clear() if finished == 2 else None
    summary = federation.resume()
    assert absences(summary)[0] == (2, "site-0")
    assert list(summary["sites"]) == SITES
    assert summary["sites"]["site-0"]["accuracy"] is not None


def test_a_site_that_is_absent_at_the_start_takes_no_part_and_is_named(federation):
    federation.away = {"site-0"}
    federation.after_round = interrupt_after(1)
    with pytest.raises(KeyboardInterrupt):
        federation.submit(QUICK)
    federation.after_round, federation.away = lambda finished: None, set()
    summary = federation.resume()
    assert list(summary["sites"]) == SITES[1:]
    (note,) = summary["notes"]
    assert note.startswith("site-0 took no part")
    assert note.endswith("it is not connected.")


def test_the_wait_for_sites_has_a_deadline(federation):
    federation.away = {"site-2"}
    with pytest.raises(RunFailed, match=r"site-2 in 1 s \(runtime.connect_timeout\)"):
        federation.submit(QUICK | {"runtime.quorum": 1})


def test_a_site_with_new_keys_rejoins_the_run(federation):
    def rekey(finished):
        if finished == 1:
            list(provision(federation.path, rekey=["site-2"]))
            new_keys = federation.path / "new-keys" / "site-2" / "1"
            shutil.copytree(new_keys, federation.bundle("site-2"), dirs_exist_ok=True)
            # The SuperLink gives a new key a new node.
            federation.nodes[99] = federation.nodes.pop(max(federation.nodes))

    federation.after_round = rekey
    summary = federation.submit(QUICK | {"training.rounds": 4})
    # Unless its new node has answered the hello by the time the old one is missed.
    assert absences(summary) in ([], [(2, "site-2")])
    assert summary["sites"]["site-2"]["accuracy"] is not None


def test_a_wrong_key_is_named(federation):
    (federation.bundle("site-0") / "sealing.key").write_text(new_key().hex())
    with pytest.raises(RunFailed, match="site-0: a node answered in its name with another sealing key"):
        federation.submit(QUICK | {"runtime.quorum": 1})


def test_submit_takes_the_named_sites_and_knows_no_others(federation):
    assert list(federation.submit(QUICK, ["site-2", "site-0"])["sites"]) == ["site-2", "site-0"]
    with pytest.raises(UserError, match=r"no site 'site_1'\. Did you mean 'site-1'"):
        federation.submit(QUICK, ["site_1"])


@pytest.mark.parametrize(
    ("method", "extra"),
    [
        *((method, extra) for method in ("mwr", "gifair", "scaffold") for extra in ({}, None)),
        ("mwr", {"weights": np.ones(3), "breach": None}),
        ("mwr", {"weights": np.ones(10), "breach": {"btpr": "high", "floor": 0.5}}),
        ("gifair", {"loss": "low"}),
        ("scaffold", {"change": {"1.weight": np.ones(1)}}),
    ],
)
def test_a_malformed_extra_costs_only_that_update(quick_run, monkeypatch, method, extra):
    local = find_method(method).local
    finish = local.finish

    def spoil(self):
        sound = finish(self)
        return extra if (self.site, self.round) == ("site-1", 1) else sound

    monkeypatch.setattr(local, "finish", spoil)
    events = quick_run({"strategy.name": method, "training.rounds": 2})["events"]
    assert [(each["round"], each["site"]) for each in events if each["kind"] == "rejected"] == [(1, "site-1")]


def test_a_model_that_does_not_suit_is_named_by_the_server(federation):
    with pytest.raises(UserError, match="'mlp' does not suit strategy 'xgboost-cyclic'"):
        federation.submit(QUICK | {"strategy.name": "xgboost-cyclic"})
