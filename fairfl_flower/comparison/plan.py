"""From a comparison's arguments to the experiment and folder of each run."""

import json
import math
import re
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from fairfl_flower.comparison.contenders import Contender, layers_for, read_contender
from fairfl_flower.comparison.problems import ProblemsByRun
from fairfl_flower.config import Experiment, StrategySettings
from fairfl_flower.config.layers import from_settings, read_file
from fairfl_flower.errors import UserError
from fairfl_flower.report.manifest import Entry, Manifest
from fairfl_flower.runtime.experiments import resolve, stored_strategy
from fairfl_flower.trees import Tree

MAX_RUNS = 10_000
MAX_NAME_BYTES = 120


@dataclass(frozen=True)
class Plan:
    manifest: Manifest
    # By run folder, seed after seed, so that a comparison cut short has whole pairs.
    experiments: dict[str, Experiment]
    # Runs at once, if the user said.
    workers: int | None
    # Entries that could not be resolved. They are told together with what the data shows.
    problems: ProblemsByRun


def make_plan(
    files: Sequence[str | Path],
    settings: Mapping[str, Any],
    strategies: Sequence[str | Path | type],
    seeds: int,
    vary: Mapping[str, Sequence[Any]],
    out: Path | None = None,
) -> Plan:
    strategies = [strategies] if isinstance(strategies, str | Path | type) else strategies
    _check_axes(len(strategies), seeds, vary)
    layers = [read_file(Path(file)) for file in files]
    contenders = _contenders(strategies)
    baselines = sorted(
        (each for each in contenders if each.method == "fedavg"), key=lambda each: each.label != "fedavg"
    )

    problems, resolved = ProblemsByRun(), []
    for values, contender in product(product(*vary.values()), contenders):
        varied = {key: _as_text(value) for key, value in zip(vary, values, strict=True)}
        names = [",".join(f"{key}={text}" for key, text in varied.items()), contender.label]
        folder = "/".join(_safe_name(name) for name in names if name)
        flags = [from_settings(settings), from_settings(dict(zip(vary, values, strict=True)), "--vary")]
        with problems.noting(folder):
            begun_with = _begun_with(out / folder) if out else None
            experiment = resolve(layers_for(contender, contenders, layers, flags), begun_with)
            entry = Entry(
                strategy=contender.label,
                varied=varied,
                folder=folder,
                is_baseline=contender in baselines[:1],
                settings=dict(_dotted(experiment.model_dump(mode="json", exclude={"seed", "runtime"}))),
            )
            resolved.append((entry, experiment))
    if not resolved:
        problems.raise_any()

    entries, first = [entry for entry, _ in resolved], resolved[0][1]
    _require_distinct(entries)
    manifest = Manifest(
        seeds=list(range(first.seed, first.seed + seeds)),
        entries=entries,
        shared_settings=_take_shared(entries),
    )
    experiments = {
        entry.run(seed): each.model_copy(
            update={"seed": seed, "runtime": each.runtime.model_copy(update={"workers": 1})}
        )
        for seed in manifest.seeds
        for entry, each in resolved
    }
    return Plan(manifest, experiments, first.runtime.workers, problems)


def _begun_with(entry: Path) -> StrategySettings | None:
    """An entry's further runs use the method as its first did."""
    file = min(entry.glob("seed-*/config.yaml"), default=None)
    return stored_strategy([read_file(file)]) if file else None


def _check_axes(strategies: int, seeds: int, vary: Mapping[str, Sequence[Any]]) -> None:
    if not strategies:
        raise UserError("--strategies: name at least one, as in --strategies fedavg,mwr.")
    if seeds < 1:
        raise UserError(f"--seeds is how many seeds to run, at least 1, but is {seeds}.")
    for key, values in vary.items():
        if key in ("seed", "strategy", "strategy.name"):
            raise UserError(f"--vary {key}: use {'--seeds' if key == 'seed' else '--strategies'} for that.")
        if isinstance(values, str) or not len(values):
            raise UserError(f"--vary {key}: give a list of values, as in --vary training.lr=0.01,0.1.")
    if (runs := strategies * seeds * math.prod(map(len, vary.values()))) > MAX_RUNS:
        raise UserError(f"That makes {runs:,} runs, and a comparison holds {MAX_RUNS:,}. Split it.")


def _contenders(strategies: Sequence[str | Path | type]) -> list[Contender]:
    problems, contenders = ProblemsByRun(), []
    for entry in strategies:
        with problems.noting(""):
            contenders.append(read_contender(entry))
    problems.raise_any()
    return contenders


def _require_distinct(entries: Sequence[Entry]) -> None:
    # Some file systems ignore letter case.
    folder, count = Counter(entry.folder.casefold() for entry in entries).most_common(1)[0]
    if count > 1:
        raise UserError(
            f"Two entries would share the folder {folder}. Give each method and each --vary value once, "
            "and each preset file a name of its own."
        )


def _take_shared(entries: Sequence[Entry]) -> Tree:
    """Removes from the entries, and returns, the settings that they all have alike, `strategy` aside."""
    shared = {
        key: value
        for key, value in entries[0].settings.items()
        if not key.startswith("strategy.") and all(each.settings.get(key, ...) == value for each in entries)
    }
    for entry in entries:
        entry.settings = {key: value for key, value in entry.settings.items() if key not in shared}
    return shared


def _dotted(tree: Tree, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, dict) and value:
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _as_text(value: Any) -> str:
    value = getattr(value, "__qualname__", value)
    return str(value) if isinstance(value, str | Path) else json.dumps(value, ensure_ascii=False, default=str)


def _safe_name(name: str) -> str:
    """A folder name that every file system takes, and that cannot lead out of the comparison's folder."""
    safe = re.sub(r"[^\w.,=+-]+|^\.|\.$", "_", name)
    if len(safe.encode()) <= MAX_NAME_BYTES:
        return safe
    return f"{safe.encode()[: MAX_NAME_BYTES - 9].decode(errors='ignore')}-{zlib.crc32(name.encode()):08x}"
