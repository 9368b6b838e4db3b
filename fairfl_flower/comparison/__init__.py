"""Many runs, over methods, seeds and other settings, and what they show together."""

import logging
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fairfl_flower.notebook.results import Comparison
from fairfl_flower.plugins import holding, known_only_here

if TYPE_CHECKING:
    from fairfl_flower.comparison.plan import Plan


def compare(
    *files: str | Path,
    data: Any = None,
    model: str | Callable[..., Any] | None = None,
    strategies: Sequence[str | Path | type] = ("fedavg", "mwr"),
    seeds: int = 5,
    settings: Mapping[str, Any] | None = None,
    vary: Mapping[str, Sequence[Any]] | None = None,
    out: str | Path | None = None,
    on_round: Callable[[int, int], None] | None = None,
) -> Comparison:
    """Runs each strategy with each seed, and with each combination of the values in `vary`.

    A strategy is a name, a class, `my.module:Class` or a YAML file. Seeds count up from the experiment's.
    Runs that `out` holds are kept or resumed. `on_round` gets the rounds finished and planned, over all runs.
    Returns the `rows` of comparison.csv, the `folder`, and under `failed` each failed run's error.
    `data` and `model` are as for `run`. Raises UserError before anything is written.
    """
    # Only now, so that `fairfl --help` does not wait for PyTorch.
    from fairfl_flower.comparison.plan import make_plan
    from fairfl_flower.datasets.simulated import reading_once
    from fairfl_flower.notebook.given import Given

    given = Given.of(data, model, files=files)
    entries = [strategies] if isinstance(strategies, str | Path | type) else strategies
    names = [given.strategy_name(each) if isinstance(each, type) else each for each in entries]
    with holding(given.objects), reading_once():
        folder = Path(out or _unused_name()).resolve()
        plan = make_plan(files, given.settings(settings), names, seeds, vary or {}, folder)
        return Comparison(_carry_out(plan, folder, on_round), given.code)


def _carry_out(plan: "Plan", folder: Path, on_round: Callable[[int, int], None] | None) -> dict[str, Any]:
    from fairfl_flower.comparison.folder import locked, runs_left
    from fairfl_flower.comparison.processes import run_all
    from fairfl_flower.report import write_report
    from fairfl_flower.report.comparison import read_comparison

    manifest, left = plan.manifest, runs_left(folder, plan)
    kept = [each for run, each in plan.experiments.items() if run not in left]
    if any(known_only_here(each.model_dump_json()) for each in kept):
        logging.getLogger(__name__).warning(
            "Warning: the finished runs in %s are kept. If your data or code has changed, use another out.",
            folder,
        )
    rounds = {run: 0 if run in left else each.planned_rounds for run, each in plan.experiments.items()}
    planned = sum(each.planned_rounds for each in plan.experiments.values())

    def advance(run: str, finished: int) -> None:
        rounds[run] = finished
        if on_round:
            on_round(sum(rounds.values()), planned)

    def fail(run: str, error: str) -> None:
        manifest.errors[run] = error
        manifest.write(folder)
        advance(run, plan.experiments[run].planned_rounds)

    with locked(folder):
        manifest.write(folder)
        try:
            run_all(folder, left, plan.workers, on_round=advance, on_failure=fail)
        except KeyboardInterrupt as interrupt:
            interrupt.add_note("To continue, give the same command again.")
            raise
        write_report(folder)
    comparison = read_comparison(folder)
    return {"folder": folder, "rows": list(comparison.records()), "failed": comparison.not_completed}


def _unused_name() -> Path:
    stem = f"comparison-{datetime.now():%Y%m%d-%H%M%S}"
    candidates = (Path("runs", f"{stem}-{n}" if n > 1 else stem) for n in count(1))
    return next(path for path in candidates if not path.exists())
