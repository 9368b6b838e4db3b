"""A real federation's commands as separate processes, for tests, drills and benchmarks."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import yaml

from fairfl_flower.deploy.enrolment import admit, enrol
from fairfl_flower.security.identity import fingerprint

ROOT = Path(__file__).parents[2].resolve()
# Generous, because the machine may be busy. Every wait ends as soon as its condition holds.
PATIENCE = float(os.environ.get("FAIRFL_TEST_PATIENCE", "600"))


def wait_until(condition, explain=str, patience=PATIENCE):
    deadline = time.monotonic() + patience
    while not (found := condition()):
        assert time.monotonic() < deadline, f"Waited {patience} s in vain.\n{explain()}"
        time.sleep(0.05)
    return found


def edit_site_file(bundle, **keys):
    file = bundle / "site.yaml"
    file.write_text(yaml.safe_dump(yaml.safe_load(file.read_text()) | keys))


def enrol_and_admit(federation, bundle):
    list(enrol(bundle, replace=True))
    admit(federation, bundle.name, bundle / "node.pub", fingerprint((bundle / "node.pub").read_text()))


class Program:
    """A command in the background, with its output in a file."""

    def __init__(self, command, log, cwd, environment):
        self.log = log
        with log.open("w") as output:
            self.process = subprocess.Popen(
                list(map(str, command)), cwd=cwd, env=environment, stdout=output, stderr=subprocess.STDOUT
            )

    @property
    def output(self):
        return self.log.read_text()

    def await_line(self, text, times=1):
        def said():
            ended = self.process.poll() is not None
            found = self.output.count(text) >= times
            assert found or not ended, f"It ended without saying '{text}':\n{self.output}"
            return found

        wait_until(said, lambda: f"No '{text}' in {self.log.name}:\n{self.output}")

    def status(self):
        return self.process.wait(PATIENCE)

    def family(self):
        with suppress(psutil.NoSuchProcess):
            if self.process.poll() is None:
                return [parent := psutil.Process(self.process.pid), *parent.children(recursive=True)]
        return []

    def descendant(self, name):
        """The first one whose command line starts that program."""
        for process in self.family():
            with suppress(psutil.Error):
                if any(Path(part).name == name for part in process.cmdline()[:2]):
                    return process
        raise LookupError(name)

    def kill_all(self):
        """As a power cut would."""
        for process in self.family():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()


class Fleet:
    """Starts programs in `folder`, and as a `with` block ends them all."""

    def __init__(self, folder):
        self.folder, self.programs = folder, []
        paths = os.pathsep.join([str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])])
        self.environment = os.environ | {"PYTHONPATH": paths, "PYTHONUNBUFFERED": "1", "OMP_NUM_THREADS": "1"}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for program in self.programs:
            program.kill_all()

    def start(self, name, *command, environment=None):
        log = self.folder / f"{len(self.programs)}-{name}.log"
        self.programs.append(Program(command, log, self.folder, self.environment | (environment or {})))
        return self.programs[-1]

    def fairfl(self, *arguments, within=(), **options):
        """`within` is a command that runs another, such as `ip netns exec NAME`."""
        return self.start(arguments[0], *within, sys.executable, "-m", "fairfl_flower", *arguments, **options)


def have_ended(processes):
    def ended(process):
        with suppress(psutil.NoSuchProcess):
            return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
        return True

    return all(map(ended, processes))
