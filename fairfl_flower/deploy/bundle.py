"""A site's bundle: its own file, and its keys."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import load_ssh_private_key
from pydantic import AfterValidator, Field, PositiveInt, field_validator, model_validator

from fairfl_flower.config import MAX_THREADS
from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.config.layers import anchor_paths, read_file, validate
from fairfl_flower.config.privacy import SiteLimits
from fairfl_flower.config.section import Section
from fairfl_flower.datasets.names import fold
from fairfl_flower.deploy.addresses import HostPort
from fairfl_flower.deploy.certificates import public_key_in, vouched_for
from fairfl_flower.deploy.compatibility import release
from fairfl_flower.deploy.site_template import (
    AUTHORITY,
    BUNDLE_VERSION,
    NODE_KEY,
    PUBLIC_KEY,
    SEALING_KEY,
    SITE_FILE,
    SITE_NAME,
)
from fairfl_flower.errors import UserError
from fairfl_flower.security.disclosure import Declined
from fairfl_flower.security.identity import PrivateKey, as_pem
from fairfl_flower.security.site_mod import Credentials
from fairfl_flower.security.site_session import SiteSession
from fairfl_flower.storage import require_version
from fairfl_flower.trees import Tree

# The key of a SuperNode's node config that names its bundle.
BUNDLE = "bundle"
# The keys of `privacy` that are not the whole site's.
OF_ONE_DATA_SET = {"classes", "values"}


class SiteFile(Section):
    format_version: PositiveInt
    """The version of this file's format, as `fairfl provision` wrote it."""
    name: str = Field(pattern=f"^{SITE_NAME}$")
    """The site's name, as the server knows it."""
    server: Annotated[str, AfterValidator(lambda text: str(HostPort.parse(text)))]
    """The server's address, as `host:port`."""
    dataset: DatasetSettings
    """The site's data, with the keys of an experiment's `dataset` except `sites`. Its `groups`, `audit` and
    `comparator` are the only columns by which results may be split."""
    simulated: bool = False
    """The site acts out its part of a simulation: it takes its share of the data set, and the sensor and
    behaviour that the experiment gives it. For public data only."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where the site trains. `auto` takes CUDA when it is present."""
    threads: int = Field(default=1, ge=1, le=MAX_THREADS)
    """PyTorch's threads at this site."""
    approval: Literal["automatic", "manual"] = "automatic"
    """With `manual`, each run waits until the site's operator has accepted it with `fairfl approve`."""
    imports: list[str] = Field(default_factory=list)
    """The models and methods of your own that an experiment may name here, as in `[my.module:build]`. They
    must be installed or lie in the bundle's folder."""
    privacy: SiteLimits = SiteLimits()
    """The site's own limits, which no experiment overrides."""
    state: Path = Path("state")
    """The folder that holds the site's progress, audit log and privacy ledger. Keep it, and back it up."""

    @field_validator("imports", mode="before")
    @classmethod
    def _whole_names(cls, given: Any) -> Any:
        names = [given] if isinstance(given, str) else given
        if isinstance(names, list) and not all(re.fullmatch(r"[\w.]+:[\w.]+", str(name)) for name in names):
            raise ValueError("should list each one in full, as in [my.module:build]")
        return names

    @field_validator("dataset")
    @classmethod
    def _one_site(cls, dataset: DatasetSettings) -> DatasetSettings:
        if "name" not in dataset.model_fields_set:
            raise ValueError("needs a name, such as csv or image-folder")
        if dataset.sites:
            raise ValueError("sites is for simulations; give this site's own data in path")
        return dataset

    @model_validator(mode="after")
    def _values_are_of_groups(self) -> Self:
        groups = {fold(name) for name, _ in self.dataset.group_columns}
        if others := [name for name in self.privacy.values if fold(name) not in groups]:
            raise ValueError(f"privacy.values: '{others[0]}' is not among dataset.groups")
        return self

    @property
    def reads_on_own_terms(self) -> bool:
        """A simulated site's share of its public data follows the experiment, budget or not."""
        return self.privacy.epsilon is not None and not self.simulated


@dataclass(frozen=True)
class Bundle:
    folder: Path
    # The site file as it holds for each data set, by its name under `datasets`. `dataset` has the name "".
    offers: Mapping[str, SiteFile]

    @property
    def terms(self) -> SiteFile:
        """For what all the data sets share."""
        return next(iter(self.offers.values()))

    def terms_for(self, asked: DatasetSettings) -> SiteFile:
        for name, terms in self.offers.items():
            if fold(name) == fold(asked.offered_as or ""):
                return terms
        lacks = f"no data set as '{asked.offered_as}'" if asked.offered_as else "its data sets only by name"
        names = ", ".join(filter(None, self.offers))
        advice = f"Set dataset.offered_as to one of: {names}" if names else "Remove dataset.offered_as"
        raise Declined(f"it offers {lacks}. {advice}")

    @classmethod
    def open(cls, path: Path) -> Self:
        """`path` is the bundle's folder, or the site file in it."""
        file = site_file_of(path)
        layer = read_file(file)
        if isinstance(found := layer.values.get("format_version"), int):
            require_version(file, found, BUNDLE_VERSION)
        if not ("dataset" in layer.values or layer.values.get("datasets")):
            raise UserError(f"{file} does not say where this site's data is. Fill in its `dataset` section.")
        # A missing key has no origin of its own.
        try:
            return cls(file.parent, dict(_offers(layer.values, file.parent)))
        except UserError as error:
            raise UserError("\n".join(f"{file}: {line}" for line in str(error).splitlines())) from None

    @property
    def state(self) -> Path:
        """It outlives runs, restarts and keys, because the privacy ledger lies in it."""
        return self.folder / self.terms.state.expanduser()

    @property
    def health_file(self) -> Path:
        """Exists while the site is connected."""
        return self.state / "connected"

    def require_owner(self) -> None:
        """Before writing in the state folder, whose files are their owner's alone."""
        if self.state.exists() and self.state.stat().st_uid != os.geteuid():
            raise UserError(f"Run this as the user who runs the site, and owns {self.state}.")

    def offer_modules(self) -> None:
        """Lets `my.module` lie in the bundle. Last, to hide no installed package."""
        if str(self.folder) not in sys.path:
            sys.path.append(str(self.folder))

    def credentials(self) -> Credentials:
        key = self.sealing_key()
        session = SiteSession(
            self.terms.name, key, self.identity, lambda theirs: vouched_for(theirs, self.read(AUTHORITY))
        )
        return Credentials(key, self.state, release(), session=session)

    @property
    def made_own_key(self) -> bool:
        """Whether it has enrolled. Keys from the server, which come with a sealing key, undo that."""
        return (self.folder / PUBLIC_KEY).exists() and not (self.folder / SEALING_KEY).exists()

    def authority_key(self) -> str:
        try:
            return as_pem(public_key_in(self.read(AUTHORITY)))
        except ValueError:
            raise UserError(f"{self.folder / AUTHORITY} is damaged. Copy it from the server again.") from None

    def identity(self) -> PrivateKey:
        """The SuperNode's key, with which the site also signs."""
        try:
            key = load_ssh_private_key(self.read(NODE_KEY), None)
        except (ValueError, TypeError, UnsupportedAlgorithm):
            key = None
        if not isinstance(key, PrivateKey):
            remedy = "Enrol again, with --replace" if self.made_own_key else "Copy it from the server again"
            raise UserError(f"{self.folder / NODE_KEY} is damaged. {remedy}.")
        return key

    def sealing_key(self) -> bytes:
        """Empty for a site that made its own key."""
        if self.made_own_key:
            return b""
        text = self.read(SEALING_KEY).strip()
        if not re.fullmatch(rb"[0-9a-f]{64}", text):
            raise UserError(f"{self.folder / SEALING_KEY} is damaged. Copy it from the server again.")
        return bytes.fromhex(text.decode())

    def read(self, name: str) -> bytes:
        try:
            return (self.folder / name).read_bytes()
        except OSError as error:
            raise UserError(
                f"Cannot read {self.folder / name}: {error.strerror}. The bundle must be whole, and belong "
                "to the user who runs `fairfl client`."
            ) from error


def site_file_of(path: Path) -> Path:
    file = (path if path.is_file() else path / SITE_FILE).absolute()
    if not file.is_file():
        raise UserError(
            f"{path} is not a site's bundle: there is no {SITE_FILE} in it. "
            "`fairfl provision` makes one for each site, under bundles/."
        )
    return file


def _offers(values: Tree, folder: Path) -> Iterator[tuple[str, SiteFile]]:
    shared = {key: value for key, value in values.items() if key != "datasets"}
    named = values.get("datasets", {})
    if not (
        isinstance(named, dict)
        and all(isinstance(each, dict) for each in named.values())
        and len(set(map(fold, named)) - {""}) == len(named)
    ):
        raise UserError(
            "datasets: should give each data set a name of its own, as in {icu: {name: csv, ...}}"
        )
    if "dataset" in shared:
        yield "", validate(SiteFile, shared, layers=[])
    limits = validate(SiteLimits, shared.get("privacy", {}), layers=[], under=["privacy"])
    for name, entry in named.items():
        if not isinstance(listed := entry.get("privacy", {}), dict) or listed.keys() - OF_ONE_DATA_SET:
            raise UserError(
                f"datasets.{name}.privacy takes only classes and values: the limits are the site's."
            )
        own = {
            "dataset": {key: value for key, value in entry.items() if key != "privacy"},
            "privacy": limits.model_dump(exclude=OF_ONE_DATA_SET) | listed,
        }
        try:
            yield name, validate(SiteFile, shared | anchor_paths(own, folder), layers=[])
        except UserError as error:
            lines = [line.partition("dataset") for line in str(error).splitlines()]
            raise UserError(
                "\n".join(
                    f"{start}{key}{rest}" if start else f"datasets.{name}{rest}" for start, key, rest in lines
                )
            ) from None
