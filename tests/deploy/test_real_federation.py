"""A SuperLink, the proxy and two SuperNodes as separate processes, each site on its own table."""

import http.client
import json
import os
import re
import shutil
import signal
import ssl
from types import SimpleNamespace

import psutil
import pytest
import yaml

import fairfl_flower
from fairfl_flower.cli import site as operator
from fairfl_flower.deploy import certificates
from fairfl_flower.deploy.addresses import free_loopback_address
from fairfl_flower.deploy.oversight.audit_log import AuditLog
from fairfl_flower.deploy.provision import provision
from fairfl_flower.runtime import flower_app
from tests.deploy.fleet import PATIENCE, ROOT, Fleet, edit_site_file, enrol_and_admit, have_ended, wait_until
from tests.deploy.needs import require_nginx
from tests.support import assert_same_weights, weights_of
from tests.tables.made import clinic, saved

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::DeprecationWarning:pathspec")]
SITES = ("north", "south")
# Long enough not to occur in sealed bytes by chance.
CLASSES = {"ill": "needs-treatment", "well": "needs-no-treatment"}
DEADLINES = {"connect_timeout": PATIENCE, "round_timeout": PATIENCE}
DATASET = {"name": "csv", "label": "outcome", "groups": ["sex"]}


def test_a_federation_from_its_first_run_to_a_revoked_site(tmp_path, monkeypatch):
    """One story, because starting a federation is most of the cost."""
    require_nginx()
    # Spaces, as users' folders have them.
    (folder := tmp_path / "our study").mkdir()
    with Fleet(folder) as fleet:
        federation = start_federation(fleet)
        sites_reach_only_the_fleet_routes(federation)
        an_unregistered_key_and_a_false_server_are_refused(fleet, federation)
        lost_messages_are_sent_again(fleet, federation)
        a_run_outlives_its_serverapp_and_its_superlink(fleet, federation, monkeypatch)
        the_superlink_has_stored_nothing_in_clear(federation)
        a_revoked_site_is_shut_out_until_it_has_new_keys(federation)
        nothing_outlives_its_starter(federation)


def start_federation(fleet):
    path, address = fleet.folder / "federation", free_loopback_address()
    # North makes its own key. South's are made at the server.
    list(provision(path, str(address), invite=["north"]))
    enrol_and_admit(path, path / "bundles" / "north")
    list(provision(path, sites=["south"]))
    for seed, site in enumerate(SITES):
        table = saved(clinic(120, seed).replace(CLASSES), fleet.folder / f"{site}.csv")
        edit_site_file(path / "bundles" / site, dataset=DATASET | {"path": str(table)}, device="cpu")
    experiment = {
        "dataset": DATASET | {"path": ".", "sites": {site: f"{site}.csv" for site in SITES}},
        "training": {"rounds": 3, "batch_size": 16},
        "runtime": {"workers": 1, "device": "cpu", "quorum": 1} | DEADLINES,
    }
    (fleet.folder / "study.yaml").write_text(yaml.safe_dump(experiment))
    # The sites first: they must wait for the server.
    clients = {site: start_forgetful_client(fleet, path / "bundles" / site) for site in SITES}
    server = fleet.fairfl("server")
    expected = fairfl_flower.run(fleet.folder / "study.yaml", out=fleet.folder / "simulated")
    for site, client in clients.items():
        client.await_line(f"{site} holds 120 examples of 2 classes")
        server.await_line(f"{site} connected")
    return SimpleNamespace(path=path, address=address, server=server, clients=clients, expected=expected)


def start_forgetful_client(fleet, bundle):
    paths = os.pathsep.join([str(ROOT / "tests" / "deploy" / "forgetful"), fleet.environment["PYTHONPATH"]])
    return fleet.fairfl("client", bundle, environment={"PYTHONPATH": paths, "ORDERS": str(bundle)})


def sites_reach_only_the_fleet_routes(federation):
    trust = ssl.create_default_context(cafile=federation.path / "bundles" / "north" / "ca.crt")

    def status(address, route, method="POST"):
        connection = http.client.HTTPSConnection(address, context=trust, timeout=60)
        connection.request(method, route, b"", {"content-type": "application/protobuf"})
        return connection.getresponse().status

    public, own = str(federation.address), (federation.path / "running" / "control-address").read_text()
    assert status(own, "/v1/control/list-nodes") == 200
    for route in (
        "/v1/control/list-nodes",
        "/v1/control/start-run",
        "/v1/runtime/acquire-task",
        "/v1/fleet/../control/list-nodes",
        "/v1/fleet/%2e%2e/control/list-nodes",
        "/v1/fleet/..%2fcontrol/list-nodes",
        "/health",
    ):
        assert status(public, route) == 403, route
    assert status(public, "/v1/fleet/pull-messages", "GET") == 403
    # These get through, to be refused for want of a signature.
    assert status(public, "/v1/fleet/pull-messages") == 401
    assert status(public, "/v1/control/list-nodes/../../fleet/pull-messages") == 401

    programs = [federation.server, *federation.clients.values()]
    listening = {
        connection.laddr.ip
        for program in programs
        for process in program.family()
        for connection in process.net_connections("tcp")
        if connection.status == psutil.CONN_LISTEN
    }
    assert listening == {"127.0.0.1"}


def an_unregistered_key_and_a_false_server_are_refused(fleet, federation):
    stranger = fleet.folder / "stranger"
    shutil.copytree(federation.path / "bundles" / "north", stranger, ignore=shutil.ignore_patterns("state"))
    (stranger / "node.key").write_bytes(certificates.new_node_keys()[0])
    client = fleet.fairfl("client", stranger)
    client.await_line("refuses this site's node key")
    (stranger / "ca.crt").write_bytes(certificates.authority_certificate(certificates.new_private_key()))
    client.await_line("does not vouch for the certificate")
    assert "Connected" not in client.output
    client.kill_all()


def lost_messages_are_sent_again(fleet, federation):
    north, south = (federation.path / "bundles" / site for site in SITES)
    orders = [north / "drop-request-query.hello", north / "drop-request-train", south / "drop-reply-train"]
    for order in orders:
        order.touch()
    summary = fairfl_flower.submit(
        fleet.folder / "study.yaml", federation=federation.path, out=fleet.folder / "lossy"
    )
    assert not any(order.exists() for order in orders)
    assert "A request was lost on its way here" in federation.clients["north"].output
    assert "A reply was lost on its way to the server" in federation.clients["south"].output
    assert_same_weights(summary, federation.expected)
    assert summary["events"] == federation.expected["events"]


def a_run_outlives_its_serverapp_and_its_superlink(fleet, federation, monkeypatch):
    run = fleet.folder / "deployed"
    # The approval must outlive them too.
    edit_site_file(north := federation.path / "bundles" / "north", approval="manual")
    submit = fleet.fairfl("submit", "study.yaml", "--out", run)
    submit.await_line("Waiting for approval at north.")
    operator.approve(north, re.search(r"as run (\w+)", submit.output)[1])
    submit.await_line("Rounds: 1/3")
    federation.server.descendant("flwr-serverapp").kill()
    assert submit.status() == 1
    assert "Connected: 2 of 2 sites (north, south)" in submit.output
    assert f"ServerApp was killed.\nOnce that is mended: fairfl resume '{run}'" in submit.output

    def kill_the_superlink(finished, planned):
        if finished == 2:
            federation.server.descendant("flower-superlink").kill()

    with pytest.raises(fairfl_flower.RunFailed, match="The server went down"):
        fairfl_flower.resume(run, on_round=kill_the_superlink)
    assert federation.server.status() == 1
    with pytest.raises(fairfl_flower.UserError, match="No server is running"):
        fairfl_flower.resume(run)

    federation.server = fleet.fairfl("server")
    federation.server.await_line("Listening")
    # Sites run their own installation, so what the server's bundle names makes no difference to them.
    monkeypatch.setattr(flower_app, "CLIENT_APP", "no.such.module:app")
    summary = fairfl_flower.resume(run)
    assert_same_weights(summary, federation.expected)
    assert summary["sites"] == federation.expected["sites"]
    assert summary["events"] == federation.expected["events"]
    assert "north" in (run / "report.html").read_text()
    entries, faults = AuditLog(north / "state").check()
    assert (faults, [each["event"] for each in entries].count("decision")) == ([], 1)


def the_superlink_has_stored_nothing_in_clear(federation):
    running = federation.path / "running"
    stored = b"".join(file.read_bytes() for file in (*running.glob("superlink.db*"), running / "server.log"))
    # The messages' labels are there to be found, so their content would be too.
    assert b"sequence" in stored
    register = json.loads((federation.path / "federation.json").read_text())
    keys = [keys["sealing_key"] for keys in register["sites"].values() if keys["sealing_key"]]
    secrets = [
        *(array.tobytes()[:24] for array in weights_of(federation.expected).values() if array.nbytes >= 24),
        *(key.encode() for key in keys),
        *(bytes.fromhex(key) for key in keys),
        *(name.encode() for name in (*CLASSES.values(), "correct", "outline", "PRIVATE KEY")),
    ]
    assert [secret for secret in secrets if secret in stored] == []


def a_revoked_site_is_shut_out_until_it_has_new_keys(federation):
    south, bundle = federation.clients["south"], federation.path / "bundles" / "south"
    refusals = south.output.count("refuses this site's node key")
    list(provision(federation.path, revoke=["south"]))
    south.await_line("refuses this site's node key", times=refusals + 1)
    assert not (bundle / "state" / "connected").exists()

    list(provision(federation.path, rekey=["south"]))
    shutil.copytree(federation.path / "new-keys" / "south" / "1", bundle, dirs_exist_ok=True)
    federation.server.await_line("south connected", times=2)


def nothing_outlives_its_starter(federation):
    north, south = federation.clients.values()
    everyone = [*north.family(), *south.family(), *federation.server.family()]
    north.process.send_signal(signal.SIGTERM)
    assert north.status() == 0
    federation.server.await_line("north disconnected")
    south.process.kill()
    federation.server.process.kill()
    wait_until(
        lambda: have_ended(everyone), lambda: str([each for each in everyone if each.is_running()]), 60
    )
