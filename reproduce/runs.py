"""Runs that are made once, whichever table asks for them, and continue where they were stopped."""

import hashlib
import json
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import yaml
from filelock import FileLock, Timeout

import fairfl_flower as fairfl

ROOT = Path(__file__).resolve().parents[1]
RESULTS = ROOT / "reproduce" / "results"
# Where a data set's folder under DATA is not named as its file in datasets/ is.
FOLDERS = {
    "mnist": "MNIST",
    "digits": ".",
    "mimic-challenge-2012": "challenge-2012",
    "nih-chest-xray": "nih",
}
# It has neither a file nor a folder.
BUILT_IN = "toy-digits"
RATES = ("accuracy", "wtpr", "btpr", "tprd", "tprsd")
Summary = dict[str, Any]


@dataclass(frozen=True)
class Run:
    """A file in datasets/, and the settings that go over it."""

    dataset: str
    settings: Mapping[str, Any]

    def __or__(self, more: Mapping[str, Any]) -> "Run":
        return Run(self.dataset, {**self.settings, **more})

    @property
    def files(self) -> list[Path]:
        return [] if self.dataset == BUILT_IN else [ROOT / "datasets" / f"{self.dataset}.yaml"]

    @property
    def name(self) -> str:
        """Changes with the file's settings and ours, so that a run of another recipe is not reused."""
        recipe = [*(yaml.safe_load(file.read_bytes()) for file in self.files), self.settings]
        digest = hashlib.sha256(json.dumps(recipe, sort_keys=True).encode()).hexdigest()
        return f"{self.dataset}/{self.settings['strategy']['name']}-{digest[:10]}"


@dataclass(frozen=True)
class Store:
    data: Path
    out: Path

    def summaries(self, runs: Iterable[Run]) -> list[Summary]:
        """Each run takes one core. Copies of a command share the work: each skips what another has begun."""
        runs = list(runs)
        for run in runs:
            try:
                self.finish(run, wait=False)
            except Timeout:
                continue
        return [self.finish(run, wait=True) for run in runs]

    def finish(self, run: Run, *, wait: bool) -> Summary:
        folder = self.out / run.name
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock", timeout=-1 if wait else 0):
            if folder.exists():
                return fairfl.resume(folder)
            print(f"Training {run.name}", file=sys.stderr, flush=True)
            here = {"dataset.path": self.path(run), "runtime.workers": 1}
            return fairfl.run(*run.files, settings={**run.settings, **here}, out=folder)

    def path(self, run: Run) -> Path | None:
        return self.data.absolute() / FOLDERS.get(run.dataset, run.dataset) if run.files else None


def method(name: str, **parameters: Any) -> dict[str, Any]:
    return {"strategy": {"name": name, **parameters}}


def last_two(**sensor: float) -> dict[str, Any]:
    return {"clients.devices": {"site-3": sensor, "site-4": sensor}}


def site_rows(store: Store, runs: Mapping[tuple, Run], columns: list[str]) -> pd.DataFrame:
    """A row for each run and site: the run's key under `columns`, then its test results in per cent."""
    rows = []
    for (key, run), summary in zip(runs.items(), store.summaries(runs.values()), strict=True):
        sensors = run.settings.get("clients.devices", {})
        for site, results in summary["sites"].items():
            rates = [100 * results[rate] for rate in RATES]
            rows.append([*key, site, "noisy" if site in sensors else "clean", *rates])
    return pd.DataFrame(rows, columns=[*columns, "site", "sensor", *RATES])
