"""Each run in a process of its own, so that its memory is given back and its death ends no other."""

import json
import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Collection, Mapping
from importlib import import_module
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from fairfl_flower.api import resume
from fairfl_flower.clients.compute import pick_device
from fairfl_flower.comparison.folder import prepare_run
from fairfl_flower.config import Experiment
from fairfl_flower.datasets.simulated import simulated_sites
from fairfl_flower.errors import RunFailed, UserError
from fairfl_flower.plugins import known_only_here
from fairfl_flower.runtime.local_engine import import_for_forks, run_locally, usable_cores
from fairfl_flower.runtime.progress import listening
from fairfl_flower.runtime.run_folder import RunFolder
from fairfl_flower.runtime.workers import keep_to_one_thread

# For a run that is told to stop to clear its keys away, before it is killed.
GRACE_SECONDS = 3


def run_all(
    folder: Path,
    runs: Mapping[str, Experiment],
    workers: int | None,
    *,
    on_round: Callable[[str, int], None],
    on_failure: Callable[[str, str], None],
) -> None:
    if not runs:
        return
    at_once, fork = _parallelism(runs.values(), workers)
    if not fork and any(known_only_here(each.model_dump_json()) for each in runs.values()):
        _run_here(folder, runs, on_round, on_failure)
        return
    context: Any = multiprocessing.get_context("fork" if fork else "spawn")
    if fork:
        _import_everything(runs.values())
    waiting = deque(runs)
    going: dict[Connection, tuple[str, BaseProcess]] = {}
    try:
        while waiting or going:
            if waiting and len(going) < at_once:
                run = waiting.popleft()
                is_new = not (folder / run).exists()
                try:
                    prepare_run(folder / run, runs[run])
                    if fork:
                        # Here, so that the runs of a seed inherit its splits.
                        simulated_sites(runs[run])
                except UserError as error:
                    on_failure(run, str(error))
                    continue
                receiver, sender = context.Pipe(duplex=False)
                going[receiver] = run, context.Process(target=_work, args=(str(folder / run), sender, is_new))
                going[receiver][1].start()
                sender.close()
                continue
            ready = wait(list(going))
            for receiver in [each for each in going if each in ready]:
                run, process = going[receiver]
                news = _news(receiver, process)
                if "round" in news:
                    on_round(run, news["round"])
                    continue
                _stop([process], patience=GRACE_SECONDS)
                del going[receiver]
                receiver.close()
                if news["error"]:
                    on_failure(run, news["error"])
    finally:
        _stop([process for _, process in going.values()])


def _run_here(
    folder: Path,
    runs: Mapping[str, Experiment],
    on_round: Callable[[str, int], None],
    on_failure: Callable[[str, str], None],
) -> None:
    for run, experiment in runs.items():
        try:
            prepare_run(folder / run, experiment)
            resume(folder / run, on_round=lambda finished, _: on_round(run, finished))  # noqa: B023
        except (UserError, RunFailed) as error:
            on_failure(run, str(error))


def _parallelism(experiments: Collection[Experiment], workers: int | None) -> tuple[int, bool]:
    """How many runs go at once, and whether they can be forked."""
    if any(pick_device(each.runtime).type == "cuda" for each in experiments):
        return 1, False
    threads = max(each.runtime.threads for each in experiments)
    # Neither CUDA nor OpenMP's threads survive a fork.
    return workers or max(usable_cores() // threads, 1), sys.platform == "linux" and threads == 1


def _import_everything(experiments: Collection[Experiment]) -> None:
    """Each process would spend seconds on what a run needs late, and count them as the method's."""
    from fairfl_flower.report.layout import compile_ahead
    from fairfl_flower.report.run_page import RUN_PAGE, SHAREABLE_PAGE

    for experiment in experiments:
        import_for_forks(experiment)
    import_module("PIL.Image")
    compile_ahead(RUN_PAGE, SHAREABLE_PAGE)


def _news(receiver: Connection, process: BaseProcess) -> dict[str, Any]:
    """A finished `round`, or at the end an `error`, which is None if all went well."""
    try:
        return json.loads(receiver.recv_bytes())
    except (EOFError, OSError):
        process.join(GRACE_SECONDS)
        return {
            "error": f"Its process died (exit status {process.exitcode}), perhaps for lack of memory. "
            "Lower runtime.workers."
        }


def _stop(processes: Collection[BaseProcess], patience: float = 0) -> None:
    """Gives them `patience` seconds to end, then asks, then kills. A second Ctrl-C kills at once."""
    started = [process for process in processes if process.pid]
    try:
        for process in started:
            process.join(patience)
            process.terminate()
        deadline = time.monotonic() + GRACE_SECONDS
        for process in started:
            process.join(max(deadline - time.monotonic(), 0))
    finally:
        for process in started:
            process.kill()
            process.join()


def _work(folder: str, sender: Connection, is_new: bool) -> None:
    def tell(**news: Any) -> None:
        sender.send_bytes(json.dumps(news).encode())

    keep_to_one_thread()
    # Ctrl-C reaches every process in the terminal. The parent alone acts on it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        if is_new:
            # The comparison has just checked it.
            with listening(lambda finished, _: tell(round=finished)):
                run_locally(RunFolder.open(Path(folder)))
        else:
            resume(folder, on_round=lambda finished, _: tell(round=finished))
    except Exception as error:
        if os.environ.get("FAIRFL_DEBUG"):
            traceback.print_exc()
        known = isinstance(error, UserError | RunFailed)
        tell(error=str(error) if known else f"{type(error).__name__}: {error}")
    else:
        tell(error=None)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(GRACE_SECONDS)
        os._exit(1)
