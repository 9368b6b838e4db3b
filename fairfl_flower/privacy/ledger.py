"""A site's record of all that it has released under differential privacy. It only grows."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel, ConfigDict, ValidationError

from fairfl_flower.config.privacy import Unit
from fairfl_flower.errors import UserError
from fairfl_flower.privacy.accounting import Charge
from fairfl_flower.privacy.failures import Refusal
from fairfl_flower.storage import require_version, write_atomically

LEDGER_FILE, LEDGER_VERSION = "privacy-ledger.json", 2


class Run(BaseModel):
    model_config = ConfigDict(extra="forbid")

    started: datetime
    # Version 1 knew only records.
    unit: Unit = "record"
    charges: list[Charge]


class _Version(BaseModel):
    format_version: int


class Entries(_Version):
    # By an id that the site drew, so that a server cannot pass two runs off as one.
    runs: dict[str, Run]

    @property
    def unit(self) -> Unit:
        """What the total of all runs protects. Of a mixture it is a record that is its patient's only one."""
        return "patient" if {run.unit for run in self.runs.values()} == {"patient"} else "record"

    def add(self, run: str, unit: Unit, charges: Sequence[Charge]) -> None:
        entered = self.runs.setdefault(run, Run(started=datetime.now(UTC), unit=unit, charges=[]))
        counts: dict[Charge, int] = {}
        for charge in (*entered.charges, *charges):
            one = charge.model_copy(update={"count": 1})
            counts[one] = counts.get(one, 0) + charge.count
        entered.charges = [one.model_copy(update={"count": count}) for one, count in counts.items()]


@dataclass(frozen=True)
class Ledger:
    path: Path

    def read(self) -> Entries:
        if not self.path.exists():
            return Entries(format_version=LEDGER_VERSION, runs={})
        content = self.path.read_bytes()
        try:
            version = _Version.model_validate_json(content).format_version
            # By name alone, since the server reads a refusal.
            require_version(Path(self.path.name), version, LEDGER_VERSION)
            return Entries.model_validate_json(content)
        except UserError as error:
            raise Refusal(str(error)) from error
        except ValidationError as error:
            raise Refusal(
                f"{self.path.name} is damaged, so what the site has spent is unknown. Restore it from a copy."
            ) from error

    @contextmanager
    def amending(self) -> Iterator[Entries]:
        """Locked, because two runs may share a site. An exception leaves the file as it was."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self.path.with_suffix(".lock")):
            yield (entries := self.read())
            entries.format_version = LEDGER_VERSION
            write_atomically(self.path, entries.model_dump_json(indent=1), private=True)
