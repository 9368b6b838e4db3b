"""A comparison's folder: what it already holds, and what is left to run."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import yaml
from filelock import FileLock, Timeout

from fairfl_flower.comparison.plan import Plan
from fairfl_flower.config import Experiment
from fairfl_flower.errors import UserError
from fairfl_flower.report.formats import listed
from fairfl_flower.report.manifest import Manifest, is_comparison
from fairfl_flower.report.summary import read_summary
from fairfl_flower.runtime.experiments import changed_keys, load_stored
from fairfl_flower.runtime.preflight import preflight
from fairfl_flower.runtime.run_folder import RunFolder
from fairfl_flower.runtime.scaling import scaled_like_earlier_runs
from fairfl_flower.storage import write_atomically

LOCK = ".lock"


def runs_left(folder: Path, plan: Plan) -> dict[str, Experiment]:
    """The runs that have not completed. Raises one UserError for all that would stop any of them."""
    _require_same_comparison(folder, plan.manifest)
    left: dict[str, Experiment] = {}
    checked: set[str] = set()
    for run, experiment in scaled_like_earlier_runs(folder, plan.experiments).items():
        # Its other seeds would take as long to show the same.
        if (entry := run.rpartition("/")[0]) in plan.problems:
            continue
        with plan.problems.noting(entry):
            if not _completed(folder / run, experiment):
                # What is wrong with a method shows with any seed, and with a seed's splits under any method.
                data = experiment.model_dump_json(include={"seed", "dataset", "clients"})
                if not {entry, data} <= checked:
                    preflight(experiment)
                    checked |= {entry, data}
                left[run] = experiment
    plan.problems.raise_any()
    return left


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / LOCK).acquire(blocking=False)
    except Timeout:
        raise UserError(f"{folder} is in use by a comparison that is still going.") from None
    except OSError as error:
        raise UserError(f"Cannot write in {folder}: {error.strerror}.") from error
    with lock:
        yield


def prepare_run(path: Path, experiment: Experiment) -> None:
    """Makes the run folder, or gives a begun one today's `runtime` settings."""
    if not _begun(path):
        RunFolder.create(path, experiment)
    elif RunFolder.open(path).experiment != experiment:
        settings = yaml.safe_dump(experiment.model_dump(mode="json"), sort_keys=False, allow_unicode=True)
        write_atomically(path / "config.yaml", settings)


def _require_same_comparison(folder: Path, manifest: Manifest) -> None:
    if is_comparison(folder):
        before = Manifest.read(folder)
        old, new = before.shared_settings, manifest.shared_settings
        changed = [key for key in new if key in old and old[key] != new[key]]
        if changed and any(_begun(folder / run) for run in before.runs):
            raise _other_settings(changed)
    elif folder.exists() and not (folder.is_dir() and all(path.name == LOCK for path in folder.iterdir())):
        raise UserError(f"{folder} already exists, and is not a comparison. Choose another --out.")


def _completed(path: Path, experiment: Experiment) -> bool:
    if not _begun(path):
        return False
    completed = (path / "summary.json").exists() and read_summary(path).status == "completed"
    # A completed run needs no checkpoints, so they may have been deleted for space.
    before = load_stored([path / "config.yaml"]) if completed else RunFolder.open(path).experiment
    if changed := changed_keys(before, experiment):
        raise _other_settings(changed)
    return completed


def _begun(path: Path) -> bool:
    return path.is_dir() and any(path.iterdir())


def _other_settings(keys: list[str]) -> UserError:
    return UserError(
        f"--out holds runs with another {listed(keys)}. Use their settings, or choose another --out."
    )
