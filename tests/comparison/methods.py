"""Users' methods that misbehave, or tell what they saw."""

import os
import signal
import time
from pathlib import Path

from fairfl_flower import Method


class Witness(Method):
    def prepare(self, round):
        self.start = float(abs(self.federation.vector(round.model)).sum())

    def outcome(self, test):
        return {"pid": os.getpid(), "start": self.start}


class Flaky(Method):
    """In round 2, does what the TROUBLE environment variable says."""

    def observe(self, round, updates):
        trouble = os.environ.get("TROUBLE")
        if round.number == 2 and trouble == "raise":
            raise ValueError("out of luck")
        if round.number == 2 and trouble == "die":
            os.kill(os.getpid(), signal.SIGKILL)


class Stuck(Method):
    """Leaves its process id in the current folder, then waits."""

    def observe(self, round, updates):
        Path(f"{os.getpid()}.pid").touch()
        time.sleep(600)
