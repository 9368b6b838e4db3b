"""A request's own process: its deadline, and its death."""

import subprocess
import sys

from tests.support import ROOT

SCRIPT = """
import os, time
from fairfl_flower.deploy.tasks import Died, in_fork

assert in_fork(os.getpid) != in_fork(os.getpid) != os.getpid()
try:
    in_fork(os._exit, 9)
except Died as death:
    print(death)
try:
    in_fork(time.sleep, 600, timeout=0.1)
except TimeoutError:
    print("given up")
print(in_fork(pow, 2, 5))
"""


def test_neither_a_dead_nor_a_slow_request_holds_up_the_next():
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT], cwd=ROOT, capture_output=True, text=True, timeout=300
    )
    assert done.stdout.splitlines() == ["its process ended with status 9", "given up", "32"], done.stderr
