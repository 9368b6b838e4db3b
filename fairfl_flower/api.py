"""The Python API. The command line is a thin layer over it."""

import logging
from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from fairfl_flower.config import Experiment
from fairfl_flower.config.layers import Layer, read_file
from fairfl_flower.errors import Halted, UserError, explain, suggestion
from fairfl_flower.notebook.given import Given
from fairfl_flower.notebook.results import Run
from fairfl_flower.plugins import holding, known_only_here
from fairfl_flower.report import write_report as write_report
from fairfl_flower.runtime.experiments import load_experiment
from fairfl_flower.runtime.progress import listening
from fairfl_flower.runtime.run_folder import RunFolder, require_unused, resume_command

Engine = Literal["local", "ray"]
ENGINES = ("local", "ray")


def run(
    *files: str | Path,
    data: Any = None,
    model: str | Callable[..., Any] | None = None,
    strategy: str | type | None = None,
    settings: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    engine: Engine = "local",
    on_round: Callable[[int, int], None] | None = None,
) -> Run:
    """Runs an experiment and returns its summary.json, with the run folder under `folder`.

    `files` merge left to right, then `settings`, whose keys may be dotted. `data` is a DataFrame, a torch
    Dataset, arrays, a dict of those by site, or a loader. `model` builds a network from an example's shape
    and the number of classes. `on_round` gets the rounds finished and planned.
    Raises UserError before anything is written, or RunFailed.
    """
    _require_engine(engine)
    if out is not None:
        require_unused(Path(out))
    given = Given.of(data, model, strategy, files)
    with holding(given.objects):
        experiment = load_experiment(files, given.settings(settings))
        _require_reach(engine, experiment)

        from fairfl_flower.runtime.preflight import preflight

        for warning in preflight(experiment).warnings:
            logging.getLogger(__name__).warning("Warning: %s", warning)
        folder = RunFolder.create(None if out is None else Path(out), experiment)
        return Run(_execute(folder, engine, on_round), given.code)


def submit(
    *files: str | Path,
    settings: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    federation: str | Path = "federation",
    sites: Sequence[str] = (),
    on_round: Callable[[int, int], None] | None = None,
) -> Run:
    """As `run`, but on a federation whose server runs on this machine: on `sites`, or on all of them."""
    if out is not None:
        require_unused(Path(out))
    experiment = load_experiment(files, settings)

    from fairfl_flower.deploy.submit import create_run

    folder = create_run(experiment, Path(federation), sites, None if out is None else Path(out))
    return Run(_execute(folder, "local", on_round))


def evaluate(
    folder: str | Path,
    *files: str | Path,
    data: Any = None,
    model: str | Callable[..., Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    site: str | None = None,
    federation: str | Path | None = None,
    sites: Sequence[str] = (),
) -> Run:
    """Tests the model of the run in `folder`, with no training, and returns what `run` does.

    `data`, or `files` and `settings`, give other data; `sites` of a `federation` test it on their own.
    With none of those it repeats the run's test. `site` picks the model of one of the run's sites, and its
    way of reading a table. `model` is the run's builder, if that was in memory.
    """
    if out is not None:
        require_unused(Path(out))
    given, builder = Given.of(data, files=files), Given.of(model=model)
    layers = [*(read_file(Path(file)) for file in files), Layer("--set", given.settings(settings))]

    from fairfl_flower.evaluation.plan import Asked, begin_evaluation

    asked = Asked(layers, bool(given.data), site, None if federation is None else Path(federation), sites)
    with holding(given.objects | builder.objects):
        begun = begin_evaluation(Path(folder), asked, None if out is None else Path(out))
        return Run(_execute(begun, "local", None), builder.code)


def resume(
    folder: str | Path,
    *,
    data: Any = None,
    model: str | Callable[..., Any] | None = None,
    strategy: str | type | None = None,
    engine: Engine = "local",
    on_round: Callable[[int, int], None] | None = None,
) -> Run:
    """Continues a run from its last finished round, and returns what `run` does.

    A submitted run continues on its federation. What `run` took from memory must be given again.
    """
    _require_engine(engine)
    given = Given.of(data, model, strategy)
    with holding(given.objects):
        run_folder = RunFolder.open(Path(folder))
        given.require_part_of(run_folder.experiment)
        return Run(_continue(run_folder, engine, on_round), given.code)


def _continue(
    run_folder: RunFolder, engine: Engine, on_round: Callable[[int, int], None] | None
) -> dict[str, Any]:
    from fairfl_flower.datasets.simulated import simulated_sites
    from fairfl_flower.runtime.preflight import preflight
    from fairfl_flower.runtime.stored_files import require_whole

    if run_folder.completed:
        if run_folder.leftovers:
            with run_folder.locked():
                run_folder.clear_leftovers()
        if not (run_folder.path / "report.html").exists():
            write_report(run_folder.path)
        return _result(run_folder)
    _require_reach(engine, run_folder.experiment)
    with run_folder.locked():
        require_whole(run_folder)
        if run_folder.is_deployed:
            _require_server(run_folder, engine)
        elif run_folder.is_evaluation:
            simulated_sites(run_folder.experiment, fresh=True)
        else:
            preflight(run_folder.experiment, run_folder.load_checkpoint())
        run_folder.clear_leftovers()
    return _execute(run_folder, engine, on_round)


def check(
    *files: str | Path,
    data: Any = None,
    model: str | Callable[..., Any] | None = None,
    strategy: str | type | None = None,
    settings: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Loads the data and tries the model, without training.

    Returns `counts` by split, site and group, `warnings`, and for findings or masks the `task`.
    Raises UserError for what would stop a run.
    """
    given = Given.of(data, model, strategy, files)
    with holding(given.objects):
        experiment = load_experiment(files, given.settings(settings))

        from fairfl_flower.runtime.preflight import preflight

        findings = preflight(experiment)
    task = {} if findings.task == "label" else {"task": findings.task}
    return {"counts": findings.counts, "warnings": [*findings.notes, *findings.warnings], **task}


def _execute(
    folder: RunFolder, engine: Engine, on_round: Callable[[int, int], None] | None
) -> dict[str, Any]:
    from fairfl_flower.runtime.local_engine import run_locally
    from fairfl_flower.runtime.ray_engine import run_on_ray

    execute = run_on_ray if engine == "ray" else run_locally
    if folder.is_deployed:
        from fairfl_flower.deploy.submit import run_deployed as execute
    try:
        with listening(on_round):
            execute(folder)
    except OSError as error:
        raise Halted(f"{explain(error)}\n{folder.how_to_resume}") from error
    except KeyboardInterrupt as interrupt:
        interrupt.add_note(f"To continue: {resume_command(folder.path)}")
        raise
    return _result(folder)


def _require_server(folder: RunFolder, engine: Engine) -> None:
    from fairfl_flower.deploy.deployed_run import Deployment
    from fairfl_flower.deploy.submit import connect

    if engine != "local":
        raise UserError(f"--engine does not apply: {folder.path} was submitted to a federation.")
    connect(Deployment.of(folder).server)


def _result(folder: RunFolder) -> dict[str, Any]:
    return {**(folder.summary or {}), "folder": folder.path}


def _require_reach(engine: Engine, experiment: Experiment) -> None:
    if engine == "ray" and not find_spec("ray"):
        raise UserError("Ray is not installed; the container image leaves it out. Use the local engine.")
    if engine == "ray" and known_only_here(experiment.model_dump_json()):
        raise UserError(
            "Ray's processes cannot see this one's data and code. Use the local engine, or put a loader and "
            "your code in a module."
        )


def _require_engine(engine: str) -> None:
    if engine not in ENGINES:
        raise UserError(f"--engine: '{engine}' is unknown. {suggestion(engine, ENGINES)}")
