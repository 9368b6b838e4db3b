"""docker-compose.yml without an image: Compose reads it, and its commands run as local processes.

benchmarks/container_drill.py runs it from the image.
"""

import json
import os
import re
import subprocess
from pathlib import Path, PurePosixPath

import pytest

import fairfl_flower
from fairfl_flower.deploy.addresses import free_loopback_address
from tests.deploy import containers
from tests.deploy.fleet import ROOT, Fleet, wait_until
from tests.deploy.needs import require_compose, require_nginx
from tests.support import assert_same_weights

# Set it to 20 for the whole default run.
ROUNDS = int(os.environ.get("FAIRFL_TEST_COMPOSE_ROUNDS", "2"))
SITES = [f"site-{number}" for number in range(5)]


@pytest.fixture(scope="module")
def services():
    require_compose()
    variables = {"ARGS": f"--set training.rounds={ROUNDS}", "FAIRFL_USER": "", "FAIRFL_RUNS": ""}
    return containers.resolve(ROOT / "docker-compose.yml", variables)


def mounts(service):
    return {target: source for target, (source, _) in containers.mounts(service).items()}


def test_no_container_has_privileges_or_is_open_to_the_outside(services):
    assert set(services) == {"volumes", "provision", "server", "submit", *SITES}
    assert len({service["image"] for service in services.values()}) == 1
    for name, service in services.items():
        assert service["user"] == ("0:0" if name == "volumes" else "1000:1000")
        assert service["cap_drop"] == ["ALL"]
        assert "ports" not in service
    assert services["volumes"]["network_mode"] == "none"
    assert services["submit"]["network_mode"] == "service:server"


def test_a_site_has_only_its_own_volume(services):
    for site in SITES:
        assert list(mounts(services[site]).values()) == [site]
        assert "network_mode" not in services[site]
        sharers = {name for name in services if site in mounts(services[name]).values()}
        assert sharers == {"volumes", "provision", site}


def test_the_image_names_no_site_and_gets_every_file_that_it_copies():
    dockerfile = (ROOT / "Dockerfile").read_text()
    assert "site-" not in dockerfile.replace("site-packages", "")
    allowed = [line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")]
    for line in re.findall(r"^COPY (.+) \S+$", dockerfile, re.MULTILINE):
        for source in line.split():
            assert any(PurePosixPath(each).parts[0] == source and any(ROOT.glob(each)) for each in allowed)


class Processes:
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
        program, *arguments = containers.command_of(service)
        assert program == "fairfl"
        environment = {
            key: self.translate(name, text) for key, text in service.get("environment", {}).items()
        }
        return self.fleet.fairfl(*(self.translate(name, each) for each in arguments), environment=environment)

    def is_healthy(self, name):
        command = [self.translate(name, part) for part in containers.health_check_of(self.services[name])]
        return subprocess.run(command, capture_output=True).returncode == 0


@pytest.mark.slow
def test_its_commands_train_the_default_to_a_report(services, tmp_path):
    require_nginx()
    with Fleet(tmp_path) as fleet:
        processes = Processes(fleet, services)
        # The image's working folder is /work.
        (tmp_path / "runs").symlink_to(processes.folder(mounts(services["submit"])["/work/runs"]))
        assert (provision := processes.start("provision")).status() == 0, provision.output
        assert not processes.is_healthy("server")
        assert not processes.is_healthy("site-0")
        for name in ("server", *SITES):
            processes.start(name)
        assert (submit := processes.start("submit")).status() == 0, submit.output
        assert all(map(processes.is_healthy, ("server", *SITES)))

    (run,) = processes.folder("runs").iterdir()
    assert "Worst group" in submit.output
    assert (run / "report.html").exists()
    settings = {"training.rounds": ROUNDS, "runtime.workers": 1}
    simulated = fairfl_flower.run(settings=settings, out=tmp_path / "simulated")
    assert_same_weights({"folder": run}, simulated)
    assert json.loads((run / "summary.json").read_text())["sites"] == simulated["sites"]
