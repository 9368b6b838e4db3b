"""`fairfl server`: the SuperLink on loopback, the proxy before it, and the register kept in force."""

import logging
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

from filelock import FileLock, Timeout

from fairfl_flower.deploy.addresses import HostPort, free_loopback_address
from fairfl_flower.deploy.control import Control, ServerDown
from fairfl_flower.deploy.processes import flower_environment, running
from fairfl_flower.deploy.proxy import find_nginx, proxy_command
from fairfl_flower.deploy.server_folder import ServerFolder
from fairfl_flower.errors import RunFailed, UserError
from fairfl_flower.storage import write_atomically

START_SECONDS = 180
POLL_SECONDS = 1

logger = logging.getLogger(__name__)


def serve(path: Path, listener: HostPort | None = None) -> NoReturn:
    """Until it is interrupted. Raises RunFailed if either program ends, for a service manager to restart."""
    folder = ServerFolder(path.resolve())
    public = HostPort.parse(folder.read().addresses[-1])
    listener = listener or public.listener
    find_nginx()
    with _sole_server(folder), (folder.running / "server.log").open("w") as log:
        _require_free(listener)
        superlink = free_loopback_address()
        # At its usual level the SuperLink logs every poll.
        environment = {"FLWR_LOG_LEVEL": "WARNING", **flower_environment(folder.running / "flwr")}
        with running(_superlink_command(folder, superlink), environment, log) as link:
            programs, control = {"SuperLink": link}, Control(folder, str(superlink))
            _await_superlink(folder, control, programs)
            with running(proxy_command(folder, listener, superlink), environment, log) as programs["proxy"]:
                write_atomically(folder.control_file, str(superlink), private=True)
                logger.info("Listening on %s. Sites connect to %s.", listener, public)
                _keep_watch(folder, control, programs)


@contextmanager
def _sole_server(folder: ServerFolder) -> Iterator[None]:
    """Runs resume from their own folders, so nothing of the last SuperLink is kept."""
    try:
        lock = FileLock(folder.path / ".server.lock", mode=0o600).acquire(blocking=False)
    except Timeout:
        raise UserError(f"A server for {folder.path} is already running.") from None
    with lock:
        shutil.rmtree(folder.running, ignore_errors=True)
        folder.running.mkdir(mode=0o700, exist_ok=True)
        try:
            yield
        finally:
            folder.control_file.unlink(missing_ok=True)
            folder.health_file.unlink(missing_ok=True)


def _require_free(listener: HostPort) -> None:
    family = socket.AF_INET6 if ":" in listener.host else socket.AF_INET
    try:
        socket.create_server(listener, family=family).close()
    except OSError as error:
        raise UserError(
            f"Cannot listen on {listener}: {error.strerror}. Free that port, or give another in --listen."
        ) from error


def _superlink_command(folder: ServerFolder, address: HostPort) -> list[object]:
    return [
        "flower-superlink",
        *("--host", address.host, "--port", address.port),
        *("--database", folder.running / "superlink.db"),
        *("--ssl-ca-certfile", folder.authority),
        *("--ssl-certfile", folder.certificate, "--ssl-keyfile", folder.private_key),
        "--enable-supernode-auth",
        "--disable-runtime-dependency-installation",
    ]


def _await_superlink(
    folder: ServerFolder, control: Control, programs: Mapping[str, subprocess.Popen[str]]
) -> None:
    deadline = time.monotonic() + START_SECONDS
    while time.monotonic() < deadline:
        _require_alive(folder, programs)
        with suppress(ServerDown):
            _enforce_register(folder, control)
            return
        time.sleep(0.2)
    raise RunFailed(f"The SuperLink did not start in {START_SECONDS} s. See {folder.running / 'server.log'}.")


def _keep_watch(
    folder: ServerFolder, control: Control, programs: Mapping[str, subprocess.Popen[str]]
) -> NoReturn:
    before: set[str] = set()
    while True:
        _require_alive(folder, programs)
        # A SuperLink that is only busy will answer next time.
        with suppress(ServerDown):
            connected = _enforce_register(folder, control)
            for site in sorted(connected ^ before):
                logger.info("%s %s.", site, "connected" if site in connected else "disconnected")
            before = connected
            folder.health_file.touch()
        time.sleep(POLL_SECONDS)


def _enforce_register(folder: ServerFolder, control: Control) -> set[str]:
    """Gives the SuperLink exactly the admitted sites' keys. Returns the sites that are connected."""
    wanted = {keys.node_public_key: site for site, keys in folder.read().admitted.items()}
    connected = set()
    for node in control.nodes():
        if wanted.pop(node.public_key, None) is None:
            control.unregister(node.id)
            logger.info("Withdrew a key of %s.", node.site)
        elif node.connected:
            connected.add(node.site)
    for public_key, site in wanted.items():
        control.register(site, public_key)
    return connected


def _require_alive(folder: ServerFolder, programs: Mapping[str, subprocess.Popen[str]]) -> None:
    for name, process in programs.items():
        if (status := process.poll()) is not None:
            log = (folder.running / "server.log").read_text(errors="replace").splitlines()
            raise RunFailed("\n".join([f"The {name} ended with status {status}.", *log[-10:]]))
