"""Keys that the server never had: a site makes its own, and the server admits the public half."""

import re
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock

from fairfl_flower.config.layers import read_as_typed
from fairfl_flower.deploy import certificates
from fairfl_flower.deploy.bundle import Bundle, site_file_of
from fairfl_flower.deploy.provision import require_site_name
from fairfl_flower.deploy.server_folder import ServerFolder, SiteKeys
from fairfl_flower.deploy.site_template import NODE_KEY, PUBLIC_KEY, SEALING_KEY
from fairfl_flower.errors import UserError
from fairfl_flower.security.identity import as_openssh, as_pem, fingerprint, public_half
from fairfl_flower.storage import write_atomically

# The key, which a mail program may have broken into lines, and the site's name.
KEY_LINE = re.compile(r"(ecdsa-sha2-nistp384)\s+([A-Za-z0-9+/\s]+=\s*=)\s*(\S*)")
MOST_BYTES = 1 << 14


def enrol(path: Path, *, replace: bool = False) -> Iterator[str]:
    """At a site, whose file need not describe its data yet. Yields what to tell its operator."""
    file = site_file_of(path)
    bundle, site = Bundle(file.parent, {}), str(read_as_typed(file).get("name", "")).strip()
    require_site_name(f"{file}: name", site, [])
    federation, public_file = fingerprint(bundle.authority_key()), bundle.folder / PUBLIC_KEY
    if replace or not (bundle.folder / NODE_KEY).exists():
        _make_key(bundle.folder, site)
        yield f"Made this site's key. {NODE_KEY} stays here; the site can connect once it has been admitted."
    elif bundle.made_own_key:
        yield "This bundle has a key already, which stays. Unless it was made here, add --replace."
    else:
        raise UserError(
            f"{path} has keys that the server made. To swap them for the site's own, add --replace. The site "
            "then cannot connect until the server has admitted the new key."
        )
    yield (
        f"Send {public_file} to the server's operator, by any means. There:\n"
        f"  fairfl admit {site} {PUBLIC_KEY} --fingerprint FINGERPRINT\n"
        "Compare these two with them in person or by phone, not by the way that the files travel:\n"
        f"  this site's fingerprint:  {fingerprint(public_half(bundle.identity()))}\n"
        f"  the federation's:         {federation}"
    )


def _make_key(folder: Path, site: str) -> None:
    """In an order in which a crash never leaves the server's key looking like the site's own."""
    private, public = certificates.new_node_keys()
    try:
        write_atomically(folder / NODE_KEY, private, private=True)
        write_atomically(folder / PUBLIC_KEY, f"{as_openssh(public)} {site}\n")
        (folder / SEALING_KEY).unlink(missing_ok=True)
    except OSError as error:
        raise UserError(f"Cannot write in {folder}: {error.strerror}.") from error


def admit(path: Path, site: str, key_file: Path, told: str) -> str:
    """At the server. `told` is the fingerprint as the site's operator gave it."""
    folder = ServerFolder(path)
    folder.read()
    public, owner = _read_key(key_file)
    if re.sub(r"(?i)^sha256:|=$", "", "".join(told.split())) != fingerprint(public).partition(":")[2]:
        # Without the right one, which would invite pasting it unchecked.
        raise UserError(
            f"The key in {key_file} does not have that fingerprint. Letter case counts: have it read out "
            "again. If it still differs, this is not the key that the site made."
        )
    if owner not in ("", site):
        raise UserError(f"{key_file} is the key of {owner!r}, not of {site!r}.")
    with FileLock(folder.lock_file, mode=0o600):
        register = folder.read()
        require_site_name("SITE", site, register.sites)
        keys, before = SiteKeys(node_public_key=public), register.sites.get(site)
        if before == keys:
            return f"{site}: already admitted with this key."
        if holders := [name for name, each in register.admitted.items() if each.node_public_key == public]:
            raise UserError(
                f"{holders[0]} has this key already. Each site makes its own: fairfl enrol BUNDLE"
            )
        register.sites[site] = keys
        folder.write(register)
    withdrawn = " Its earlier keys no longer work." if before else ""
    return f"{site}: admitted.{withdrawn} A running server lets it in within seconds."


def _read_key(file: Path) -> tuple[str, str]:
    """The key, and the name that follows it."""
    try:
        with file.open("rb") as stream:
            content = stream.read(MOST_BYTES)
    except OSError as error:
        raise UserError(f"Cannot read {file}: {error.strerror}. Name the site's {PUBLIC_KEY}.") from error
    # Without the zeros and the mark of UTF-16, in which PowerShell saves text.
    text = content.replace(b"\0", b"").decode("ascii", "ignore")
    if "PRIVATE KEY" in text:
        raise UserError(
            f"{file} is a private key, which must never leave its site. Delete it. The site makes a new one "
            f"with `fairfl enrol BUNDLE --replace`, and sends only {PUBLIC_KEY}."
        )
    try:
        if found := KEY_LINE.search(text):
            return as_pem(f"{found[1]} {''.join(found[2].split())}"), found[3]
    except ValueError:
        pass
    raise UserError(
        f"{file} holds no whole P-384 public key. Name the {PUBLIC_KEY} that `fairfl enrol` wrote."
    )
