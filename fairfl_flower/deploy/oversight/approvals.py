"""The experiments that a site has been asked to join, and what its operator decided on each."""

import hashlib
import json
import logging
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from fairfl_flower.config import Experiment
from fairfl_flower.errors import UserError
from fairfl_flower.security.disclosure import Declined
from fairfl_flower.storage import write_atomically
from fairfl_flower.trees import Tree

# The record with which a site answers a run's opening until its operator has decided.
WAITING = "awaiting-approval"
# Of a run's id, and of its experiment's digest, in what people read and type.
SHOWN_DIGITS = 8
Decision = Literal["approved", "declined"]

logger = logging.getLogger(__name__)


class Application(BaseModel):
    """One run's request to train here. The same run with other settings is another application."""

    run: str
    # Those that differ from the defaults.
    settings: Tree
    asked: datetime
    decision: Decision | None = None

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.settings, sort_keys=True).encode()).hexdigest()

    @property
    def id(self) -> str:
        return f"{self.run[:SHOWN_DIGITS]}-{self.digest}-{self.run}"

    @property
    def short_id(self) -> str:
        return self.id[: 2 * SHOWN_DIGITS + 1]

    @property
    def experiment(self) -> Experiment:
        return Experiment.model_validate(self.settings)


@dataclass(frozen=True)
class Approvals:
    state: Path

    def admits(self, run: str, experiment: Experiment, round: int, *, opening: bool) -> bool:
        """False while the operator has yet to decide on a run that opens. Raises Declined for a no."""
        # `runtime` may be edited before a resume, and the folds of a cross-validation are one request.
        unbound = {"runtime": True, "dataset": {"fold"}}
        settings = experiment.model_dump(mode="json", exclude=unbound, exclude_defaults=True)  # type: ignore[arg-type]
        application = Application(run=run, settings=settings, asked=datetime.now(UTC))
        if (file := self._file(application)).exists():
            application = _read(file)
        else:
            self._save(application)
        if application.decision == "declined":
            raise Declined("its operator declined the experiment")
        if application.decision is None and not opening:
            raise Declined("its operator has not approved the experiment")
        # The closing exchange comes after the last round.
        if not 0 <= round <= experiment.training.rounds + 1:
            raise Declined(f"its operator approved {experiment.training.rounds:,} rounds, and no more")
        if application.decision is None:
            logger.warning(
                "Run %s waits for your approval, and is told only that. See it with `fairfl approve BUNDLE`.",
                application.short_id,
            )
        return application.decision == "approved"

    def applications(self) -> list[Application]:
        return sorted(map(_read, self._folder.glob("*.json")), key=lambda each: each.asked)

    def find(self, typed: str) -> Application:
        """By the start of its id, or by its run's whole id."""
        start = typed.strip().lower()
        found = [each for each in self.applications() if each.id.startswith(start) or each.run == start]
        if not (found and start):
            raise UserError(f"No run '{typed}' has asked to train here. Leave the id out to see what waits.")
        if len(found) > 1:
            ids = [each.short_id for each in found]
            ids = ids if len(set(ids)) == len(ids) else [each.id for each in found]
            raise UserError(f"'{typed}' fits several requests: {', '.join(ids)}. Give one in full.")
        return found[0]

    def decide(self, application: Application, decision: Decision) -> None:
        self._save(application.model_copy(update={"decision": decision}))

    def _save(self, application: Application) -> None:
        write_atomically(self._file(application), application.model_dump_json(indent=1), private=True)

    def _file(self, application: Application) -> Path:
        return self._folder / f"{application.id}.json"

    @property
    def _folder(self) -> Path:
        return self.state / "approvals-v1"


def _read(file: Path) -> Application:
    try:
        return Application.model_validate_json(file.read_bytes())
    except ValidationError:
        raise UserError(f"{file} is damaged. Delete it, and its run will ask again.") from None
