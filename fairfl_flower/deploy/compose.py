"""`fairfl compose`: a Docker Compose file for a provisioned federation."""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from fairfl_flower.config.layers import read_as_typed
from fairfl_flower.deploy.addresses import DEFAULT_PORT, HostPort
from fairfl_flower.deploy.bundle import Bundle
from fairfl_flower.deploy.provision import certify_too
from fairfl_flower.deploy.server_folder import ServerFolder
from fairfl_flower.deploy.site_template import SITE_FILE
from fairfl_flower.errors import UserError, suggestion
from fairfl_flower.storage import write_atomically
from fairfl_flower.trees import Tree

# The server, as the other containers reach it.
SERVER = HostPort("server", DEFAULT_PORT)
# In the image. A site's data must hide none of its own folders.
FEDERATION, SITE, HOME = "/work/federation", "/site", "/tmp"
OWN_FOLDERS = (HOME, "/opt/fairfl", "/usr/local/bin", "/usr/local/lib", "/usr/bin", "/usr/lib", "/etc")
# A data set's keys that name a file or folder, relative to its `path`.
BESIDE_PATH = ("table", "images", "masks")
HEADER = "# Written by `fairfl compose`, which will write it anew. Put your changes in an override file.\n"


def write_compose_file(path: Path, out: Path, image: str, sites: Sequence[str] = ()) -> list[str]:
    """Returns the sites in the file: those named, or else all whose bundles are still in the federation."""
    folder = ServerFolder(path.resolve())
    register, owner = folder.read(), folder.register_file.stat()
    for site in sites:
        if site not in register.admitted:
            raise UserError(f"--sites: {path} has no site '{site}'. {suggestion(site, register.admitted)}")
    if owner.st_uid == 0:
        raise UserError(
            f"{path} belongs to root, and its containers would run as root. Give it to the user who should "
            f"run them: chown -R USER: {path}"
        )
    if out.exists() and not (out.is_file() and out.read_bytes().startswith(HEADER.encode())):
        raise UserError(f"{out} exists, and `fairfl compose` did not write it. Name another file in --out.")
    homes = folder.path / "bundles"
    chosen = list(dict.fromkeys(sites)) or [site for site in register.admitted if (homes / site).is_dir()]
    bundles = {site: Bundle.open(homes / site) for site in chosen}
    beside = out.resolve().parent
    services = {SERVER.host: _server(folder, beside)}
    if set(register.admitted) - set(chosen):
        public = HostPort.parse(register.addresses[-1])
        services[SERVER.host]["ports"] = [f"{public.listener}:{SERVER.port}"]
    for site, bundle in bundles.items():
        name = site.lower()
        while name in services:
            name = f"site-{name}"
        services[name] = _site(bundle)
    services = {name: _container(image, owner) | service for name, service in services.items()}
    # Only now, so that a mistake leaves nothing behind. Docker would make these folders as root.
    try:
        needed = [beside / "runs", beside / "experiments", homes, *(each.state for each in bundles.values())]
        for each in (made := [each for each in needed if not each.exists()]):
            each.mkdir(mode=0o700, parents=True)
        certify_too(folder, SERVER)
        if os.geteuid() == 0:
            for each in (*made, folder.certificate, folder.register_file, folder.lock_file):
                os.chown(each, owner.st_uid, owner.st_gid)
        text = yaml.safe_dump({"services": services}, sort_keys=False, default_flow_style=None, width=110)
        write_atomically(out, HEADER + text.replace("$", "$$"))
    except OSError as error:
        raise UserError(f"Cannot use {error.filename}: {error.strerror}.") from error
    return chosen


def _container(image: str, owner: os.stat_result) -> dict[str, Any]:
    return {
        "image": image,
        "user": f"{owner.st_uid}:{owner.st_gid}",
        "init": True,
        "cap_drop": ["ALL"],
        "security_opt": ["no-new-privileges:true"],
        "restart": "unless-stopped",
        "stop_grace_period": "30s",
    }


def _server(folder: ServerFolder, beside: Path) -> dict[str, Any]:
    return {
        "command": ["fairfl", "server", FEDERATION, "--listen", f"0.0.0.0:{SERVER.port}"],
        "healthcheck": _health("CMD-SHELL", f"find {FEDERATION}/running/healthy -mmin -1 | grep -q ."),
        "volumes": [
            _mount(folder.path, FEDERATION, writable=True),
            _mount(beside / "runs", "/work/runs", writable=True),
            _mount(beside / "experiments", "/work/experiments"),
        ],
        # Hides the sites' own keys and state.
        "tmpfs": [f"{FEDERATION}/bundles"],
    }


def _site(bundle: Bundle) -> dict[str, Any]:
    state = _in_container(str(bundle.terms.state))
    data = [_mount(source, target) for target, source in dict(_data_of(bundle)).items()]
    return {
        "command": ["fairfl", "client", SITE, "--server", str(SERVER)],
        "environment": {"no_proxy": SERVER.host},
        "depends_on": {SERVER.host: {"condition": "service_healthy"}},
        "healthcheck": _health("CMD", "test", "-e", f"{state}/connected"),
        "volumes": [_mount(bundle.folder, SITE), _mount(bundle.state, state, writable=True), *data],
    }


def _data_of(bundle: Bundle) -> Iterator[tuple[str, Path]]:
    """Each place where the site file leads in the container, and where it leads on this machine."""
    file, mounted = bundle.folder / SITE_FILE, {SITE: bundle.folder.resolve()}
    # As typed: a link or `..` in a path leads elsewhere in the container.
    for typed in _paths_in(read_as_typed(file)):
        source, target = (bundle.folder / Path(typed).expanduser()).resolve(), _in_container(typed)
        if any(source == there / posixpath.relpath(target, at) for at, there in mounted.items()):
            continue
        if not source.exists():
            raise UserError(f"{file}: there is no {source}.")
        if any(PurePosixPath(own).is_relative_to(target) for own in OWN_FOLDERS):
            raise UserError(
                f"{file}: in the container, '{typed}' would hide the image's own {target}. Keep the data in "
                "a folder of its own."
            )
        mounted[target] = source
        yield target, source


def _paths_in(site_file: Tree) -> Iterator[str]:
    for dataset in (site_file.get("dataset", {}), *site_file.get("datasets", {}).values()):
        if (path := dataset.get("path")) is not None:
            yield str(path)
            yield from (
                posixpath.join(str(path), str(dataset[key])) for key in BESIDE_PATH if dataset.get(key)
            )


def _in_container(typed: str) -> str:
    return posixpath.normpath(posixpath.join(SITE, re.sub(r"^~(?=/|$)", HOME, typed)))


def _mount(source: Path, target: str, *, writable: bool = False) -> dict[str, Any]:
    return {"type": "bind", "source": str(source.resolve()), "target": target, "read_only": not writable}


def _health(*test: str) -> dict[str, Any]:
    return {"test": list(test), "interval": "5s", "start_period": "180s"}
