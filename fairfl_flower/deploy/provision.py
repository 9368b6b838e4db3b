"""Makes a federation's keys, and admits, revokes and re-keys its sites."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import count, product
from pathlib import Path

from filelock import FileLock

from fairfl_flower.deploy import certificates
from fairfl_flower.deploy.addresses import HostPort
from fairfl_flower.deploy.server_folder import Register, ServerFolder, SiteKeys
from fairfl_flower.deploy.site_template import (
    AUTHORITY,
    NODE_KEY,
    SEALING_KEY,
    SITE_FILE,
    SITE_NAME,
    site_file_text,
)
from fairfl_flower.errors import UserError, suggestion
from fairfl_flower.security.cipher import new_key
from fairfl_flower.storage import write_atomically


def provision(
    path: Path,
    address: str | None = None,
    sites: Sequence[str] = (),
    *,
    invite: Sequence[str] = (),
    revoke: Sequence[str] = (),
    rekey: Sequence[str] = (),
    simulated: bool = False,
) -> Iterator[str]:
    """Makes what is missing and leaves what exists, so it may be repeated. Yields a line for each step."""
    folder, public = ServerFolder(path), None if address is None else parse_address("--address", address)
    register = folder.read() if folder.register_file.exists() else _founding_register(folder, public)
    _check_names(folder, register, sites, invite, revoke, rekey)
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(folder.lock_file, mode=0o600):
            if folder.register_file.exists():
                register = folder.read()
            else:
                yield _found(folder, register)
            if public and str(public) != register.addresses[-1]:
                yield _move(folder, register, public)
            for site in sites:
                yield _add(folder, register, site, simulated)
            for site in invite:
                yield _invite(folder, register, site, simulated)
            for site in revoke:
                register.sites[site] = None
                folder.write(register)
                yield f"{site}: revoked. A running server drops it within seconds."
            for site in rekey:
                yield _rekey(folder, register, site)
    except OSError as error:
        raise UserError(f"Cannot write {error.filename or path}: {error.strerror}.") from error


def certify_too(folder: ServerFolder, address: HostPort) -> None:
    """A further name for the server. New bundles still get its present address."""
    with FileLock(folder.lock_file, mode=0o600):
        register = folder.read()
        if str(address) not in register.addresses:
            register.addresses.insert(0, str(address))
            _certify(folder, register)


def parse_address(option: str, text: str) -> HostPort:
    try:
        return HostPort.parse(text)
    except ValueError as error:
        raise UserError(f"{option} {error}, but is '{text}'.") from None


def _founding_register(folder: ServerFolder, public: HostPort | None) -> Register:
    if public is None:
        raise UserError(
            f"There is no federation in {folder.path} yet. To make one, add --address HOST:PORT, "
            "where the sites will reach the server."
        )
    if folder.authority.exists():
        raise UserError(
            f"{folder.path} holds certificates but no {folder.register_file.name}. Restore that file, or "
            "choose another folder: nothing is overwritten."
        )
    return Register(addresses=[str(public)])


def _check_names(
    folder: ServerFolder,
    register: Register,
    sites: Sequence[str],
    invite: Sequence[str],
    revoke: Sequence[str],
    rekey: Sequence[str],
) -> None:
    """Before anything is written."""
    if twice := [site for site, times in Counter([*sites, *invite, *revoke, *rekey]).items() if times > 1]:
        raise UserError(f"The site '{twice[0]}' is named twice.")
    for site in (*revoke, *rekey):
        if site not in register.sites:
            hint = suggestion(site, register.sites)
            raise UserError(f"There is no site '{site}' in {folder.path}. {hint}")
    for site in rekey:
        if (keys := register.sites[site]) and not keys.sealing_key:
            raise UserError(
                f"{site} makes its own keys. There: fairfl enrol BUNDLE --replace. Then admit the new key."
            )
    known = list(register.sites)
    for option, site in (*product(["--sites"], sites), *product(["--invite"], invite)):
        require_site_name(option, site, known)
        known.append(site)
        bundle = _bundle(folder, site)
        invited = site in invite and (bundle / SITE_FILE).exists() and not (bundle / SEALING_KEY).exists()
        if site not in register.sites and not invited and bundle.is_dir() and any(bundle.iterdir()):
            raise UserError(f"{bundle} holds files, but '{site}' is not a site yet. Move that folder away.")


def require_site_name(where: str, site: str, known: Iterable[str]) -> None:
    if not re.fullmatch(SITE_NAME, site):
        raise UserError(
            f"{where}: '{site}' cannot name a site. Use up to 63 of the letters a to z, digits, '-', '_' "
            "and '.', starting with a letter or digit."
        )
    if alike := [each for each in known if each != site and each.casefold() == site.casefold()]:
        raise UserError(f"{where}: '{site}' and '{alike[0]}' differ only in letter case.")


def _found(folder: ServerFolder, register: Register) -> str:
    authority_key = certificates.new_private_key()
    write_atomically(folder.path / "ca.key", authority_key, private=True)
    write_atomically(folder.authority, certificates.authority_certificate(authority_key), private=True)
    write_atomically(folder.private_key, certificates.new_private_key(), private=True)
    _certify(folder, register)
    return f"Made the server's keys in {folder.path}, for {register.addresses[-1]}."


def _move(folder: ServerFolder, register: Register, public: HostPort) -> str:
    register.addresses = [*(each for each in register.addresses if each != str(public)), str(public)]
    _certify(folder, register)
    return (
        f"The certificate now also covers {public}. Restart the server, and set `server: {public}` in the "
        f"{SITE_FILE} of each earlier site."
    )


def _certify(folder: ServerFolder, register: Register) -> None:
    hosts = [HostPort.parse(address).host for address in register.addresses]
    keys = folder.private_key.read_bytes(), (folder.path / "ca.key").read_bytes()
    write_atomically(folder.certificate, certificates.server_certificate(*keys, hosts), private=True)
    folder.write(register)


def _add(folder: ServerFolder, register: Register, site: str, simulated: bool) -> str:
    if site in register.sites:
        if register.sites[site]:
            return f"{site}: already a site, and unchanged."
        return f"{site}: still revoked. To let it back in: --rekey {site}, or admit a key of its own"
    _issue_keys(folder, register, site, bundle := _keyless_bundle(folder, register, site, simulated))
    return f"{site}: its bundle is {bundle}"


def _invite(folder: ServerFolder, register: Register, site: str, simulated: bool) -> str:
    """The site joins the register only when its key is admitted."""
    if site in register.sites:
        return f"{site}: has a bundle already. To make a key of its own there: fairfl enrol BUNDLE --replace"
    if not ((bundle := _bundle(folder, site)) / SITE_FILE).exists():
        _keyless_bundle(folder, register, site, simulated)
    return f"{site}: its bundle is {bundle}, and holds no secret. At the site: fairfl enrol {site}"


def _keyless_bundle(folder: ServerFolder, register: Register, site: str, simulated: bool) -> Path:
    bundle = _bundle(folder, site)
    bundle.mkdir(mode=0o700, parents=True, exist_ok=True)
    text = site_file_text(site, register.addresses[-1], simulated=simulated)
    write_atomically(bundle / SITE_FILE, text, private=True)
    write_atomically(bundle / AUTHORITY, folder.authority.read_bytes(), private=True)
    return bundle


def _rekey(folder: ServerFolder, register: Register, site: str) -> str:
    """Only the keys, so that the site's own file and its state stay as they are."""
    candidates = (folder.path / "new-keys" / site / str(number) for number in count(1))
    target = next(path for path in candidates if not path.exists())
    target.mkdir(mode=0o700, parents=True)
    _issue_keys(folder, register, site, target)
    return f"{site}: its old keys no longer work. Copy the two files in {target} over those in its bundle."


def _issue_keys(folder: ServerFolder, register: Register, site: str, target: Path) -> None:
    (private, public), sealing = certificates.new_node_keys(), new_key().hex()
    write_atomically(target / NODE_KEY, private, private=True)
    write_atomically(target / SEALING_KEY, sealing + "\n", private=True)
    register.sites[site] = SiteKeys(node_public_key=public, sealing_key=sealing)
    folder.write(register)


def _bundle(folder: ServerFolder, site: str) -> Path:
    return folder.path / "bundles" / site
