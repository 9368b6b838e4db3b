"""A run's folder, and the state in `checkpoints/` from which it resumes."""

import json
import shlex
import shutil
import traceback
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import count
from os.path import relpath
from pathlib import Path
from typing import Self

import yaml
from filelock import FileLock, Timeout

from fairfl_flower.clients.state import SiteState
from fairfl_flower.config import Experiment
from fairfl_flower.datasets.schema import Description
from fairfl_flower.errors import Mistake, RunFailed, UserError
from fairfl_flower.runtime.experiments import changed_keys, load_stored, load_without_method
from fairfl_flower.storage import (
    PARTIAL_FILES,
    Damaged,
    WriteFailed,
    load_state,
    save_state,
    write_atomically,
    writing,
)
from fairfl_flower.trees import Tree, Weights

IDENTITY = Path("checkpoints", "experiment.safetensors")
EVALUATION = Path("checkpoints", "evaluation.safetensors")
FOLDS = "folds"


class InUse(UserError):
    """Another process holds the folder's lock."""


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
        with folder.beginning():
            folder.save_config()
            save_state(
                folder.path / IDENTITY, "experiment", {"id": folder.experiment_id, "experiment": settings}
            )
        return folder

    def save_config(self) -> None:
        settings = yaml.safe_dump(
            self.experiment.model_dump(mode="json"), sort_keys=False, allow_unicode=True
        )
        write_atomically(self.path / "config.yaml", settings)

    @contextmanager
    def beginning(self) -> Iterator[None]:
        """Around the writes without which there is nothing to resume."""
        try:
            yield
        except WriteFailed as error:
            self.discard()
            raise UserError(f"{error} Once that is mended, repeat the command.") from error

    def discard(self) -> None:
        """Frees the path of a run that never began."""
        shutil.rmtree(self.checkpoints)
        shutil.rmtree(self.path / FOLDS, ignore_errors=True)
        for file in (self.path / "config.yaml", self.error_file):
            file.unlink(missing_ok=True)
        if self.path != Path.cwd():
            with suppress(OSError):
                self.path.rmdir()

    @classmethod
    def open(cls, path: Path) -> Self:
        """Only `runtime` settings may have changed since the run began."""
        if (path / "comparison.json").exists():
            raise UserError(f"{path} is a comparison. To continue it, repeat its `fairfl compare` command.")
        _require_begun(path)
        if not (identity_file := path / IDENTITY).is_file():
            raise UserError(f"{path} is not a run folder that can be resumed: there is no {identity_file}.")
        identity = load_state(identity_file, "experiment")
        load = load_without_method if (path / EVALUATION).exists() else load_stored
        experiment = load([path / "config.yaml"])
        if changed := changed_keys(load(settings=identity["experiment"]), experiment):
            raise UserError(
                f"{path / 'config.yaml'} has changed since the run began: {', '.join(changed)}. "
                "Change it back, or start a new run."
            )
        return cls(path.resolve(), experiment, identity["id"])

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @cached_property
    def folds(self) -> list["FoldFolder"]:
        """Of a cross-validation. They run before this folder's own rounds, which are on all the data."""
        dataset = self.experiment.dataset
        return [
            FoldFolder(self.path / FOLDS / str(fold), self.experiment.in_fold(fold), self.experiment_id, self)
            for fold in range(1, (dataset.folds or 0) * dataset.cross_validates + 1)
        ]

    @property
    def stages(self) -> list["RunFolder"]:
        return [*self.folds, self]

    @property
    def evaluation_file(self) -> Path:
        """Holds the finished model, if the folder is of `fairfl evaluate`."""
        return self.path / EVALUATION

    @property
    def is_evaluation(self) -> bool:
        return self.evaluation_file.exists()

    @property
    def simulated_sites(self) -> Path:
        """Where simulated sites keep what a real site keeps on its own disk."""
        return self.checkpoints / "sites"

    @property
    def simulated_states(self) -> list[SiteState]:
        homes = self.simulated_sites.glob(f"*/{self.experiment_id}")
        return [SiteState(home).of_fold(self.experiment.dataset.fold) for home in homes]

    @property
    def digests_file(self) -> Path:
        """Of the simulated sites' data. Being theirs, it goes when the run completes."""
        return self.simulated_sites / "data.safetensors"

    @property
    def how_to_resume(self) -> str:
        return f"Once that is mended: {resume_command(self.path)}"

    @property
    def error_file(self) -> Path:
        """Why the run failed, a blank line, and the server's traceback."""
        return self.path / "error.txt"

    @property
    def failure(self) -> RunFailed | None:
        """As the ServerApp recorded it, for a command in another process."""
        if not self.error_file.exists():
            return None
        reason = self.error_file.read_text(encoding="utf-8").partition("\n\nTraceback")[0]
        return Mistake(reason) if self._mistake_mark.exists() else RunFailed(reason)

    def save_failure(self, failure: RunFailed) -> None:
        if isinstance(failure, Mistake):
            write_atomically(self._mistake_mark, "")
        write_atomically(self.error_file, f"{failure}\n\n{traceback.format_exc()}")

    @property
    def _mistake_mark(self) -> Path:
        return self.checkpoints / "mistake"

    @property
    def leftovers(self) -> list[Path]:
        """Half-written files, an earlier attempt's failure, and what served only to resume."""
        paths = [*self.path.rglob(PARTIAL_FILES), self.error_file, self._mistake_mark]
        return [path for path in paths + [self.simulated_sites] * self.completed if path.exists()]

    def clear_leftovers(self) -> None:
        """Only for whoever holds the lock."""
        for path in self.leftovers:
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)

    def clear_results(self) -> None:
        """An earlier failure's, which must not pass for this attempt's."""
        for name in ("summary.json", "report.html"):
            (self.path / name).unlink(missing_ok=True)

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
        try:
            return json.loads(file.read_bytes()) if file.exists() else None
        except ValueError as error:
            raise Damaged(f"{file} is damaged ({error}). Restore it from a copy.") from error

    @property
    def completed(self) -> bool:
        return (self.summary or {}).get("status") == "completed"

    @property
    def left_out(self) -> dict[str, str]:
        """The sites that were asked to take part but gave no description, and why."""
        file = self.stages[0]._left_out_file
        return load_state(file, "list of sites") if file.exists() else {}

    @property
    def _left_out_file(self) -> Path:
        return self.checkpoints / "left-out.safetensors"

    def save_left_out(self, reasons: dict[str, str]) -> None:
        if reasons or self.left_out:
            save_state(self._left_out_file, "list of sites", reasons)

    @contextmanager
    def locked(self) -> Iterator[None]:
        with writing(self.checkpoints / "lock"):
            try:
                lock = FileLock(self.checkpoints / "lock").acquire(blocking=False)
            except Timeout:
                raise InUse(f"{self.path} is in use by a run that is still going.") from None
        with lock:
            yield

    @property
    def in_use(self) -> bool:
        with suppress(InUse), self.locked():
            return False
        return True

    @property
    def checkpoint_file(self) -> Path:
        return self.checkpoints / "server.safetensors"

    def load_checkpoint(self) -> Tree | None:
        """With the constants in it, where version 1 held them."""
        if not self.checkpoint_file.exists():
            return None
        checkpoint = load_state(self.checkpoint_file, "checkpoint")
        if "descriptions" in checkpoint:
            return checkpoint
        if not self._constants_file.exists():
            raise Damaged(f"{self._constants_file} is missing. Restore it from a copy.")
        constants = load_state(self._constants_file, "constants")
        frozen = constants["model"]
        return constants | checkpoint | {"model": frozen | checkpoint["model"], "frozen": list(frozen)}

    @property
    def descriptions(self) -> dict[str, Description]:
        """Of the sites' data, if the checkpoint is still there."""
        stored = (self.load_checkpoint() or {}).get("descriptions", {})
        return {site: Description.model_validate(each) for site, each in stored.items()}

    @property
    def _constants_file(self) -> Path:
        return self.checkpoints / "constants.safetensors"

    def save_constants(self, descriptions: Tree, frozen: Weights) -> None:
        """What no round changes, before the first checkpoint that leaves it out."""
        save_state(self._constants_file, "constants", {"descriptions": descriptions, "model": frozen})

    def save_checkpoint(self, checkpoint: Tree) -> None:
        """It lists the files that only some runs have, so that the loss of one can be seen."""
        optional = (self.deployment_file, self._left_out_file, self.digests_file)
        companions = [Path(relpath(file, self.checkpoints)).as_posix() for file in optional if file.exists()]
        save_state(self.checkpoint_file, "checkpoint", checkpoint | {"companions": companions})

    def save_journal(self, journal: Tree) -> None:
        """One file for each round, so that neither memory nor the checkpoint grows with the rounds."""
        save_state(self.journal_file(journal["round"]), "journal", journal)

    def journals(self, first: int = 0) -> Iterator[Tree]:
        for round in count(first):
            if not self.journal_file(round).exists():
                return
            yield load_state(self.journal_file(round), "journal")

    def journal_file(self, round: int) -> Path:
        return self.checkpoints / "rounds" / f"{round}.safetensors"

    def finished_rounds(self, first: int) -> Iterator[tuple[int, Tree]]:
        """The journals from the `first` on, numbered through all the stages as progress is."""
        rounds = self.experiment.training.rounds
        for number in range(first, self.experiment.planned_rounds + 1):
            stage = max(number - 1, 0) // rounds
            if not (file := self.stages[stage].journal_file(number - stage * rounds)).exists():
                return
            yield number, load_state(file, "journal")


@dataclass(frozen=True)
class FoldFolder(RunFolder):
    """One fold's run, inside the folder of its cross-validation."""

    whole: RunFolder

    @property
    def simulated_sites(self) -> Path:
        return self.whole.simulated_sites

    @property
    def deployment_file(self) -> Path:
        return self.whole.deployment_file

    @property
    def results_file(self) -> Path:
        """Each site's test counts, to be pooled."""
        return self.checkpoints / "results.safetensors"


def resume_command(path: Path) -> str:
    return shlex.join(["fairfl", "resume", str(path)])


def _require_begun(path: Path) -> None:
    """A process that is killed while it makes the folder leaves neither a run nor a free path."""
    if (path / "checkpoints").is_dir():
        entries = (*path.iterdir(), *(path / "checkpoints").iterdir())
        if all(each.name in ("checkpoints", "config.yaml") or each.match(PARTIAL_FILES) for each in entries):
            raise UserError(f"{path} holds a run that was stopped before it began. Delete it, and run again.")


def require_unused(path: Path) -> None:
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        _require_begun(path)
        unfinished = (path / IDENTITY).exists() and not (path / "report.html").exists()
        resume = f", or continue it with `{resume_command(path)}`" if unfinished else ""
        raise UserError(
            f"{path} already exists, and a run never overwrites anything. Choose another --out{resume}."
        )


def _unused_name(experiment: Experiment) -> Path:
    names = (name.rpartition(":")[2] for name in (experiment.dataset.name, experiment.strategy.name))
    stem = f"{'-'.join(names)}-{datetime.now():%Y%m%d-%H%M%S}"
    candidates = (Path("runs", f"{stem}-{n}" if n > 1 else stem) for n in count(1))
    return next(path for path in candidates if not path.exists())
