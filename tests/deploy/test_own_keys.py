"""Keys that a site makes itself, and each run's key exchange."""

import copy
import json
import logging
import shutil
import stat
from contextlib import suppress

import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from flwr.app import Context, RecordDict

from fairfl_flower import RunFailed, client_app
from fairfl_flower.deploy import bundle as bundle_module
from fairfl_flower.deploy import certificates, client
from fairfl_flower.deploy.bundle import Bundle
from fairfl_flower.deploy.server_folder import ServerFolder
from fairfl_flower.security import cipher, session_grid
from fairfl_flower.security.cipher import Address, Refused, unseal
from fairfl_flower.security.envelope import HELLO, Envelope
from fairfl_flower.security.handshake import SESSION, share_of
from fairfl_flower.security.identity import fingerprint
from fairfl_flower.security.sealed_grid import SealedGrid
from fairfl_flower.security.site_mod import NO_SESSION, REFUSED
from fairfl_flower.security.site_session import SiteSession
from tests.deploy.fleet import enrol_and_admit
from tests.deploy.in_process import InProcess
from tests.deploy.test_provision import contents
from tests.support import QUICK, ROOT, assert_same_weights

STORED = ROOT / "tests" / "fixtures" / "federation-v2"
# What `ssh-keygen -l -f` prints for the stored node.pub.
STORED_FINGERPRINT = "SHA256:aLFdCYbLLOVwImJ8fx7aEdglA0YrYbJCmFUtLccZKrE"
SHORT = QUICK | {
    "clients.count": 2,
    "training.rounds": 2,
    "runtime.quorum": 1,
    "runtime.connect_timeout": 0.2,
}


@pytest.fixture
def north(command, tmp_path):
    """Invited, and its bundle moved to the site."""
    invited = command("provision", "--address", "fl.example.org", "--invite", "north", "--sites", "south")
    assert "The keys of south were made here" in invited.out
    return (tmp_path / "federation" / "bundles" / "north").rename(tmp_path / "north")


def test_a_site_enrols_and_the_server_never_has_its_key(command, north, tmp_path):
    server = ServerFolder(tmp_path / "federation")
    assert {file.name for file in north.iterdir()} == {"site.yaml", "ca.crt"}
    said = command("enrol", north).out
    own = fingerprint((north / "node.pub").read_text())
    assert own in said
    assert server.fingerprint() in said
    assert stat.S_IMODE((north / "node.key").stat().st_mode) == 0o600
    before = contents(north)
    assert own in command("enrol", north).out
    assert contents(north) == before

    for answer in ("admitted.", "already admitted"):
        assert answer in command("admit", "north", north / "node.pub", "--fingerprint", own).out
    keys = server.read().admitted["north"]
    assert (fingerprint(keys.node_public_key), keys.sealing_key) == (own, "")
    assert "makes its own keys" in command("provision", "--rekey", "north").err


@pytest.mark.parametrize(
    ("change", "encoding"),
    [
        (lambda line: line.replace("\n", "\r\n"), "utf-8-sig"),
        (lambda line: line, "utf-16"),
        (lambda line: f"Our key:\n{line[:72]}\n{line[72:144]}\n{line[144:]}", "ascii"),
    ],
    ids=["notepad", "powershell", "mail"],
)
def test_a_public_key_is_read_as_people_pass_it_on(command, north, tmp_path, change, encoding):
    (tmp_path / "key.txt").write_bytes(change((STORED / "node.pub").read_text()).encode(encoding))
    spoken = " ".join(STORED_FINGERPRINT.removeprefix("SHA256:"))
    assert command("admit", "north", "key.txt", "--fingerprint", spoken).status == 0
    assert (
        ServerFolder(tmp_path / "federation").read().sites["north"]
        == ServerFolder(STORED).read().sites["north"]
    )


def test_a_mistake_is_named_and_changes_nothing(command, north, tmp_path):
    command("enrol", north)
    own, line = fingerprint(line := (north / "node.pub").read_text()), line
    (tmp_path / "cut.pub").write_text(line[:100] + line[110:])
    (tmp_path / "nameless.pub").write_text(line.removesuffix("north\n"))
    command("admit", "north", north / "node.pub", "--fingerprint", own)
    before = contents(tmp_path)
    for site, file, told, words in [
        ("north", STORED / "node.pub", own, "does not have that fingerprint"),
        ("south", north / "node.pub", own, "is the key of 'north'"),
        ("east", "nameless.pub", own, "north has this key already"),
        ("North", "nameless.pub", own, "only in letter case"),
        ("north", north / "node.key", own, "must never leave its site"),
        ("north", "cut.pub", own, "no whole P-384 public key"),
        ("north", north, own, "Cannot read"),
    ]:
        done = command("admit", site, file, "--fingerprint", told)
        assert (done.status, words in done.err, STORED_FINGERPRINT in done.err) == (2, True, False), done.err
    assert "add --replace" in command("enrol", "federation/bundles/south").err
    assert contents(tmp_path) == before


@pytest.fixture
def federation(tmp_path, monkeypatch):
    """site-0 has the keys that `provision` made, and site-1 its own. All that passes is recorded."""
    federation = InProcess(tmp_path, monkeypatch, ["site-0", "site-1"], simulated=True)
    enrol_and_admit(federation.path, federation.bundle("site-1"))
    federation.passed, federation.contexts, app = [], {}, client_app.app

    def recorded(message, context):
        site, request = federation.nodes[context.node_id], copy.deepcopy(message)
        federation.passed.append((site, request, reply := app(message, context)))
        federation.contexts[site] = context
        return reply

    monkeypatch.setattr(client_app, "app", recorded)
    return federation


def test_only_a_bundle_from_the_server_says_what_it_lacks(federation, caplog):
    for site, warns in (("site-1", False), ("site-0", True)):
        with caplog.at_level(logging.WARNING):
            client._check_keys(Bundle.open(federation.bundle(site)))
        assert ("The server made this site's keys" in caplog.text) == warns


def opened_by(keys, request, reply):
    """How many of the two."""
    header, (site, sequence, box) = request.metadata, Envelope.from_content(request.content)
    address = Address(header.run_id, site, header.group_id, header.message_type, "to-site", str(sequence))
    count = 0
    for key in keys:
        for sealed in ((address, box), (address.reply(box), Envelope.from_content(reply.content).box)):
            with suppress(Refused):
                count += bool(unseal(key, *sealed))
    return count


@pytest.mark.parametrize("site", ["site-0", "site-1"])
def test_all_that_a_site_holds_opens_no_earlier_message(federation, site):
    """Its bundle, its state folder and even its SuperNode's memory: after round 1, and at the end."""
    credentials, thefts = Bundle.open(federation.bundle(site)).credentials(), []

    def steal(_=None):
        chain = credentials.session._kept(federation.contexts[site])
        thefts.append((len(federation.passed), chain, b"".join(contents(federation.folder).values())))

    federation.after_round = lambda finished: steal() if finished == 1 else None
    cipher._derived.cache_clear()
    federation.submit(SHORT)
    assert not cipher._derived.cache_info().currsize
    steal()
    for time, chain, disks in thefts:
        keys = [credentials.key, chain.secret, *(chain.at(chain.step + more).key for more in range(9))]
        for place, (to, request, reply) in enumerate(federation.passed):
            if to == site and request.metadata.message_type != HELLO:
                assert opened_by(keys, request, reply) == (2 if place >= time else 0)
        assert not any(form in disks for key in keys[1:] for form in (key, key.hex().encode()))
    assert thefts[0][0] < thefts[1][0]


def test_a_restarted_site_agrees_on_new_keys_and_misses_nothing(federation, quick_run, monkeypatch):
    def restart(finished):
        if finished == 1:
            federation.contexts["site-1"].state.clear()

    federation.after_round = restart
    # The quorum does not need it.
    summary = federation.submit(SHORT | {"runtime.quorum": 0.5, "runtime.connect_timeout": 60})
    replies = [reply for site, _, reply in federation.passed if site == "site-1"]
    assert [reply.error.code for reply in replies if reply.has_error()] == [NO_SESSION]
    assert (
        len(
            {
                reply.content[SESSION]["share"]
                for reply in replies
                if reply.has_content() and SESSION in reply.content
            }
        )
        == 2
    )
    monkeypatch.undo()
    assert_same_weights(summary, quick_run(SHORT))


def test_a_recorded_request_is_good_neither_again_nor_after_its_hello_is_replayed(federation):
    federation.submit(SHORT)
    hello, *requests = (request for site, request, _ in federation.passed if site == "site-0")
    context = federation.contexts["site-0"]
    assert client_app.app(requests[-1], context).error.code == REFUSED
    assert client_app.app(hello, context).has_content()
    assert client_app.app(requests[0], context).error.code == NO_SESSION
    elsewhere = Context(context.run_id + 1, context.node_id, context.node_config, RecordDict(), {})
    assert client_app.app(hello, elsewhere).error.code == REFUSED


def with_another_share(side):
    def change(federation, monkeypatch):
        hello, agree, other = session_grid.SessionGrid._hello, SiteSession.agree, X25519PrivateKey.generate()

        def answer(*given):
            key, half = agree(*given)
            half["share"] = share_of(other)
            return key, half

        if side == "site":
            monkeypatch.setattr(SiteSession, "agree", answer)
        else:
            swapped = {"challenge": share_of(other), "secret": other}
            monkeypatch.setattr(
                session_grid.SessionGrid, "_hello", lambda *given: hello(*given)._replace(**swapped)
            )

    return change


def with_another_node_key(federation, _):
    (federation.bundle("site-1") / "node.key").write_bytes(certificates.new_node_keys()[0])


def with_another_authority(federation, _):
    authority = certificates.authority_certificate(certificates.new_private_key())
    (federation.bundle("site-1") / "ca.crt").write_bytes(authority)


def with_an_earlier_release(release):
    def change(_, monkeypatch):
        monkeypatch.setattr(bundle_module, "SiteSession", lambda *_: None)
        if release:
            monkeypatch.setattr(bundle_module, "release", lambda: release)

    return change


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (with_another_share("server"), "the key of site-0, site-1"),
        (with_another_share("site"), "site-1: a node answered in its name without its node key"),
        (with_another_node_key, "site-1: a node answered in its name without its node key"),
        (with_another_authority, "the key of site-1"),
        (with_an_earlier_release("0.1.0"), r"site-0: it has fairfl-flower 0\.1\.0"),
        (with_an_earlier_release(None), "site-0: a node answered in its name without a key exchange"),
    ],
    ids=["server's share", "site's share", "node key", "authority", "earlier release", "no exchange"],
)
def test_no_run_opens_without_an_exchange_that_both_have_signed(federation, monkeypatch, change, words):
    change(federation, monkeypatch)
    with pytest.raises(RunFailed, match=words):
        federation.submit(SHORT)


def test_the_sealing_key_alone_opens_no_site(federation, monkeypatch):
    """As a server of an earlier release would ask."""
    for name in ("_hello", "_link"):
        monkeypatch.setattr(session_grid.SessionGrid, name, getattr(SealedGrid, name))
    with pytest.raises(RunFailed):
        federation.submit(SHORT, ["site-0"])
    hello, *others = (reply for site, _, reply in federation.passed if site == "site-0")
    assert hello.has_content()
    assert {reply.error.code for reply in others} == {REFUSED}


def test_a_register_of_version_1_keeps_its_sites_when_another_is_admitted(command, tmp_path):
    earlier = shutil.copytree(ROOT / "tests" / "fixtures" / "federation-v1", tmp_path / "federation")
    before = json.loads((earlier / "federation.json").read_text())
    (tmp_path / "south.pub").write_text((STORED / "node.pub").read_text().replace("north", "south"))
    assert command("admit", "south", "south.pub", "--fingerprint", STORED_FINGERPRINT).status == 0
    after = json.loads((earlier / "federation.json").read_text())
    assert (after["format_version"], after["sites"]["north"]) == (2, before["sites"]["north"])
