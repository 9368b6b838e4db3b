"""Sealing in an app that knows nothing else of this package."""

import secrets
import subprocess
import sys

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, ConfigRecord, Error, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedAvg

from fairfl_flower.flower import SealedGrid, SealingMod, SiteKey
from tests.flower.grids import Nodes, site_of
from tests.support import ROOT

KEYS = {"north": secrets.token_bytes(32), "south": secrets.token_bytes(32)}
SECRET = "patient-4711"


def add_site(message, context):
    arrays = ArrayRecord({"w": Array(message.content["arrays"]["w"].numpy() + site_of(context))})
    metrics = MetricRecord({"num-examples": 1 + site_of(context)})
    return Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=message)


def echo(message, context):
    return Message(message.content, reply_to=message)


@pytest.fixture
def nodes(tmp_path):
    def make(train, keys=KEYS, inner=()):
        def key_of(context):
            name = list(keys)[site_of(context)]
            return SiteKey(name, keys[name], tmp_path / name)

        app = ClientApp(mods=[SealingMod(key_of), *inner] if keys else [])
        app.train()(train)
        return Nodes(app, 2)

    return make


def start(grid, config=None):
    arrays = ArrayRecord({"w": Array(np.zeros(2))})
    return FedAvg(fraction_evaluate=0).start(grid, arrays, num_rounds=3, train_config=config)


def in_transit(grid):
    messages = [message for pair in grid.carried for message in pair]
    return "".join(repr(each.content if each.has_content() else each.error) for each in messages)


def test_stock_fedavg_gives_the_same_model_and_nothing_travels_in_clear(nodes):
    plain, seen = nodes(add_site, keys=None), []

    def inner_mod(message, context, call):
        seen.append(set(message.content))
        return call(message, context)

    sealed = nodes(add_site, inner=[inner_mod])
    for grid in (plain, SealedGrid(sealed, KEYS)):
        result = start(grid, ConfigRecord({"note": SECRET}))
        assert result.arrays["w"].numpy() == pytest.approx([2, 2])
    assert SECRET in in_transit(plain)
    assert SECRET not in in_transit(sealed)
    assert seen == [{"arrays", "config"}] * 6


def test_every_kind_of_value_arrives_and_a_reply_names_its_request(nodes):
    values = {"bytes": b"\xff\0", "many": [b"", b"a"], "flag": True, "text": "é", "none": [], "big": 2**62}
    content = RecordDict({"config": ConfigRecord(values), "metrics": MetricRecord({"loss": [float("inf")]})})
    grid = SealedGrid(nodes(echo), KEYS)
    (message_id,) = grid.push_messages([Message(content, 1, "train")])
    (reply,) = grid.pull_messages([message_id])
    assert dict(reply.content["config"]) == values
    assert reply.content["metrics"]["loss"] == [float("inf")]
    assert (reply.metadata.reply_to_message_id, grid.sites[reply.metadata.src_node_id]) == (
        message_id,
        "south",
    )


def test_a_node_that_starts_a_process_for_each_message_does_not_wait_for_pytorch():
    script = "import sys, fairfl_flower.flower; sys.exit(bool({'torch', 'pandas'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT).returncode == 0


def fail(message, context):
    raise ValueError(SECRET)


@pytest.mark.parametrize("train", [fail, lambda message, _: Message(Error(6, SECRET), reply_to=message)])
def test_an_errors_text_stays_in_the_nodes_log(nodes, train, caplog):
    inner = nodes(train)
    (reply,) = SealedGrid(inner, KEYS).send_and_receive([Message(RecordDict(), 0, "train")])
    assert "its own log" in reply.error.reason
    assert SECRET not in reply.error.reason + in_transit(inner)
    assert SECRET in caplog.text


def test_a_node_refuses_what_is_unsealed_or_sent_again_but_not_a_second_wrapper(nodes):
    inner = nodes(add_site)
    for _ in range(2):
        assert start(SealedGrid(inner, KEYS)).arrays
    assert inner.send_and_receive([inner.carried[-1][0]])[0].has_error()
    assert not start(inner).arrays


def test_a_site_that_cannot_prove_its_key_is_named(nodes):
    with pytest.raises(TimeoutError, match="south: a node answered in its name with another sealing key"):
        SealedGrid(nodes(echo, KEYS | {"south": bytes(32)}), KEYS, timeout=0.1)
    with pytest.raises(TimeoutError, match="needs SealingMod"):
        SealedGrid(nodes(add_site, keys=None), KEYS, timeout=0.1)


def test_sites_may_join_and_leave(nodes):
    inner = nodes(echo)
    late = inner.online.pop()
    grid = SealedGrid(inner, KEYS, min_sites=1)
    assert grid.get_node_ids() == [0]
    inner.online = [late]
    assert grid.get_node_ids() == [1]


@pytest.mark.parametrize(
    "key", [b"password", KEYS["north"].hex(), KEYS["north"] + b"\n"], ids=["word", "hex", "line"]
)
def test_a_key_is_32_bytes_and_is_never_shown(nodes, key):
    with pytest.raises(ValueError, match="32 bytes"):
        SealedGrid(nodes(echo), {"north": key})
    with pytest.raises(ValueError, match="32 bytes"):
        SiteKey("north", key, "state")
    assert repr(KEYS["north"]) not in repr(SiteKey("north", KEYS["north"], "state"))
