"""Makes the runs that are missing. Each is one line of its set's file, written as it ends."""

import hashlib
import json
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from sets import REPEATS, SETS

import fairfl_flower as fairfl
from fairfl_flower.datasets.simulated import reading_once
from fairfl_flower.runtime.run_folder import RunFolder

Record = dict[str, Any]
# A group with fewer validation examples than this, over all sites, has no say in tuning.
FEWEST_VALIDATED = 5


def digest(settings: dict[str, Any]) -> str:
    """So that a run of another recipe is never taken for this one."""
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:10]


def recorded(results: Path, name: str) -> dict[str, Record]:
    file = results / f"{name}.jsonl"
    lines = file.read_text("utf-8").splitlines() if file.exists() else []
    return {record["recipe"]: record for record in map(json.loads, lines)}


def validation_score(folder: Path) -> float:
    """Halfway between the worst group and the mean group, over all sites: the worst alone is too noisy."""
    *_, closing = RunFolder.open(folder).journals()
    n, correct = np.sum([[each["n"], each["correct"]] for each in closing["validation"].values()], axis=0)
    rates = correct[n >= FEWEST_VALIDATED] / n[n >= FEWEST_VALIDATED]
    return round(float(rates.min() + rates.mean()) / 2, 4)


def run(settings: dict[str, Any], path: Path) -> Record:
    started = time.process_time()
    with tempfile.TemporaryDirectory() as folder:
        here = {"dataset.path": path.absolute(), "runtime.workers": 1}
        summary = fairfl.run(settings=settings | here, out=Path(folder, "run"))
        validation = validation_score(summary["folder"])
    return {
        "validation": validation,
        "cpu_seconds": round(time.process_time() - started, 1),
        "auc": (auc := (summary["overall"] or {}).get("auc")) and round(auc, 4),
        # Site -> group -> its summed score on the test split, and its size.
        "cells": {
            site: {
                g: [round(cell["correct"], 2), cell["n"]] for g, cell in each["groups"].items() if cell["n"]
            }
            for site, each in summary["sites"].items()
        },
    }


@reading_once()
def complete(name: str, methods: list[str], candidate: int, data: Path, results: Path) -> None:
    """One candidate of each method, a method at a time, so that whatever has finished can be compared."""
    chosen, done = SETS[name], recorded(results, name)
    results.mkdir(parents=True, exist_ok=True)
    for method in (each for each in chosen.methods if each in methods):
        for repeat in range(REPEATS):
            for settings in chosen.candidates(method, repeat)[candidate : candidate + 1]:
                if (recipe := digest(settings)) not in done:
                    record = {"method": method, "repeat": repeat, "candidate": candidate, "recipe": recipe}
                    record |= run(settings, data / chosen.folder)
                    with (results / f"{name}.jsonl").open("a", encoding="utf-8") as file:
                        file.write(json.dumps(record, separators=(",", ":")) + "\n")
                    print(name, method, repeat, candidate, f"{record['cpu_seconds']} s", flush=True)
