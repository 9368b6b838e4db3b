"""docker-compose.yml without a Docker engine: Compose reads it, and its commands run as local processes."""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path, PurePosixPath

import pytest
import yaml

import fairfl_flower
from fairfl_flower.deploy.addresses import free_loopback_address
from tests.deploy.fleet import ROOT, Fleet, wait_until
from tests.deploy.needs import require_compose, require_nginx
from tests.support import assert_same_weights

# Set it to 20 for the whole default run.
ROUNDS = int(os.environ.get("FAIRFL_TEST_COMPOSE_ROUNDS", "2"))
SITES = [f"site-{number}" for number in range(5)]


@pytest.fixture(scope="module")
def services():
    done = subprocess.run(
        [*require_compose(), "-f", ROOT / "docker-compose.yml", "config"],
        env=os.environ | {"ARGS": f"--set training.rounds={ROUNDS}", "FAIRFL_USER": ""},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return yaml.safe_load(done.stdout)["services"]


def mounts(service):
    """Place in the container -> volume or folder. Compose 1 prints them as text, later ones as mappings."""
    pairs = [
        each.split(":")[:2] if isinstance(each, str) else (each["source"], each["target"])
        for each in service["volumes"]
    ]
    return {target: source for source, target in pairs}


def test_no_container_is_root_or_open_to_the_outside(services):
    assert set(services) == {"provision", "server", "submit", *SITES}
    assert len({service["image"] for service in services.values()}) == 1
    for service in services.values():
        assert service["user"] == "1000:1000"
        assert "ports" not in service
    assert services["submit"]["network_mode"] == "service:server"


def test_a_site_has_only_its_own_volume(services):
    for site in SITES:
        assert list(mounts(services[site]).values()) == [site]
        assert "network_mode" not in services[site]
        assert [name for name in services if site in mounts(services[name]).values()] == ["provision", site]


def test_the_image_has_every_folder_that_is_mounted_and_every_file_that_is_copied(services):
    dockerfile = (ROOT / "Dockerfile").read_text()
    for target in {target for service in services.values() for target in mounts(service)}:
        assert re.sub(r"site-\d$", "site-$n", target) in re.split(r"[\s;]+", dockerfile)
    allowed = [line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")]
    for line in re.findall(r"^COPY (.+) \S+$", dockerfile, re.MULTILINE):
        for source in line.split():
            assert any(PurePosixPath(each).parts[0] == source and any(ROOT.glob(each)) for each in allowed)


class Containers:
    """Each volume is a folder, and the network is loopback."""

    def __init__(self, fleet, services):
        self.fleet, self.services, self.address = fleet, services, str(free_loopback_address())

    def folder(self, source):
        (folder := self.fleet.folder / "volumes" / PurePosixPath(source).name).mkdir(
            parents=True, exist_ok=True
        )
        return folder

    def translate(self, name, text):
        targets = mounts(self.services[name])
        outermost = "|".join(sorted(targets, key=len))
        text = re.sub(f"(?:{outermost})(?![^/ ])", lambda found: str(self.folder(targets[found[0]])), text)
        return text.replace("server:9443", self.address)

    def start(self, name):
        service = self.services[name]
        for other, need in service.get("depends_on", {}).items():
            if need["condition"] == "service_healthy":
                wait_until(lambda other=other: self.is_healthy(other))
        for target, source in mounts(service).items():
            # A volume that is mounted inside another.
            if (link := Path(self.translate(name, target))) != self.folder(source):
                link.parent.mkdir(exist_ok=True)
                link.symlink_to(self.folder(source))
        command = service["command"]
        program, *arguments = shlex.split(command) if isinstance(command, str) else command
        assert program == "fairfl"
        environment = {
            key: self.translate(name, text) for key, text in service.get("environment", {}).items()
        }
        return self.fleet.fairfl(*(self.translate(name, each) for each in arguments), environment=environment)

    def is_healthy(self, name):
        kind, *check = (self.translate(name, part) for part in self.services[name]["healthcheck"]["test"])
        command = ["sh", "-c", *check] if kind == "CMD-SHELL" else check
        return subprocess.run(command, capture_output=True).returncode == 0


@pytest.mark.slow
def test_its_commands_train_the_default_to_a_report(services, tmp_path):
    require_nginx()
    with Fleet(tmp_path) as fleet:
        containers = Containers(fleet, services)
        # The image's working folder is /work.
        (tmp_path / "runs").symlink_to(containers.folder(mounts(services["submit"])["/work/runs"]))
        assert (provision := containers.start("provision")).status() == 0, provision.output
        assert not containers.is_healthy("server")
        assert not containers.is_healthy("site-0")
        for name in ("server", *SITES):
            containers.start(name)
        assert (submit := containers.start("submit")).status() == 0, submit.output
        assert all(map(containers.is_healthy, ("server", *SITES)))

    (run,) = containers.folder("runs").iterdir()
    assert "Worst group" in submit.output
    assert (run / "report.html").exists()
    settings = {"training.rounds": ROUNDS, "runtime.workers": 1}
    simulated = fairfl_flower.run(settings=settings, out=tmp_path / "simulated")
    assert_same_weights({"folder": run}, simulated)
    assert json.loads((run / "summary.json").read_text())["sites"] == simulated["sites"]
