"""A site with `approval: manual`, its operator at the command line, and the run that waits."""

import logging
import re
import time
from types import SimpleNamespace

import pytest
import yaml

from fairfl_flower import RunFailed, UserError
from fairfl_flower.deploy import site_data, submit
from fairfl_flower.deploy.oversight import plain_words, waiting_grid
from fairfl_flower.deploy.oversight.approvals import Approvals
from fairfl_flower.deploy.oversight.audit_log import AuditLog
from fairfl_flower.runtime.experiments import load_experiment
from fairfl_flower.security.disclosure import Declined
from fairfl_flower.strategies import BUILT_IN, find_method
from tests.deploy.clinics import OWN, STUDY, clinics
from tests.tables.made import clinic, saved

RUN = "ab" * 16


@pytest.fixture
def federation(tmp_path, monkeypatch):
    """`federation.operator` acts whenever the run waits."""
    federation = clinics(tmp_path, monkeypatch, ["north", "south", "west"])
    federation.edit("north", approval="manual")
    federation.operator = lambda: pytest.fail("The run waits.")
    clock = SimpleNamespace(monotonic=time.monotonic, sleep=lambda _: federation.operator())
    monkeypatch.setattr(waiting_grid, "time", clock)
    return federation


def answering(federation, command, *flags, site="north"):
    def operator():
        federation.awaited = waiting_grid.wait_in(federation.run.checkpoints).sites
        federation.shown = command("approve", federation.bundle(site)).out
        typed = re.search(r"fairfl approve \S+ (\S+)", federation.shown)[1]
        assert command("approve", federation.bundle(site), typed, *flags).status == 0

    return operator


def test_the_run_waits_and_the_operator_sees_what_is_asked(federation, command):
    federation.operator = answering(federation, command)
    asked = {"dataset.drop": "ward", "dataset.groups": [{"age": [65]}], "privacy.epsilon": 8}
    summary = federation.submit(STUDY | asked)
    assert federation.awaited == ["north"]
    assert list(summary["sites"]) == ["north", "south", "west"]
    shown = " ".join(federation.shown.split())
    for words in (
        "Method mwr Model mlp Data 200 rows from",
        "Predicts outcome: ill, well Columns age, weight, sex Groups outcome by age (age<65, age>=65)",
        "Rounds 2.",
        "epsilon 8 at delta 1e-05 for each record",
        "The site has spent 0; this run would bring that to about 8",
        "Each round: the model as trained here",
    ):
        assert words in shown
    assert command("approve", federation.bundle("north")).out == "Nothing is waiting.\n"


def shown_for(federation, command, settings, **site_file):
    table = clinic(200).rename(columns={"weight": "Body Weight"}).assign(person=lambda each: each.index // 5)
    saved(table, federation.bundle("north") / "stays.csv")
    federation.edit("north", dataset=OWN | {"patient": "person"}, **site_file)
    experiment = load_experiment(settings=STUDY | settings)
    Approvals(federation.bundle("north") / "state").admits(RUN, experiment, 0, opening=True)
    return " ".join(command("approve", federation.bundle("north")).out.split())


@pytest.mark.parametrize("budget", [{}, {"epsilon": 10}])
@pytest.mark.parametrize(
    ("asked", "columns"),
    [
        ({"dataset.features": ["age", "body_weight"]}, "age, body weight"),
        ({"dataset.drop": "body_weight"}, "age, sex, ward"),
    ],
)
def test_the_columns_shown_are_those_that_the_run_reads(federation, command, budget, asked, columns):
    shown = shown_for(federation, command, asked | {"privacy.epsilon": 8}, privacy=budget)
    assert f"columns {columns} groups" in shown.lower().replace("_", " ")


def test_the_operator_sees_what_epsilon_does_not_cover(federation, command):
    listed = {"epsilon": 10, "classes": ["ill", "well", "gone"], "values": {"sex": ["F", "M", None]}}
    shown = shown_for(federation, command, {"privacy.epsilon": 8, "dataset.groups": "sex"}, privacy=listed)
    for words in ("outcome: gone, ill, well", "M, sex missing)", "5 records has about 69.4", "as they are"):
        assert words in shown


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ({}, "how often each holds a mark"),
        ({}, "a single record's score and class"),
        ({"training.site_offsets": True}, "an offset for each class"),
        ({"strategy.name": "xgboost-bagging", "model.name": "xgboost"}, "values that records hold"),
        ({"strategy.name": "drfa"}, "after a step that the server picks"),
        ({"dataset.drop": "absent", "dataset.features": "absent"}, "could not take part"),
    ],
)
def test_the_operator_sees_all_that_leaves(federation, command, asked, words):
    assert words in shown_for(federation, command, asked)


def test_every_shipped_query_is_put_in_words():
    asked = {topic for name in BUILT_IN for topic in find_method(name).local.queries}
    assert asked == plain_words.QUERIES.keys()


def test_submit_says_who_is_out_already_while_it_waits(federation, command, caplog):
    federation.edit("south", dataset=OWN | {"groups": []})
    approve = answering(federation, command)

    def operator():
        follower = submit.Follower(federation.run, ["north", "south", "west"])
        follower._tell_awaited()
        follower._tell_awaited()
        federation.operator = approve

    federation.operator = operator
    with caplog.at_level(logging.INFO):
        federation.submit(STUDY | {"dataset.groups": "sex"})
    for words in (
        "south takes no part: 'sex' is not among",
        "Waiting for approval at north.",
        "south declined",
    ):
        assert caplog.text.count(words) == 1
    # North was asked three times.
    assert (caplog.text.count("waits for your approval"), caplog.text.count("Asked to train")) == (2, 3)


def test_no_request_has_the_data_read_before_approval(federation, monkeypatch):
    monkeypatch.setattr(site_data, "snapshot_of", lambda *_, **__: pytest.fail("The data was read."))
    federation.operator = lambda: None
    with pytest.raises(RunFailed, match=r"north: its operator has not approved the experiment within 0\.3 s"):
        federation.submit(STUDY | {"runtime.approval_timeout": 0.3}, sites=["north"])
    entries = AuditLog(federation.bundle("north") / "state").check().entries
    replies = {each["detail"] for each in entries if each["event"] == "reply" and "run" in each}
    assert replies == {"waiting for approval"}


def test_a_site_that_declines_is_left_out_by_name(federation, command):
    federation.operator = answering(federation, command, "--decline")
    summary = federation.submit(STUDY)
    assert list(summary["sites"]) == ["south", "west"]
    assert re.search(r"north'? took no part.*its operator declined", " ".join(summary["notes"]))


def test_a_run_stops_waiting_once_it_cannot_have_its_quorum(federation, command):
    federation.edit("south", approval="manual")
    federation.operator = answering(federation, command, "--decline")
    with pytest.raises(UserError, match=r"north: its operator declined.*\n.*south: its operator has not"):
        federation.submit(STUDY | {"runtime.quorum": 1})


def test_a_site_that_restarts_meanwhile_is_still_waited_for(federation, command):
    steps = iter(
        [lambda: federation.away.add("north"), federation.away.clear, answering(federation, command)]
    )
    federation.operator = lambda: next(steps)()
    assert "north" in federation.submit(STUDY)["sites"]


def test_a_resumed_run_needs_no_new_approval_but_a_new_one_does(federation, command):
    def stop(finished):
        if finished == 1:
            raise KeyboardInterrupt

    federation.operator, federation.after_round = answering(federation, command), stop
    with pytest.raises(KeyboardInterrupt):
        federation.submit(STUDY)
    federation.shown, federation.after_round = None, lambda _: None
    config = yaml.safe_load((file := federation.run.path / "config.yaml").read_text())
    file.write_text(yaml.safe_dump(config | {"runtime": config["runtime"] | {"round_timeout": 99}}))
    assert "north" in federation.resume()["sites"]
    assert federation.shown is None
    federation.submit(STUDY)
    assert federation.run.experiment_id[:8] in federation.shown


def test_an_experiment_that_breaks_the_site_file_troubles_no_operator(federation):
    with pytest.raises(UserError, match="north: 'ward' is not among"):
        federation.submit(STUDY | {"dataset.groups": "ward"}, sites=["north"])
    federation.edit("north", privacy={"epsilon": 10})
    with pytest.raises(UserError, match="north: it has a privacy budget"):
        federation.submit(STUDY, sites=["north"])


def test_approval_holds_against_a_server_that_skips_the_opening_or_adds_rounds(tmp_path):
    approvals, experiment = Approvals(tmp_path), load_experiment(settings=STUDY)
    with pytest.raises(Declined, match="has not approved"):
        approvals.admits(RUN, experiment, 1, opening=False)
    approvals.decide(approvals.find(RUN), "approved")
    assert approvals.admits(RUN, experiment, 3, opening=False)
    for round in (4, -1):
        with pytest.raises(Declined, match="approved 2 rounds"):
            approvals.admits(RUN, experiment, round, opening=False)
    with pytest.raises(Declined, match="has not approved"):
        approvals.admits(RUN, load_experiment(settings=STUDY | {"training.lr": 1}), 1, opening=False)
    # The operator may have seen only the first.
    with pytest.raises(UserError, match="fits several requests"):
        approvals.find(RUN)
    approvals.decide(approvals.applications()[0], "declined")
    with pytest.raises(Declined, match="declined"):
        approvals.admits(RUN, experiment, 2, opening=False)


def test_the_folds_of_a_run_are_one_request(tmp_path):
    approvals = Approvals(tmp_path)
    for fold in (1, 2, None):
        folded = load_experiment(settings=STUDY | {"dataset.folds": 2, "dataset.fold": fold})
        approvals.admits(RUN, folded, 0, opening=True)
    assert len(approvals.applications()) == 1


def test_a_servers_text_cannot_steer_the_operators_terminal(federation, command):
    experiment = load_experiment(settings=STUDY | {"dataset.drop": "a\x1b[2J\nPrivacy perfect"})
    Approvals(federation.bundle("north") / "state").admits(RUN, experiment, 0, opening=True)
    shown = command("approve", federation.bundle("north")).out
    assert "Privacy perfect" in " ".join(shown.split())
    assert "\x1b" not in shown
    assert "\nPrivacy" not in shown


@pytest.mark.parametrize(
    ("site", "arguments", "words"),
    [
        ("north", ["1234"], "No run '1234'"),
        ("north", ["--decline"], "needs the id"),
        ("south", [], "set `approval: manual`"),
    ],
)
def test_an_operators_mistake_is_named(federation, command, site, arguments, words):
    result = command("approve", federation.bundle(site), *arguments)
    assert result.status == 2
    assert words in result.err


def test_another_user_leaves_no_file_that_the_site_could_not_read(federation, command, monkeypatch):
    (federation.bundle("north") / "state").mkdir()
    monkeypatch.setattr("os.geteuid", lambda: 54321)
    assert "as the user who runs the site" in command("approve", federation.bundle("north")).err
