"""The server's folder: its certificates, and each site's keys as the server holds them."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, Field

from fairfl_flower.deploy import certificates
from fairfl_flower.errors import UserError
from fairfl_flower.security.identity import fingerprint
from fairfl_flower.security.session_grid import ServerIdentity
from fairfl_flower.storage import require_version, write_atomically

REGISTER_VERSION = 2


class SiteKeys(BaseModel):
    node_public_key: str
    # Empty for a site that made its own node key.
    sealing_key: str = Field(default="", pattern=r"^([0-9a-f]{64})?$", repr=False)


class Register(BaseModel):
    format_version: int = REGISTER_VERSION
    # Those that the certificate covers. The last is the present one.
    addresses: list[str] = Field(min_length=1)
    # In the order of their admission. A revoked site has no keys, and keeps its name and place.
    sites: dict[str, SiteKeys | None] = Field(default_factory=dict)

    @property
    def admitted(self) -> dict[str, SiteKeys]:
        return {site: keys for site, keys in self.sites.items() if keys}


@dataclass(frozen=True)
class ServerFolder:
    path: Path

    @property
    def register_file(self) -> Path:
        return self.path / "federation.json"

    @property
    def lock_file(self) -> Path:
        """Held by whoever changes the register."""
        return self.path / ".provision.lock"

    @property
    def authority(self) -> Path:
        return self.path / "ca.crt"

    @property
    def certificate(self) -> Path:
        return self.path / "server.crt"

    @property
    def private_key(self) -> Path:
        return self.path / "server.key"

    @property
    def running(self) -> Path:
        """What a running server needs. It is made anew at each start."""
        return self.path / "running"

    @property
    def control_file(self) -> Path:
        """Holds the SuperLink's loopback address while the server is up."""
        return self.running / "control-address"

    @property
    def health_file(self) -> Path:
        """Touched every second while the SuperLink answers."""
        return self.running / "healthy"

    def read(self) -> Register:
        file = self.register_file
        try:
            content = json.loads(file.read_bytes())
            require_version(file, int(content["format_version"]), REGISTER_VERSION)
            return Register.model_validate(content)
        except (FileNotFoundError, NotADirectoryError):
            raise UserError(
                f"{self.path} is not a federation's folder: there is no {file.name} in it. "
                "Name the folder that `fairfl provision` made."
            ) from None
        except OSError as error:
            raise UserError(f"Cannot read {file}: {error.strerror}. Run as the user who owns it.") from None
        except (KeyError, TypeError, ValueError):
            # Not the parser's words, which may quote a key.
            raise UserError(f"{file} is damaged. Restore it from a copy.") from None

    def fingerprint(self) -> str:
        """By which a site knows that its bundle is of this federation."""
        return fingerprint(certificates.public_key_in(self.authority.read_bytes()))

    def identity(self) -> ServerIdentity:
        key = certificates.load_key(self.private_key.read_bytes())
        return ServerIdentity(
            key, self.certificate.read_bytes(), lambda site: self.read().admitted[site].node_public_key
        )

    def write(self, register: Register) -> None:
        register.format_version = REGISTER_VERSION
        write_atomically(self.register_file, register.model_dump_json(indent=1) + "\n", private=True)


@dataclass(frozen=True)
class SealingKeys(Mapping[str, bytes]):
    """Read when asked for, so that a site that gets new keys can rejoin a run."""

    folder: ServerFolder

    def __getitem__(self, site: str) -> bytes:
        return bytes.fromhex(self.folder.read().admitted[site].sealing_key)

    def __iter__(self) -> Iterator[str]:
        return iter(self.folder.read().admitted)

    def __len__(self) -> int:
        return len(self.folder.read().admitted)
