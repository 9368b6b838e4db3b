"""Which exchanges a run folder calls for, on any Grid."""

from fairfl_flower.runtime.cross_validation import cross_validate
from fairfl_flower.runtime.evaluation import evaluate_at_sites
from fairfl_flower.runtime.rounds import RoundLoop
from fairfl_flower.runtime.run_folder import RunFolder
from fairfl_flower.security.sealed_grid import SealedGrid


def carry_out(grid: SealedGrid, folder: RunFolder) -> None:
    if folder.is_evaluation:
        evaluate_at_sites(grid, folder)
    elif folder.folds:
        cross_validate(grid, folder)
    else:
        RoundLoop(grid, folder).run()
