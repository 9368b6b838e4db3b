"""The check of all that a run has stored, before it goes on."""

from collections.abc import Iterator
from pathlib import Path

from fairfl_flower.clients.state import SiteState
from fairfl_flower.errors import UserError
from fairfl_flower.privacy.ledger import LEDGER_FILE, Ledger
from fairfl_flower.runtime.run_folder import FoldFolder, RunFolder
from fairfl_flower.storage import load_state
from fairfl_flower.trees import Tree

MAX_NAMED = 10


def require_whole(folder: RunFolder) -> None:
    """Raises one UserError that names the damaged files, or else the missing ones."""
    needed = (file for stage in folder.stages for file in _needed(stage) if not file.exists())
    if problems := list(_damaged(folder)) or [
        f"{file} is missing. Restore it from a copy." for file in dict.fromkeys(map(Path.resolve, needed))
    ]:
        more = [f"So are {len(problems) - MAX_NAMED:,} more."] if len(problems) > MAX_NAMED else []
        raise UserError("\n".join([*problems[:MAX_NAMED], *more, "Without a copy, start a new run."]))


def _damaged(folder: RunFolder) -> Iterator[str]:
    for file in sorted(file for stage in folder.stages for file in stage.checkpoints.rglob("*.safetensors")):
        try:
            load_state(file, kind=None)
        except UserError as error:
            yield str(error)
    for file in sorted(folder.simulated_sites.glob(f"*/{LEDGER_FILE}")):
        try:
            Ledger(file).read()
        except UserError as error:
            yield f"In {file.parent}: {error}"


def _needed(folder: RunFolder) -> Iterator[Path]:
    if isinstance(folder, FoldFolder) and folder.completed:
        yield folder.results_file
        return
    if (checkpoint := folder.load_checkpoint()) is None:
        # Round 1 begins only after the first checkpoint.
        if folder.journal_file(1).exists():
            yield folder.checkpoint_file
        return
    yield from (folder.checkpoints / name for name in checkpoint.get("companions", []))
    yield from map(folder.journal_file, range(checkpoint["round"] + 1))
    if not folder.is_deployed:
        yield from _needed_by_sites(folder, checkpoint)


def _needed_by_sites(folder: RunFolder, checkpoint: Tree) -> Iterator[Path]:
    last_updates = {
        site: journal["round"]
        for journal in folder.journals()
        if journal["round"] <= checkpoint["round"]
        for site in journal["seconds"]
    }
    for number, site in enumerate(checkpoint["descriptions"]):
        home = folder.simulated_sites / str(number)
        if folder.experiment.privacy.epsilon is not None:
            yield home / LEDGER_FILE
        state = SiteState(home / folder.experiment_id).of_fold(folder.experiment.dataset.fold)
        # It may have trained again since, for an update that was late or rejected.
        if (state.last_trained_before(checkpoint["round"] + 1) or 0) < last_updates.get(site, 0):
            yield state.memory_file(last_updates[site])
