"""Which installations may work together."""

import pytest
from pydantic import BaseModel, create_model

from fairfl_flower import RunFailed, UserError
from fairfl_flower.clients.protocol import Briefing
from fairfl_flower.datasets import schema
from fairfl_flower.deploy import briefings, bundle, compatibility
from fairfl_flower.protocol import messages
from tests.deploy.in_process import InProcess
from tests.support import QUICK

FAILURES = (RunFailed, UserError)


@pytest.fixture
def federation(tmp_path, monkeypatch):
    briefings._with_reading.cache_clear()
    return InProcess(tmp_path, monkeypatch, ["site-0", "site-1", "site-2"], simulated=True)


def test_a_site_of_the_first_release_is_refused_though_its_number_is_the_same(federation, monkeypatch):
    monkeypatch.setattr(bundle, "release", lambda: "0.1.0")
    with pytest.raises(RunFailed, match=r"site-1: it has fairfl-flower 0\.1\.0, whose messages differ"):
        federation.submit(QUICK)


def test_another_number_with_the_same_messages_is_let_in(federation, monkeypatch):
    monkeypatch.setattr(bundle, "release", lambda: f"9.9.9 (protocol {compatibility.protocol()})")
    assert len(federation.submit(QUICK | {"training.rounds": 1})["sites"]) == 3


@pytest.mark.parametrize(
    ("module", "name"), [(schema, "Description"), (messages, "TrainRequest"), (messages, "TestReply")]
)
def test_a_new_field_in_a_message_changes_the_protocol(monkeypatch, module, name):
    before = compatibility.protocol()
    monkeypatch.setattr(module, name, create_model(name, __base__=getattr(module, name), novelty=(int, 0)))
    assert compatibility.protocol.__wrapped__() != before


def test_fields_are_found_at_every_depth():
    class Inner(BaseModel):
        count: int

    class Outer(BaseModel):
        name: str
        parts: dict[str, list[Inner]] | None

    assert compatibility.fields_of(Outer) == ["name", "parts.count"]


@pytest.mark.parametrize(
    "key", ["training.momentum", "strategy.eta", "strategy.with.fedprox.mu", "the update of mwr"]
)
def test_a_site_that_reads_the_run_otherwise_declines_and_names_it(federation, monkeypatch, key):
    monkeypatch.setattr(
        briefings, "reading_of", lambda record: compatibility.reading_of(record) | {key: 0.123}
    )
    with pytest.raises(FAILURES, match=rf"site-0: its fairfl-flower .* takes {key} to be .* server 0\.123"):
        federation.submit(QUICK | {"strategy": {"name": "mwr", "with": {"fedprox": {}}}})


def test_a_setting_that_only_the_server_knows_matters_only_once_it_is_used(federation, monkeypatch):
    reading_of, to_record = compatibility.reading_of, Briefing.to_record
    monkeypatch.setattr(briefings, "reading_of", lambda record: reading_of(record) | {"training.novelty": 0})
    assert federation.submit(QUICK | {"training.rounds": 1})["status"] == "completed"

    def with_novelty(briefing):
        record = to_record(briefing)
        record["briefing"] = record["briefing"].replace('"training":{', '"training":{"novelty":1,')
        return record

    monkeypatch.setattr(Briefing, "to_record", with_novelty)
    monkeypatch.setattr(briefings, "reading_of", lambda record: {"training.novelty": 1})
    with pytest.raises(FAILURES, match=r"site-0: its fairfl-flower .* cannot read training\.novelty"):
        federation.submit(QUICK)
