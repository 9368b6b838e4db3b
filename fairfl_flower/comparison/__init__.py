"""Many runs, over methods, seeds and other settings, and what they show together."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any


def compare(
    *files: str | Path,
    strategies: Sequence[str | Path | type] = ("fedavg", "mwr"),
    seeds: int = 5,
    settings: Mapping[str, Any] | None = None,
    vary: Mapping[str, Sequence[Any]] | None = None,
    out: str | Path,
    on_round: Callable[[int, int], None] | None = None,
) -> dict[str, Any]:
    """Runs each strategy with each seed, and with each combination of the values in `vary`.

    A strategy is a name, a class, `my.module:Class` or a YAML file. Seeds count up from the experiment's.
    Runs that `out` holds are kept or resumed. `on_round` gets the rounds finished and planned, over all runs.
    Returns the `rows` of comparison.csv, the `folder`, and under `failed` each failed run's error.
    Raises UserError before anything is written.
    """
    # Only now, so that `fairfl --help` does not wait for PyTorch.
    from fairfl_flower.comparison.folder import locked, runs_left
    from fairfl_flower.comparison.plan import make_plan
    from fairfl_flower.comparison.processes import run_all
    from fairfl_flower.report import write_report
    from fairfl_flower.report.comparison import read_comparison

    plan = make_plan(files, settings or {}, strategies, seeds, vary or {})
    folder, manifest = Path(out).resolve(), plan.manifest
    left = runs_left(folder, plan)
    rounds = {run: 0 if run in left else each.training.rounds for run, each in plan.experiments.items()}
    planned = sum(each.training.rounds for each in plan.experiments.values())

    def advance(run: str, finished: int) -> None:
        rounds[run] = finished
        if on_round:
            on_round(sum(rounds.values()), planned)

    def fail(run: str, error: str) -> None:
        manifest.errors[run] = error
        manifest.write(folder)
        advance(run, plan.experiments[run].training.rounds)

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
