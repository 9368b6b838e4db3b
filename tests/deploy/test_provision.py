"""The federation's folder and the bundles, as `fairfl provision` makes them and as they are read."""

import json
import shutil
import stat
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import load_ssh_private_key
from cryptography.x509.verification import PolicyBuilder, Store, VerificationError
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from hypothesis import given
from hypothesis import strategies as st

from fairfl_flower import UserError
from fairfl_flower.deploy.addresses import HostPort
from fairfl_flower.deploy.bundle import Bundle
from fairfl_flower.deploy.server_folder import SealingKeys, ServerFolder
from fairfl_flower.deploy.site_data import check_site
from tests.deploy.fleet import edit_site_file
from tests.support import ROOT
from tests.tables.made import clinic, saved

STORED = ROOT / "tests" / "fixtures" / "federation-v1"


@pytest.fixture
def folder(command, tmp_path):
    assert command("provision", "--address", "fl.example.org", "--sites", "north,south").status == 0
    return ServerFolder(tmp_path / "federation")


@pytest.fixture
def north(folder):
    """Its bundle, with the site file's own example filled in."""
    bundle = folder.path / "bundles" / "north"
    table = clinic(50).rename(columns={"outcome": "died"}).assign(patient_id=range(50), name="anyone")
    saved(table, bundle / "stays.csv")
    lines = (bundle / "site.yaml").read_text().replace("/data/stays.csv", "stays.csv").splitlines()
    examples = ("#dataset:", "#privacy:", "#  ")
    (bundle / "site.yaml").write_text(
        "\n".join(line[1:] if line.startswith(examples) else line for line in lines)
    )
    return bundle


def contents(path):
    return {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}


def covers(folder, name):
    authority, server = (
        x509.load_pem_x509_certificate(f.read_bytes()) for f in (folder.authority, folder.certificate)
    )
    try:
        return bool(PolicyBuilder().store(Store([authority])).build_server_verifier(name).verify(server, []))
    except VerificationError:
        return False


def test_every_file_is_private_and_a_bundle_holds_only_its_own_keys(folder):
    assert {stat.S_IMODE(file.stat().st_mode) for file in contents(folder.path)} == {0o600}
    assert stat.S_IMODE(folder.path.stat().st_mode) == 0o700
    north, south = (folder.path / "bundles" / site for site in ("north", "south"))
    assert {file.name for file in north.iterdir()} == {"site.yaml", "ca.crt", "node.key", "sealing.key"}
    assert (north / "sealing.key").read_text() != (south / "sealing.key").read_text()
    assert SealingKeys(folder)["north"].hex() == (north / "sealing.key").read_text().strip()
    public = load_ssh_private_key((north / "node.key").read_bytes(), None).public_key()
    assert folder.read().admitted["north"].node_public_key.encode() == public_key_to_bytes(public)


def test_repeating_it_adds_sites_and_overwrites_nothing(command, folder):
    before, keys = contents(folder.path), dict(SealingKeys(folder))
    done = command(
        "provision", "--address", "FL.example.org:9443", "--sites", "south, east", "--sites", "west"
    )
    assert "south: already a site" in done.out
    after = contents(folder.path)
    assert [file for file in before if before[file] != after[file]] == [folder.register_file]
    assert list(SealingKeys(folder)) == ["north", "south", "east", "west"]
    assert keys.items() <= dict(SealingKeys(folder)).items()


def test_a_revoked_site_stays_out_until_it_is_rekeyed(command, folder):
    bundles, old = contents(folder.path / "bundles"), SealingKeys(folder)["north"]
    command("provision", "--revoke", "north")
    assert "still revoked" in command("provision", "--sites", "north").out
    assert list(SealingKeys(folder)) == ["south"]
    for number in ("1", "2"):
        command("provision", "--rekey", "north")
        issued = folder.path / "new-keys" / "north" / number
        assert old.hex() != SealingKeys(folder)["north"].hex() == (issued / "sealing.key").read_text().strip()
    assert list(SealingKeys(folder)) == ["north", "south"]
    assert contents(folder.path / "bundles") == bundles


def test_the_certificate_covers_the_address_and_a_later_one(command, folder):
    later = x509.IPAddress(ip_address("192.0.2.7"))
    assert covers(folder, x509.DNSName("fl.example.org"))
    assert not covers(folder, later)
    authority = folder.authority.read_bytes()
    command("provision", "--address", "192.0.2.7:443")
    assert covers(folder, later)
    assert covers(folder, x509.DNSName("fl.example.org"))
    assert folder.authority.read_bytes() == authority


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["elsewhere", "--sites", "a"], "add --address"),
        (["--address", "fl.example.org:http"], "--address should be HOST:PORT"),
        (["--sites", "east,../west"], "'../west' cannot name a site"),
        (["--sites", "North"], "differ only in letter case"),
        (["--sites", "east,east"], "named twice"),
        (["--sites", "east", "--revoke", "nort"], "Did you mean 'north'?"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(command, folder, tmp_path, arguments, message):
    before = contents(tmp_path)
    done = command("provision", *arguments)
    assert (done.status, message in done.err) == (2, True), done.err
    assert contents(tmp_path) == before


def test_a_folder_that_has_lost_its_register_keeps_its_keys(command, folder):
    folder.register_file.unlink()
    before = contents(folder.path)
    assert "nothing is overwritten" in command("provision", "--address", "fl.example.org").err
    assert contents(folder.path) == before


@pytest.mark.parametrize(
    ("typed", "address", "listener"),
    [
        (" HTTPS://FL.example.org:443/ ", "fl.example.org:443", "0.0.0.0:443"),
        ("localhost", "localhost:9443", "127.0.0.1:9443"),
        ("[2001:db8::1]:8000", "[2001:db8::1]:8000", "[::]:8000"),
        ("[::1]", "[::1]:9443", "[::1]:9443"),
    ],
)
def test_addresses_as_people_type_them(typed, address, listener):
    assert (str(HostPort.parse(typed)), str(HostPort.parse(typed).listener)) == (address, listener)


@given(st.text("ab1.:[]/@; \n{", max_size=12))
def test_an_address_is_refused_or_is_safe_in_a_configuration(typed):
    try:
        address = HostPort.parse(typed)
    except ValueError:
        return
    assert not set(str(address)) & set("/@; \n{")
    assert HostPort.parse(str(address)) == address


def test_the_site_files_own_example_is_valid(north):
    bundle = Bundle.open(north)
    assert check_site(bundle) == "50 examples of 2 classes"
    assert (bundle.terms.privacy.epsilon, bundle.terms.privacy.min_count) == (8, 10)
    assert bundle.state == north / "state"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"thread": 2}, r"site\.yaml: thread: unknown key\. Did you mean 'threads'"),
        ({"dataset": None}, "does not say where this site's data is"),
        ({"dataset": {"path": "stays.csv"}}, "dataset: needs a name"),
        ({"dataset": {"name": "csv", "path": "stays.csv", "label": "dead"}}, "Did you mean 'died'"),
        ({"imports": ["my.module"]}, "list each one in full"),
        ({"imports": ["no_such:build"]}, "imports: cannot import 'no_such:build'"),
        ({"server": "fl.example.org:0"}, "server: should be HOST:PORT"),
        ({"privacy": {"epsilon": -1}}, "privacy.epsilon"),
        ({"privacy": {"epsilon": 1, "classes": ["a", "b"]}}, "leave out every record"),
        ({"format_version": 2}, "Upgrade fairfl-flower"),
    ],
)
def test_a_mistake_in_a_site_file_is_named(north, keys, message):
    edit_site_file(north, **keys)
    with pytest.raises(UserError, match=message):
        check_site(Bundle.open(north))


@pytest.mark.parametrize("name", ["node.key", "sealing.key", "ca.crt"])
def test_a_damaged_key_is_named_before_the_site_connects(command, north, name):
    (north / name).write_bytes((north / name).read_bytes()[:40])
    done = command("client", north)
    assert (done.status, f"{name} is damaged" in done.err) == (2, True), done.err


def test_commands_without_a_server_or_a_folder_say_what_to_do(command, folder, tmp_path):
    assert "fairfl server" in command("submit").err
    assert "fairfl provision" in command("server", "elsewhere").err
    assert "not a site's bundle" in command("client", "federation").err
    assert not (tmp_path / "runs").exists()


def test_the_stored_formats_are_still_read(tmp_path):
    bundle = Bundle.open(STORED / "bundles" / "north")
    assert (bundle.terms.name, bundle.terms.server, bundle.terms.threads) == ("north", "localhost:9443", 2)
    assert (bundle.terms.dataset.label, bundle.terms.privacy.epsilon) == ("died", 8)
    assert (
        dict(SealingKeys(ServerFolder(STORED))) == {"north": bundle.credentials().key} == {"north": bytes(32)}
    )

    register = ServerFolder(shutil.copytree(STORED, tmp_path / "later")).register_file
    register.write_text(json.dumps(json.loads(register.read_text()) | {"format_version": 3}))
    with pytest.raises(UserError, match="Upgrade fairfl-flower"):
        ServerFolder(register.parent).read()
