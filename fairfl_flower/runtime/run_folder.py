"""A run's folder, and the state in `checkpoints/` from which it resumes."""

import json
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Self

import yaml
from filelock import FileLock, Timeout

from fairfl_flower.config import Experiment
from fairfl_flower.errors import UserError
from fairfl_flower.runtime.experiments import load_experiment
from fairfl_flower.storage import load_state, save_state, write_atomically
from fairfl_flower.trees import Tree


@dataclass(frozen=True)
class RunFolder:
    path: Path
    experiment: Experiment
    experiment_id: str

    @classmethod
    def create(cls, path: Path | None, experiment: Experiment) -> Self:
        folder = cls((path or _unused_name(experiment)).resolve(), experiment, uuid.uuid4().hex)
        require_unused(folder.path)
        try:
            # Of two runs that start at once in one folder, only one gets past this.
            folder.checkpoints.mkdir(parents=True)
        except OSError as error:
            raise UserError(f"Cannot make the run folder {folder.path}: {error.strerror}.") from error
        settings = experiment.model_dump(mode="json")
        write_atomically(
            folder.path / "config.yaml", yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)
        )
        identity = {"id": folder.experiment_id, "experiment": settings}
        save_state(folder.checkpoints / "experiment.safetensors", "experiment", identity)
        return folder

    @classmethod
    def open(cls, path: Path) -> Self:
        """Only `runtime` settings may have changed since the run began."""
        if (path / "comparison.json").exists():
            raise UserError(f"{path} is a comparison. To continue it, repeat its `fairfl compare` command.")
        if not (identity_file := path / "checkpoints" / "experiment.safetensors").is_file():
            raise UserError(f"{path} is not a run folder that can be resumed: there is no {identity_file}.")
        identity, experiment = (
            load_state(identity_file, "experiment"),
            load_experiment([path / "config.yaml"]),
        )
        if changed := changed_keys(load_experiment(settings=identity["experiment"]), experiment):
            raise UserError(
                f"{path / 'config.yaml'} has changed since the run began: {', '.join(changed)}. "
                "Change it back, or start a new run."
            )
        return cls(path.resolve(), experiment, identity["id"])

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def simulated_sites(self) -> Path:
        """Where simulated sites keep what a real site keeps on its own disk."""
        return self.checkpoints / "sites"

    @property
    def error_file(self) -> Path:
        """Why the run failed, a blank line, and the server's traceback."""
        return self.path / "error.txt"

    @property
    def failure(self) -> str:
        return self.error_file.read_text(encoding="utf-8").partition("\n\nTraceback")[0]

    @property
    def deployment_file(self) -> Path:
        """Names the federation and its sites, unless the run is simulated."""
        return self.checkpoints / "deployment.safetensors"

    @property
    def is_deployed(self) -> bool:
        return self.deployment_file.exists()

    @property
    def summary(self) -> Tree | None:
        file = self.path / "summary.json"
        return json.loads(file.read_bytes()) if file.exists() else None

    @property
    def completed(self) -> bool:
        return (self.summary or {}).get("status") == "completed"

    @property
    def left_out(self) -> dict[str, str]:
        """The sites that were asked to take part but gave no description, and why."""
        file = self.checkpoints / "left-out.safetensors"
        return load_state(file, "list of sites") if file.exists() else {}

    def save_left_out(self, reasons: dict[str, str]) -> None:
        if reasons or self.left_out:
            save_state(self.checkpoints / "left-out.safetensors", "list of sites", reasons)

    @contextmanager
    def locked(self) -> Iterator[None]:
        try:
            lock = FileLock(self.checkpoints / "lock").acquire(blocking=False)
        except Timeout:
            raise UserError(f"{self.path} is in use by a run that is still going.") from None
        with lock:
            yield

    @property
    def in_use(self) -> bool:
        with suppress(UserError), self.locked():
            return False
        return True

    def load_checkpoint(self) -> Tree | None:
        file = self.checkpoints / "server.safetensors"
        return load_state(file, "checkpoint") if file.exists() else None

    def save_checkpoint(self, checkpoint: Tree) -> None:
        save_state(self.checkpoints / "server.safetensors", "checkpoint", checkpoint)

    def save_journal(self, journal: Tree) -> None:
        """One file for each round, so that neither memory nor the checkpoint grows with the rounds."""
        save_state(self._journal_file(journal["round"]), "journal", journal)

    def journals(self, first: int = 0) -> Iterator[Tree]:
        for round in count(first):
            if not self._journal_file(round).exists():
                return
            yield load_state(self._journal_file(round), "journal")

    def _journal_file(self, round: int) -> Path:
        return self.checkpoints / "rounds" / f"{round}.safetensors"


def require_unused(path: Path) -> None:
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        unfinished = (path / "checkpoints").is_dir() and not (path / "report.html").exists()
        resume = f", or continue it with `fairfl resume {path}`" if unfinished else ""
        raise UserError(
            f"{path} already exists, and a run never overwrites anything. Choose another --out{resume}."
        )


def changed_keys(before: Experiment, after: Experiment) -> list[str]:
    """The settings, `runtime` aside, in which two experiments differ."""

    def differences(old: object, new: object, path: str) -> Iterator[str]:
        if isinstance(old, dict) and isinstance(new, dict):
            for key in old | new:
                yield from differences(old.get(key), new.get(key), f"{path}.{key}")
        elif old != new:
            yield path[1:]

    return list(
        differences(before.model_dump(exclude={"runtime"}), after.model_dump(exclude={"runtime"}), "")
    )


def _unused_name(experiment: Experiment) -> Path:
    names = (name.rpartition(":")[2] for name in (experiment.dataset.name, experiment.strategy.name))
    stem = f"{'-'.join(names)}-{datetime.now():%Y%m%d-%H%M%S}"
    candidates = (Path("runs", f"{stem}-{n}" if n > 1 else stem) for n in count(1))
    return next(path for path in candidates if not path.exists())
