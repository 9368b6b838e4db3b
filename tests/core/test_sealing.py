"""The real mod and the real Grid wrapper, with a relay between them that can alter what it carries."""

import copy
import stat
import tempfile
from pathlib import Path

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from flwr.app import ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from hypothesis import given
from hypothesis import strategies as st

from fairfl_flower import Local, Method, RunFailed
from fairfl_flower.clients.protocol import pack, unpack
from fairfl_flower.runtime import local_grid
from fairfl_flower.security.cipher import Address, Refused, new_key, seal, unseal
from fairfl_flower.security.envelope import HELLO, Envelope, deserialise, serialise
from fairfl_flower.security.sealed_grid import SealedGrid
from fairfl_flower.security.simulated_keys import simulated_keys
from fairfl_flower.security.site_mod import REFUSED, Credentials, SealingMod
from tests.support import weights_of

KEY = new_key()
ADDRESS = Address(run=7, site="a", round="3", message_type="train", direction="to-site", binding="1")


class Federation:
    """Sites a and b, on nodes of their own, with an app that doubles an array."""

    def __init__(self, folder, monkeypatch, keys):
        self.keys, self.served, self.carried = dict(keys), [], []
        self.alter_request = self.alter_reply = lambda message: None
        self.app = ClientApp(mods=[SealingMod(lambda context: self._hosted(context, folder))])
        self.app.train()(self._double)
        self.app.query("hello")(self._double)
        monkeypatch.setattr(local_grid, "_deliver", self._relay)
        self.inner = local_grid.LocalGrid("", nodes=2)
        self.grid = SealedGrid(self.inner, self.inner.run.run_id, dict(keys))

    def _hosted(self, context, folder):
        site = "ab"[context.node_config["partition-id"]]
        return {site: Credentials(self.keys[site], folder / site)}

    def _double(self, message, context):
        self.served.append(context.node_id)
        return Message(pack({"x": unpack(message.content)["x"] * 2}), reply_to=message)

    def _relay(self, _, message, context):
        self.context = context
        self.alter_request(message)
        reply = self.app(message, context)
        self.alter_reply(reply)
        self.carried.append((copy.deepcopy(message), copy.deepcopy(reply)))
        return reply

    def ask(self, node=0, round="1"):
        request = Message(pack({"x": np.arange(3.0)}), node, "train", group_id=round)
        (reply,) = self.grid.send_and_receive([request], timeout=5)
        return reply


@pytest.fixture
def federation(tmp_path, monkeypatch):
    # One key for both sites, so that only the associated data can tell them apart.
    federation = Federation(tmp_path, monkeypatch, {"a": KEY, "b": KEY})
    federation.grid.connect(timeout=5)
    return federation


def rewrite(message, **changes):
    message.content = Envelope.from_content(message.content)._replace(**changes).to_content()


def flip_a_bit(message):
    box = bytearray(Envelope.from_content(message.content).box)
    box[len(box) // 2] ^= 1
    rewrite(message, box=bytes(box))


def unsealed(message):
    message.content = pack({"x": np.arange(3.0)})


@pytest.mark.parametrize(("inline_bytes", "records"), [(1 << 20, ["label"]), (10, ["label", "sealed"])])
def test_a_sound_exchange_gets_through(federation, monkeypatch, inline_bytes, records):
    monkeypatch.setattr("fairfl_flower.security.envelope.INLINE_BYTES", inline_bytes)
    assert unpack(federation.ask().content)["x"].tolist() == [0, 2, 4]
    assert [list(message.content) for message in federation.carried[-1]] == [records, records]


@pytest.mark.parametrize(
    "alter",
    [
        flip_a_bit,
        unsealed,
        lambda message: rewrite(message, box=b"short"),
        lambda message: rewrite(message, sequence=99),
        lambda message: setattr(message.metadata, "group_id", "2"),
    ],
    ids=["flipped bit", "unsealed", "cut short", "renumbered", "another round"],
)
def test_a_site_refuses_an_altered_request(federation, alter):
    federation.alter_request = alter
    assert federation.ask().error.code == REFUSED
    assert not federation.served


@pytest.mark.parametrize("alter", [flip_a_bit, unsealed])
def test_the_server_refuses_an_altered_reply(federation, alter):
    federation.alter_reply = alter
    assert "its reply was refused" in federation.ask().error.reason


def test_a_wrong_key_is_refused(federation):
    federation.keys["a"] = new_key()
    assert federation.ask().error.code == REFUSED
    assert not federation.served


def test_a_node_with_a_wrong_key_is_not_admitted(tmp_path, monkeypatch):
    federation = Federation(tmp_path, monkeypatch, {"a": new_key(), "b": new_key()})
    federation.keys["b"] = new_key()
    with pytest.raises(RunFailed, match="No node proved the key of b"):
        federation.grid.connect(timeout=0.2)
    assert federation.grid.get_node_ids() == [0]


def test_an_old_proof_does_not_answer_a_new_hello(federation):
    proofs = {request.metadata.dst_node_id: reply.content for request, reply in federation.carried}
    federation.alter_reply = lambda reply: setattr(reply, "content", proofs[reply.metadata.src_node_id])
    with pytest.raises(RunFailed, match="No node proved the key of a, b"):
        SealedGrid(federation.inner, federation.inner.run.run_id, federation.keys).connect(timeout=0.2)


def test_a_replayed_request_is_refused_even_by_a_restarted_site(federation, tmp_path):
    federation.ask()
    request, _ = federation.carried[-1]
    restarted = SealingMod(lambda context: {"a": Credentials(KEY, tmp_path / "a")})
    assert restarted(request, federation.context, federation._double).error.code == REFUSED
    assert len(federation.served) == 1


@pytest.mark.parametrize(
    "later", [{"node": 0, "round": "1"}, {"node": 0, "round": "2"}, {"node": 1, "round": "1"}]
)
def test_a_reply_answers_only_its_own_request(federation, later):
    federation.ask(node=0, round="1")
    _, old_reply = federation.carried[-1]
    federation.alter_reply = lambda reply: setattr(reply, "content", old_reply.content)
    assert "its reply was refused" in federation.ask(**later).error.reason


def test_a_request_is_not_a_reply(federation):
    held = []
    federation.alter_request = lambda request: held.append(request.content)
    federation.alter_reply = lambda reply: setattr(reply, "content", held[-1])
    assert "its reply was refused" in federation.ask().error.reason


@pytest.mark.parametrize("relabel", [False, True])
def test_a_request_for_another_site_is_refused(federation, relabel):
    federation.ask(node=0)
    request, _ = federation.carried[-1]
    if relabel:
        rewrite(request, site="b")
    node_of_b = Context(federation.context.run_id, 3, {"partition-id": 1}, RecordDict(), {})
    assert federation.app(request, node_of_b).error.code == REFUSED


def test_a_request_from_another_run_is_refused(federation):
    federation.ask()
    request, _ = federation.carried[-1]
    next_run = Context(federation.context.run_id + 1, 2, {"partition-id": 0}, RecordDict(), {})
    assert federation.app(request, next_run).error.code == REFUSED


@pytest.mark.parametrize(
    "change",
    [
        {"run": 8},
        {"site": "b"},
        {"round": "4"},
        {"message_type": "query"},
        {"direction": "to-server"},
        {"binding": "2"},
    ],
)
def test_every_part_of_the_address_is_authenticated(change):
    with pytest.raises(Refused):
        unseal(KEY, ADDRESS._replace(**change), seal(KEY, ADDRESS, b"weights"))


def test_a_box_is_aes_gcm_under_the_rfc_5869_key():
    import hmac

    extracted = hmac.digest(b"7", KEY, "sha256")
    derived = hmac.digest(extracted, b"fairfl-flower/1 to-site\x01", "sha256")
    box = seal(KEY, ADDRESS, b"weights")
    associated = b'["fairfl-flower/1", 7, "a", "3", "train", "to-site", "1"]'
    assert AESGCM(derived).decrypt(box[:12], box[12:], associated) == b"weights"
    assert len({seal(KEY, ADDRESS, b"weights")[:12] for _ in range(100)}) == 100


@given(st.binary(max_size=40), st.data())
def test_no_single_bit_can_change_unnoticed(plaintext, data):
    box = bytearray(seal(KEY, ADDRESS, plaintext))
    assert unseal(KEY, ADDRESS, bytes(box)) == plaintext
    byte, bit = divmod(data.draw(st.integers(0, 8 * len(box) - 1)), 8)
    box[byte] ^= 1 << bit
    with pytest.raises(Refused):
        unseal(KEY, ADDRESS, bytes(box))


def test_records_keep_their_names_shapes_and_types():
    content = pack({"counter": np.array(3), "w": np.ones((2, 3), np.float32).T, "name": "é", "none": None})
    content["metrics"], content["flags"] = MetricRecord({"n": 2, "loss": 0.5}), ConfigRecord({"on": True})
    back = deserialise(serialise(content))
    tree = unpack(back)
    assert (tree["counter"].shape, tree["counter"].dtype, tree["counter"]) == ((), np.int64, 3)
    assert (tree["w"].shape, tree["w"].dtype, tree["name"], tree["none"]) == ((3, 2), np.float32, "é", None)
    assert (dict(back["metrics"]), dict(back["flags"])) == ({"n": 2, "loss": 0.5}, {"on": True})


class LeakySite(Local):
    def start(self, validation):
        if (self.site, self.round) == ("site-1", 2):
            raise ValueError("patient-4711 has no scan")


class Leaky(Method):
    local = LeakySite


def test_nothing_but_the_hello_crosses_the_grid_in_clear(quick_run, monkeypatch):
    carried, deliver = [], local_grid._deliver

    def tap(app, message, context):
        carried.extend([copy.deepcopy(message), reply := deliver(app, message, context)])
        return reply

    monkeypatch.setattr(local_grid, "_deliver", tap)
    summary = quick_run({"strategy.name": f"{__name__}:Leaky"})

    assert summary["events"][0]["text"].startswith(
        "ValueError: patient-4711 has no scan (test_sealing.py, line"
    )
    # Three sites, each way: hello, description, three rounds, test.
    assert len(carried) == 3 * 2 * 6
    wire = b""
    for message in carried:
        assert not message.has_error()
        fields = {name: list(record) for name, record in message.content.items()}
        if message.metadata.message_type == HELLO:
            assert fields == {"hello": ["challenge"]} or list(fields) == ["proofs"]
        else:
            assert fields == {"label": ["site", "sequence", "box"]}
            wire += Envelope.from_content(message.content).box
    weights = next(iter(weights_of(summary).values())).tobytes()[:16]
    for secret in (weights, b"patient-4711", b"ValueError", b"correct", b"NUMPY", b"toy-digits"):
        assert secret not in wire


def test_simulated_keys_are_private_distinct_and_removed(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with simulated_keys(Context(5, 1, {}, RecordDict(), {}), ["a", "b"], Path("state")) as keys:
        (folder,) = tmp_path.iterdir()
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700
        assert len(set(keys.values())) == 2
        assert {len(key) for key in keys.values()} == {32}
    assert not list(tmp_path.iterdir())


def test_the_run_folder_holds_no_key(quick_run, monkeypatch):
    monkeypatch.setattr("fairfl_flower.security.simulated_keys.new_key", lambda: KEY)
    stored = []

    def read_everything(finished, planned):
        stored.extend(file.read_bytes() for file in out.rglob("*") if file.is_file())

    out = quick_run()["folder"].with_name("watched")
    quick_run(out=out, on_round=read_everything)
    assert len(stored) > 20
    assert not any(KEY in content or KEY.hex().encode() in content for content in stored)
