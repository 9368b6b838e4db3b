"""Messages that a SuperNode drops, the server's questions to the SuperLink, and what is sent only once."""

import shutil
import threading
from collections import Counter
from types import SimpleNamespace

import pytest
from flwr.app import Message, RecordDict

from fairfl_flower import RunFailed
from fairfl_flower.deploy import briefings, probing_grid
from fairfl_flower.deploy.arrivals import Arrival
from fairfl_flower.deploy.probing_grid import LOST, PROBE, ProbingGrid
from fairfl_flower.runtime.local_grid import LocalGrid
from fairfl_flower.security import sealed_grid, site_mod
from tests.deploy.fleet import wait_until
from tests.deploy.in_process import InProcess
from tests.support import QUICK, assert_same_weights

SITES = ["site-0", "site-1", "site-2"]
INSISTING = QUICK | {"runtime.quorum": 1, "runtime.connect_timeout": 60, "runtime.round_timeout": 60}


@pytest.fixture
def federation(tmp_path, monkeypatch):
    monkeypatch.setattr(probing_grid, "PROBE_SECONDS", 0.02)
    monkeypatch.setattr(sealed_grid, "GREET_AGAIN_SECONDS", 0)
    return InProcess(tmp_path, monkeypatch, SITES, simulated=True)


@pytest.mark.parametrize("lost", ["request", "reply"])
def test_a_site_that_loses_every_message_once_misses_nothing(federation, quick_run, monkeypatch, lost):
    seen = Counter()

    def loses(site, message):
        seen[key := (site, message.metadata.message_type, message.metadata.group_id)] += 1
        return lost if site == "site-1" and seen[key] == 1 else None

    federation.loses = loses
    # SCAFFOLD's sites keep state, which a round that is trained twice would spoil.
    settings = INSISTING | {"strategy.name": "scaffold"}
    deployed = federation.submit(settings)
    assert seen["site-1", "query.hello", ""] == seen["site-1", "train", "2"] == 2
    assert seen["site-0", "train", "2"] == 1
    monkeypatch.undo()
    assert_same_weights(deployed, quick_run(settings))


def test_a_request_that_is_always_lost_is_given_up(federation):
    federation.loses = lambda site, message: (
        "request" if (site, message.metadata.message_type) == ("site-2", "train") else None
    )
    with pytest.raises(RunFailed, match="site-2: the request or its reply was lost 6 times"):
        federation.submit(INSISTING)


def test_a_site_that_the_quorum_needs_may_leave_and_return_within_a_round(federation):
    def loses(site, message):
        if (site, message.metadata.group_id) == ("site-1", "2") and not left:
            left.append(site)
            federation.away = {site}
            threading.Timer(0.3, federation.away.clear).start()
            return "reply"

    left, federation.loses = [], loses
    summary = federation.submit(INSISTING)
    assert left
    assert [event for event in summary["events"] if event["kind"] == "missing"] == []


@pytest.fixture
def schemas_opened(monkeypatch):
    """The site of each request that held the schema, as it was when its seal was opened."""
    sites, unseal = [], site_mod.unseal

    def spy(key, address, box):
        if b"agreed" in (plain := unseal(key, address, box)):
            sites.append(address.site)
        return plain

    monkeypatch.setattr(site_mod, "unseal", spy)
    return sites


def test_the_schema_is_sent_once_and_again_to_a_site_that_has_lost_it(federation, schemas_opened):
    def damage(finished):
        if finished == 1:
            shutil.rmtree(federation.bundle("site-0") / "state" / "briefings-v1")
            for file in (federation.bundle("site-2") / "state" / "briefings-v1").iterdir():
                file.write_text("{}")

    federation.after_round = damage
    federation.submit(INSISTING)
    assert Counter(schemas_opened) == {"site-0": 2, "site-1": 1, "site-2": 2}


def test_a_site_keeps_only_its_latest_briefings(federation, monkeypatch):
    monkeypatch.setattr(briefings, "MOST_KEPT", 3)
    for _ in range(2):
        federation.submit(INSISTING | {"training.rounds": 1})
    assert len(list((federation.bundle("site-0") / "state" / "briefings-v1").iterdir())) == 3


class SuperLink:
    """A clock that only the test moves, and nodes that answer only when told to."""

    def __init__(self, monkeypatch):
        LocalGrid("", 1)  # Lets a Message be made.
        self.now, self.questions, self.messages, self.ready = 0.0, 0, {}, []
        monkeypatch.setattr(probing_grid, "time", SimpleNamespace(monotonic=lambda: self.now))
        monkeypatch.setattr(probing_grid, "arrivals", self.arrivals)

    def push_messages(self, messages):
        pushed = {str(number): each for number, each in enumerate(messages, len(self.messages))}
        for message_id, message in pushed.items():
            message.metadata.__dict__["_message_id"] = message_id
        self.messages |= pushed
        return list(pushed)

    def arrivals(self, _, message_ids):
        self.questions += 1
        arrived, self.ready = self.ready, []
        return arrived

    def answer(self, message_id, fetch=None):
        reply = Message(RecordDict(), reply_to=self.messages[message_id])
        self.ready.append(Arrival(message_id, None, fetch or (lambda _: reply)))

    def pass_time(self, grid, message_ids, seconds):
        replies = []
        for _ in range(seconds * 20):
            self.now += 0.05
            replies += grid.pull_messages(message_ids)
        return replies

    def probes(self):
        return [key for key, message in self.messages.items() if message.metadata.message_type == PROBE]


@pytest.fixture
def link(monkeypatch):
    return SuperLink(monkeypatch)


def requests_to(nodes):
    return [Message(RecordDict(), node, "train") for node in range(2, 2 + nodes)]


def test_twenty_busy_sites_cost_one_question_in_three_seconds_and_no_second_request(link):
    grid = ProbingGrid(link)
    sent = grid.push_messages(requests_to(20))
    assert link.pass_time(grid, sent, 60) == []
    link.questions = 0
    assert link.pass_time(grid, sent, 60) == []
    assert link.questions <= 20
    assert len(link.messages) == 20 + len(link.probes())


def test_a_loss_is_known_within_a_minute_even_if_the_first_probe_is_lost_too(link):
    grid = ProbingGrid(link)
    sent = grid.push_messages(requests_to(1))
    assert link.pass_time(grid, sent, 50) == []
    _, second = link.probes()
    link.answer(second)
    (reply,) = link.pass_time(grid, sent, 5)
    assert reply.error.code == LOST


def test_a_stalled_upload_holds_up_no_other_reply_and_is_lost_once_its_node_moves_on(link):
    grid = ProbingGrid(link)
    stalled, prompt = sent = grid.push_messages(requests_to(2))
    link.answer(stalled, lambda upload_over: upload_over.wait() and None)
    link.answer(prompt)
    (reply,) = wait_until(lambda: link.pass_time(grid, sent, 1))
    assert reply.metadata.reply_to_message_id == prompt
    assert link.pass_time(grid, sent, 25) == []
    link.answer(link.probes()[-1])
    (reply,) = wait_until(lambda: link.pass_time(grid, sent, 1))
    assert (reply.metadata.reply_to_message_id, reply.error.code) == (stalled, LOST)
