"""The programs that a server or a site starts. None outlives its starter."""

import ctypes
import os
import signal
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from fairfl_flower.deploy.addresses import LOOPBACK
from fairfl_flower.offline import SWITCHES

STOP_SECONDS = 10
_PR_SET_PDEATHSIG = 1


def flower_environment(home: Path) -> dict[str, str]:
    """In which Flower's programs find this installation, and contact nothing of their own accord."""
    return {
        **os.environ,
        **SWITCHES,
        **loopback_without_proxy(),
        "FLWR_HOME": str(home),
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")]),
        "PYTHONPATH": os.pathsep.join(str(Path(entry).resolve()) for entry in sys.path),
        # Or a file in the current folder could hide an installed module.
        "PYTHONSAFEPATH": "1",
    }


def loopback_without_proxy() -> dict[str, str]:
    """A site may reach the server through the proxy in HTTPS_PROXY, but never itself."""
    listed = (os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or "").split(",")
    return dict.fromkeys(("no_proxy", "NO_PROXY"), ",".join(filter(None, dict.fromkeys([*listed, LOOPBACK]))))


@contextmanager
def running(
    command: Sequence[object], environment: Mapping[str, str], output: Any
) -> Iterator[subprocess.Popen[str]]:
    """A program in a process group of its own, so that Ctrl-C reaches it only through us."""
    process = subprocess.Popen(
        [str(part) for part in command],
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        start_new_session=True,
        preexec_fn=_signal_at_parents_death(signal.SIGTERM),
    )
    try:
        yield process
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(STOP_SECONDS)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def die_with_parent() -> None:
    _signal_at_parents_death(signal.SIGKILL)()


def _signal_at_parents_death(number: int) -> Callable[[], object]:
    """After `kill -9`, an orphan would hold a port or a run folder, or keep a site's name taken."""
    if sys.platform != "linux":
        return lambda: None
    prctl = ctypes.CDLL(None).prctl
    return lambda: prctl(_PR_SET_PDEATHSIG, number)
