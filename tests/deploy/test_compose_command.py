"""`fairfl compose`, whose file Compose itself reads here. benchmarks/fleet_size.py runs one."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from cryptography import x509

from fairfl_flower.deploy.provision import provision
from fairfl_flower.deploy.server_folder import ServerFolder
from tests.deploy.containers import mounts, resolve
from tests.deploy.fleet import edit_site_file
from tests.deploy.needs import require_compose

USER = f"{os.getuid()}:{os.getgid()}" if os.getuid() else "1000:1000"


@pytest.fixture
def federation(tmp_path):
    def make(address="fl.example.org:8443", **datasets):
        list(provision(tmp_path / "federation", address, list(datasets), simulated=True))
        for site, dataset in datasets.items():
            if dataset:
                edit_site_file(bundle(tmp_path, site), simulated=False, dataset={"name": "csv"} | dataset)
        subprocess.run(["chown", "-R", USER, tmp_path / "federation"], check=True)

    return make


def bundle(folder, site):
    return folder / "federation" / "bundles" / site


def touched(file):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.touch()
    return file


@pytest.fixture
def composed(command, tmp_path):
    def compose(*arguments):
        require_compose()
        assert (done := command("compose", *arguments)).status == 0, done.err
        return resolve(tmp_path / "compose.yaml", {})

    return compose


def data_of(service):
    return {
        target: mount for target, mount in mounts(service).items() if target not in ("/site", "/site/state")
    }


def test_each_site_gets_its_own_data_read_only_where_its_file_looks_for_it(
    federation, composed, tmp_path, monkeypatch
):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    odd = touched(tmp_path / "our data: $5" / "stays.csv")
    relative, home = touched(tmp_path / "data" / "b.csv"), touched(tmp_path / "home" / "c.csv")
    images, table = (
        touched(tmp_path / "d" / "images" / "1.png").parent,
        touched(tmp_path / "d" / "labels.csv"),
    )
    (link := tmp_path / "latest.csv").symlink_to(odd)
    federation(
        a={"path": str(odd)},
        b={"path": "../../../data/b.csv"},
        c={"path": "~/c.csv"},
        d={"name": "image-folder", "path": str(images), "table": "../labels.csv"},
        e={"path": str(link)},
        f={"path": "own.csv"},
        g=None,
    )
    touched(bundle(tmp_path, "f") / "own.csv")
    services = composed()
    assert {site: data_of(services[site]) for site in "abcdefg"} == {
        "a": {str(odd): (str(odd), True)},
        "b": {"/data/b.csv": (str(relative), True)},
        "c": {"/tmp/c.csv": (str(home), True)},
        "d": {str(images): (str(images), True), str(table): (str(table), True)},
        "e": {str(link): (str(odd), True)},
        "f": {},
        "g": {},
    }
    for site in "abcdefg":
        assert mounts(services[site])["/site"] == (str(bundle(tmp_path, site)), True)
        assert mounts(services[site])["/site/state"] == (str(bundle(tmp_path, site) / "state"), False)
    for service in services.values():
        assert (service["user"], service["cap_drop"], service.get("ports")) == (USER, ["ALL"], None)
        owners = {
            Path(source).stat().st_uid for source, read_only in mounts(service).values() if not read_only
        }
        assert owners == {int(USER.partition(":")[0])}


def test_every_named_data_set_is_mounted(federation, composed, tmp_path):
    federation(north=None)
    old, new = touched(tmp_path / "old.csv"), touched(tmp_path / "new.csv")
    (bundle(tmp_path, "north") / "site.yaml").write_text(
        "format_version: 1\nname: north\nserver: localhost\ndatasets:\n"
        f"  old: &common {{name: csv, label: died, path: {old}}}\n"
        f"  new: {{<<: *common, path: {new}}}\n"
    )
    assert data_of(composed()["north"]) == {str(each): (str(each), True) for each in (old, new)}


@pytest.mark.parametrize("address", ["localhost", "10.1.2.3:8443", "fl.example.org"])
def test_the_certificate_covers_the_containers_name_for_the_server(federation, composed, tmp_path, address):
    federation(address, north=None)
    folder = ServerFolder(tmp_path / "federation")
    present = folder.read().addresses[-1]
    assert composed()["north"]["command"][-2:] == ["--server", "server:9443"]
    composed()
    assert folder.read().addresses == ["server:9443", present]
    extensions = x509.load_pem_x509_certificate(folder.certificate.read_bytes()).extensions
    names = {
        str(name.value) for name in extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    }
    assert {"server", present.partition(":")[0]} <= names


def test_the_port_is_published_for_a_site_that_is_elsewhere(federation, composed, tmp_path):
    federation(North=None, server=None, far=None, gone=None)
    shutil.rmtree(bundle(tmp_path, "far"))
    list(provision(tmp_path / "federation", revoke=["gone"]))
    subprocess.run(["chown", "-R", USER, tmp_path / "federation"], check=True)
    services = composed()
    assert set(services) == {"server", "north", "site-server"}
    assert "8443" in str(services["server"]["ports"])
    assert set(composed("--sites", "North")) == {"server", "north"}


@pytest.mark.parametrize(
    ("path", "arguments", "message"),
    [
        ("/no/such.csv", [], "there is no /no/such.csv"),
        ("/usr", [], "would hide the image's own /usr"),
        (".", ["--sites", "nort"], "Did you mean 'north'"),
        (".", ["--out", "mine.yaml"], "did not write it"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(federation, command, tmp_path, path, arguments, message):
    federation(north={"path": path})
    (tmp_path / "mine.yaml").write_text("services: {}")
    before = {each: each.is_file() and each.read_bytes() for each in tmp_path.rglob("*")}
    done = command("compose", *arguments)
    assert (done.status, message in " ".join(done.err.split())) == (2, True), done.err
    assert {each: each.is_file() and each.read_bytes() for each in tmp_path.rglob("*")} == before
