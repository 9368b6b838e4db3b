"""Provisioned sites: their own terms, drop-outs at each step, and a server that stops or lies."""

import json

import pytest

from fairfl_flower import RunFailed, UserError
from fairfl_flower.deploy.bundle import Bundle
from fairfl_flower.deploy.oversight.approvals import Application
from fairfl_flower.deploy.oversight.plain_words import in_plain_words
from fairfl_flower.federation import Method, decision, secure_sums
from fairfl_flower.runtime import rounds
from fairfl_flower.runtime.experiments import load_experiment
from fairfl_flower.security import identity
from fairfl_flower.spreadsheet import read_csv
from tests.deploy.clinics import STUDY, clinics
from tests.support import assert_same_weights

SITES = ["east", "north", "south", "west"]
PLAIN = STUDY | {"model.name": "linear", "strategy.name": "fedavg", "runtime.connect_timeout": 0.05}
SECURE = PLAIN | {"privacy.secure_aggregation": True}
FAILURES = (RunFailed, UserError)


@pytest.fixture
def federation(tmp_path, monkeypatch):
    return clinics(tmp_path, monkeypatch, SITES)


def unmasked_by(federation, site):
    """The sites of each sum that it has helped to unmask, by its audit log."""
    lines = (federation.bundle(site) / "state" / "audit-v1.jsonl").read_text().splitlines()
    entries = [each for each in map(json.loads, lines) if "unmask" in each.get("detail", "")]
    return [(each["round"], each["detail"].count(",") + 1) for each in entries]


def leaving(federation, monkeypatch, step, sites):
    """The sites go just before that step's first exchange, and are back after round 1."""
    taken = getattr(secure_sums.SecureSums, step)

    def take(*arguments):
        federation.away = set(sites)
        monkeypatch.setattr(secure_sums.SecureSums, step, taken)
        return taken(*arguments)

    monkeypatch.setattr(secure_sums.SecureSums, step, take)
    federation.after_round = lambda finished: finished and federation.away.clear()


def test_a_site_may_drop_out_at_any_step_and_come_back(federation, monkeypatch):
    whole = federation.submit(PLAIN)
    federation.after_round = lambda finished: setattr(federation, "away", set() if finished else {"west"})
    without = federation.submit(PLAIN)
    for step, expected in (("_share", without), ("_gather", without), ("_recover", whole)):
        leaving(federation, monkeypatch, step, ["west"])
        summary = federation.submit(SECURE)
        assert [(each["round"], each["site"]) for each in summary["events"]] == [(1, "west")], step
        assert_same_weights(summary, expected, atol=1e-6)


def test_a_resumed_round_keeps_its_survivors_and_is_unmasked_once(federation, monkeypatch):
    federation.after_round = lambda finished: setattr(federation, "away", set() if finished else {"west"})
    expected = federation.submit(PLAIN)
    leaving(federation, monkeypatch, "_gather", ["west"])
    leaving(federation, monkeypatch, "_recover", ["west", "south"])
    with pytest.raises(RunFailed, match="2 of 3 sites gave a sound reply"):
        federation.submit(SECURE)
    federation.away.clear()
    # Once more, between the unmasking and the checkpoint.
    with monkeypatch.context() as patch:
        patch.setattr(Method, "conclude", lambda *_: 1 / 0)
        with pytest.raises(RunFailed, match="division by zero"):
            federation.resume()
    summary = federation.resume()
    assert_same_weights(summary, expected, atol=1e-6)
    assert [each["site"] for each in summary["events"]] == ["west"]
    assert unmasked_by(federation, "north") == [("1", 3), ("1", 3), ("2", 4), ("3", 4)]


@pytest.mark.parametrize("step", ["_gather", "_recover"])
def test_a_sum_that_a_lost_site_holds_up_is_given_up_once_another_is_back(federation, monkeypatch, step):
    leaving(federation, monkeypatch, "_group", ["west"])
    leaving(federation, monkeypatch, step, ["west", "south"])
    with pytest.raises(RunFailed, match="2 of 3 sites gave a sound reply"):
        federation.submit(SECURE)
    federation.away, federation.after_round = {"south"}, lambda _: None
    summary = federation.resume()
    assert [each["round"] for each in summary["events"] if each["kind"] == "lost"] == [1]
    assert unmasked_by(federation, "west") == [("2", 3), ("3", 3)]


def test_a_server_that_starts_a_round_over_gets_no_second_sum(federation, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Method, "conclude", lambda *_: 1 / 0)
        with pytest.raises(RunFailed):
            federation.submit(SECURE)
    for step in (federation.run.checkpoints / "sums").iterdir():
        step.unlink()
    leaving(federation, monkeypatch, "_group", ["west"])
    texts = [each["text"] for each in federation.resume()["events"]]
    assert sum("that answer was made for another sum" in text for text in texts) == 3
    assert unmasked_by(federation, "north") == [("1", 4), ("2", 4), ("3", 4)]


def test_an_update_from_another_model_goes_into_no_sum(federation, monkeypatch):
    """A site stores its answer, and must not mask it later as if it came from the model that all got."""
    gather = secure_sums.SecureSums._gather

    def asking_north_first(sums, exchange, collect, session, question, needed):
        other = {name: 0 * array for name, array in question.model.items()}
        terms = {"id": "none", "roster": session.roster, **question.terms(session.roster)}
        tree = question.request("north") | {"model": other, "sum": terms, "sealed_shares": {}}
        list(exchange.send([exchange.request("north", question.message_type, tree)]))
        monkeypatch.setattr(secure_sums.SecureSums, "_gather", gather)
        return gather(sums, exchange, collect, session, question, needed)

    monkeypatch.setattr(secure_sums.SecureSums, "_gather", asking_north_first)
    events = federation.submit(SECURE | {"training.rounds": 1})["events"]
    assert [(each["site"], "made for another sum" in each["text"]) for each in events] == [("north", True)]


def test_a_site_sends_no_update_outside_a_sum_or_with_false_weights(federation, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(rounds, "SecureSums", lambda *_: None)
        with pytest.raises(FAILURES, match="north: Under secure aggregation it sends that only as part"):
            federation.submit(SECURE)
    with monkeypatch.context() as patch:
        patch.setattr(
            decision,
            "_summed_scores",
            lambda round, _: decision._each_sites_scores(round, lambda _: round.model, 0),
        )
        with pytest.raises(FAILURES, match="north: Under secure aggregation it sends that only as part"):
            federation.submit(
                SECURE | {"training.rounds": 1, "decision": {"positive": "ill", "calibrate": True}}
            )
    monkeypatch.setattr(Method.__base__, "averaging_weight", lambda _, round, site: float(site == "north"))
    with pytest.raises(FAILURES, match="south: Its weight in the sum is not its number"):
        federation.submit(SECURE)


def test_a_site_file_demands_it_and_withholds_results(federation, command):
    federation.edit("north", privacy={"secure_aggregation": True, "withhold_results": True})
    with pytest.raises(FAILURES, match=r"north: its site file demands privacy\.secure_aggregation"):
        federation.submit(PLAIN | {"runtime.quorum": 1})
    settings = SECURE | {
        "training.rounds": 1,
        "decision": {"positive": "ill", "calibrate": True, "by": "site"},
    }
    summary = federation.submit(settings)
    assert summary["secure_aggregation"] == {"withheld": ["north"], "withheld_in_overall": False}
    assert [each["accuracy"] is None for each in summary["sites"].values()] == [False, True, False, False]
    assert not [
        row for row in read_csv(summary["folder"] / "groups.csv") if row["site"] == "north" and row["tpr"]
    ]
    assert "1 of 4 sites sent no validation scores" in " ".join(summary["warnings"])
    assert "Test results were withheld by north" in (summary["folder"] / "report.html").read_text()
    (own,) = federation.bundle("north").glob("state/*/test-results.csv")
    assert sum(int(row["n"]) for row in read_csv(own)) == 40
    audit = command("audit", federation.bundle("north")).out
    assert "Secure aggregation: 2 of them were masked." in audit
    assert "shares" not in audit

    asked = load_experiment(settings=settings).model_dump(mode="json", exclude_defaults=True)
    application = Application(run="ab" * 16, settings=asked, asked="2030-01-01T00:00Z")
    north, south = (
        " ".join(in_plain_words(application, Bundle.open(federation.bundle(site))).split())
        for site in ("north", "south")
    )
    assert "Each round, masked: the model as trained here" in north
    assert "could make up the other sites" in north
    for told in ("the reader's notes", "to fit the decision", "not masked: the same counts"):
        assert told in south
        assert told not in north


def test_a_site_sums_only_with_the_peers_that_its_file_names(federation):
    keys = {site: identity.public_half(Bundle.open(federation.bundle(site)).identity()) for site in SITES}
    peers = {site: identity.fingerprint(key) for site, key in keys.items()}

    def events_with(peers):
        federation.edit("north", privacy={"secure_aggregation": True, "peers": peers})
        events = federation.submit(SECURE | {"training.rounds": 1})["events"]
        return {each["text"] for each in events if each["site"] == "north"}

    assert not events_with(peers)
    assert events_with(peers | {"west": peers["east"]}) == {
        "the keys of 'west' are not signed with the key in its privacy.peers"
    }
    del peers["east"]
    assert events_with(peers) == {"'east' is not among the privacy.peers of its site file"}
