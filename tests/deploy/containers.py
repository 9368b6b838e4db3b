"""A compose file's services, run by Docker Compose, or by buildah where there is no Docker engine."""

import os
import shlex
import shutil
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import yaml

from tests.deploy.fleet import Fleet, wait_until
from tests.deploy.network import Network


def succeeds(*command):
    return bool(shutil.which(command[0])) and not subprocess.run(command, capture_output=True).returncode


def output_of(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command} failed:\n{done.stdout}{done.stderr}"
    return done.stdout.strip()


def find_compose():
    return next(
        (each for each in (["docker", "compose"], ["docker-compose"]) if succeeds(*each, "version")), None
    )


def resolve(file, variables):
    """The services as Compose reads them, which takes no engine."""
    text = output_of(*find_compose(), "-f", file, "config", env=os.environ | variables)
    return yaml.safe_load(text.replace("$$", "$"))["services"]


def mounts(service):
    """Place in the container -> (volume or folder, read-only). Compose 1 prints some as text."""
    entries = [
        (*each.split(":")[:2], each.endswith(":ro"))
        if isinstance(each, str)
        else (each["source"], each["target"], each.get("read_only", False))
        for each in service["volumes"]
    ]
    return {target: (source, read_only) for source, target, read_only in entries}


def command_of(service):
    return shlex.split(command) if isinstance(command := service["command"], str) else command


def health_check_of(service):
    kind, *check = service["healthcheck"]["test"]
    return ["sh", "-c", *check] if kind == "CMD-SHELL" else check


class Docker(ExitStack):
    def __init__(self, file, variables, folder):
        super().__init__()
        self.project, self.environment = f"fairfl-{os.getpid()}", os.environ | variables
        self.command = [*find_compose(), "-p", self.project, "-f", file]
        self.callback(self._compose, "down", "--volumes")

    def _compose(self, *arguments):
        return output_of(*self.command, *arguments, env=self.environment)

    def _inspect(self, name, field):
        return output_of("docker", "inspect", "--format", f"{{{{{field}}}}}", self._id(name))

    def _id(self, name):
        return self._compose("ps", "--all", "--quiet", name)

    def up(self):
        self._compose("up", "--detach")

    def start(self, name):
        output_of("docker", "start", self._id(name))

    def kill(self, name):
        output_of("docker", "kill", self._id(name))
        self.status(name)

    def plug(self, name, *, plugged):
        verb = "connect" if plugged else "disconnect"
        output_of("docker", "network", verb, f"{self.project}_default", self._id(name))

    def run_in(self, name, *command):
        return self._compose("exec", "-T", name, *command)

    def log(self, name):
        return self._compose("logs", "--no-color", name)

    def status(self, name):
        return int(output_of("docker", "wait", self._id(name)))

    def is_healthy(self, name):
        return self._inspect(name, ".State.Health.Status") == "healthy"


class Buildah(ExitStack):
    """Honours image, command, user, environment, mounts, network_mode, depends_on and the health check.

    Each container has no capabilities and gains no privileges. It has no process namespace, init or restart.
    """

    def __init__(self, file, variables, folder, links=None):
        """`links` gives some services a slow or lossy cable: name -> the options of `Network.add`."""
        super().__init__()
        self.services, self.folder, self.links = resolve(file, variables), folder, links or {}
        self.containers, self.lives, self.network = {}, {}, Network()

    def up(self):
        self.enter_context(self.network)
        for name, service in self.services.items():
            if service.get("network_mode") == "none":
                self.network.add_alone(name)
            elif "network_mode" not in service:
                self.network.add(name, **self.links.get(name, {}))
        hosts = [f"--add-host={name}:{address}" for name, address in self.network.addresses.items()]
        for name, service in self.services.items():
            self.containers[name] = output_of("buildah", "from", "--pull-never", *hosts, service["image"])
            self.callback(output_of, "buildah", "rm", self.containers[name])
        self.fleet = self.enter_context(Fleet(self.folder))
        for name in self.services:
            self._start_in_order(name)

    def _start_in_order(self, name):
        if name in self.lives:
            return
        for other, need in self.services[name].get("depends_on", {}).items():
            self._start_in_order(other)
            if need["condition"] == "service_healthy":
                wait_until(
                    lambda other=other: self.is_healthy(other) or time.sleep(1),
                    lambda other=other: self.log(other),
                )
            elif need["condition"] == "service_completed_successfully":
                assert self.status(other) == 0, self.log(other)
        self.start(name)

    def _within(self, name):
        service = self.services[name]
        places = mounts(service) | dict.fromkeys(service.get("tmpfs", []), (f"{name}-tmpfs", False))
        host = service.get("network_mode", "").partition("service:")[2] or name
        return [
            *(*self.network.on(host), "setpriv", "--no-new-privs", "buildah", "run", "--isolation=chroot"),
            *("--network=host", "--cap-drop=ALL", f"--user={service['user']}"),
            *(f"--env={key}={value}" for key, value in service.get("environment", {}).items()),
            *(
                f"--volume={self._source(name, source, target)}:{target}:{'ro' if read_only else 'rw'}"
                for target, (source, read_only) in places.items()
            ),
            *(self.containers[name], "--"),
        ]

    def _source(self, name, source, target):
        """As in Docker, a new volume is root's, unless the image has a folder where it is first mounted."""
        if not (path := self.folder / "volumes" / source).exists():
            path.mkdir(parents=True)
            if (under := Path(output_of("buildah", "mount", self.containers[name]) + target)).is_dir():
                output_of("cp", "--archive", f"{under}/.", path)
        return path

    def start(self, name):
        program = self.fleet.start(name, *self._within(name), *command_of(self.services[name]))
        self.lives.setdefault(name, []).append(program)

    def kill(self, name):
        self.lives[name][-1].kill_all()

    def plug(self, name, *, plugged):
        self.network.plug(name, plugged=plugged)

    def run_in(self, name, *command):
        program = self.fleet.start(f"{name}-exec", *self._within(name), *command)
        assert program.process.wait() == 0, program.output
        return program.output

    def log(self, name):
        return "".join(program.output for program in self.lives[name])

    def status(self, name):
        return self.lives[name][-1].status()

    def is_healthy(self, name):
        return succeeds(*self._within(name), *health_check_of(self.services[name]))


def await_line(containers, name, text, times=1):
    wait_until(
        lambda: containers.log(name).count(text) >= times or time.sleep(0.3),
        lambda: f"No '{text}' from {name}:\n{containers.log(name)}",
    )
