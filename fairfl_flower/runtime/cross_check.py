"""The check across sites: what they disagree on, and the YAML that would mend it."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from fairfl_flower.config import Experiment
from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.config.reading import Reading
from fairfl_flower.datasets.disagreements import Disagreement, disagreements
from fairfl_flower.datasets.disagreements.finding import BLANK
from fairfl_flower.datasets.keys import KEYS
from fairfl_flower.datasets.names import column_key, fold, some
from fairfl_flower.datasets.schema import Description
from fairfl_flower.datasets.summaries import Column
from fairfl_flower.errors import UserError
from fairfl_flower.runtime.run_folder import RunFolder
from fairfl_flower.storage import load_state, save_state
from fairfl_flower.trees import Tree

MAX_TOLD = 40
IF_MEANT = "If the sites really see different classes, set clients.disjoint_labels: true."
ONLY_NAMES = (
    "Under privacy.epsilon this compares only the sites' names for columns, labels and groups. The run "
    "compares their values before round 1, from the noised figures, and finds less. To compare files that "
    "you may read, add --set privacy=null to fairfl check."
)


def cross_check(
    experiment: Experiment, descriptions: Mapping[str, Description], *, deployed: bool, may_stop: bool = True
) -> list[str]:
    """The warnings. Raises them as one UserError if any disagreement leaves the run without sense."""
    found = sorted(_found(experiment, descriptions, deployed), key=lambda each: not each.stops)
    shown = found[:MAX_TOLD]
    told = [_told(each) for each in shown]
    if len(found) > MAX_TOLD:
        told.append(f"The sites disagree in {len(found) - MAX_TOLD:,} more ways. Mend these to see them.")
    # A mark is told as it was read, so it must not pass through a factor that is only suggested.
    mendable = sorted((each for each in shown if each.mend), key=lambda each: "multiply" in each.mend)
    told += _at_sites(mendable) if deployed else _in_experiment(mendable, experiment.dataset)
    if may_stop and any(each.stops for each in found):
        labels = any(each.stops and each.kind == "labels" for each in found)
        raise UserError("\n".join([*told, *[IF_MEANT] * labels, *["Then submit again."] * deployed]))
    return told


def check_files(experiment: Experiment, descriptions: Mapping[str, Description], resuming: bool) -> list[str]:
    """Before a simulation, from exact descriptions. A run that has begun is never stopped."""
    if experiment.privacy.epsilon is None:
        return cross_check(experiment, descriptions, deployed=False, may_stop=not resuming)
    forms = {site: _without_values(each) for site, each in descriptions.items()}
    limited = any(each.columns for each in forms.values()) and bool(experiment.dataset.sites)
    return cross_check(experiment, forms, deployed=False, may_stop=not resuming) + [ONLY_NAMES] * limited


def check_at_opening(folder: RunFolder, descriptions: Mapping[str, Description]) -> None:
    """From what the sites have sent. The folder keeps the warnings, for `submit` and the report."""
    warnings = cross_check(folder.experiment, descriptions, deployed=folder.is_deployed)
    if warnings or _file(folder).exists():
        save_state(_file(folder), "list of disagreements", {"warnings": warnings})
    # Otherwise `check_files` has told them. A deployed server's log is no place for a site's figures.
    if folder.experiment.privacy.epsilon is not None and not folder.is_deployed:
        tell_disagreements(folder)


def disagreements_in(folder: RunFolder) -> list[str]:
    return load_state(_file(folder), "list of disagreements")["warnings"] if _file(folder).exists() else []


def tell_disagreements(folder: RunFolder) -> None:
    for warning in disagreements_in(folder):
        logging.getLogger(__name__).warning("Warning: %s", warning)


def _file(folder: RunFolder) -> Path:
    return folder.stages[0].checkpoints / "disagreements.safetensors"


def _without_values(description: Description) -> Description:
    """Its form, which a private site tells without noise or charge."""
    columns = tuple(Column(name=each.name, holds=each.holds, missing=True) for each in description.columns)
    return description.model_copy(update={"columns": columns, "channels": (), "profile": None})


def _found(
    experiment: Experiment, descriptions: Mapping[str, Description], deployed: bool
) -> Iterator[Disagreement]:
    dataset = experiment.dataset
    own_files = deployed or bool(dataset.sites)
    # Shares of one file cannot contradict each other, however unevenly they are dealt.
    dealt = not (own_files or dataset.site) and all(re.fullmatch("site-[0-9]+", s) for s in descriptions)
    taken = set(KEYS.get(dataset.name, Reading.model_fields))
    for each in disagreements(descriptions, dataset.label):
        if dealt and each.kind != "pile":
            continue
        if each.kind == "labels" and experiment.clients.disjoint_labels:
            if not each.suits_all:
                continue
            each = replace(each, stops=False)
        if each.mend and not (each.mend.keys() <= taken and (own_files or each.suits_all)):
            each = replace(each, mend={}, text=f"{each.text} Mend that in the data.")
        yield each


def _told(found: Disagreement) -> str:
    if not found.mend:
        return found.text
    ((key, value),) = found.mend.items()
    has_blanks = key == "recode" and any(BLANK in each.values() for each in value.values())
    advice = f" Only the codebook can say which is which: write that for each {BLANK}." * has_blanks
    return f"{found.text}{advice} Suggested: {key}: {_flow(value)}"


def _at_sites(found: Sequence[Disagreement]) -> Iterator[str]:
    """The server knows no site's file, and a site with a budget takes these keys from nowhere else."""
    keys_by_site: dict[str, Tree] = {}
    for each in found:
        for site in each.sites:
            keys_by_site[site] = _after(keys_by_site.get(site, {}), each.mend)
    sites_by_lines: dict[str, list[str]] = {}
    for site, keys in keys_by_site.items():
        sites_by_lines.setdefault(_lines(keys, "  "), []).append(site)
    for lines, sites in sites_by_lines.items():
        yield (
            f"If that is right, add this to the site.yaml of {some(sites, MAX_TOLD)}, keeping what these "
            f"keys hold already:\ndataset:{lines}"
        )


def _in_experiment(found: Sequence[Disagreement], dataset: DatasetSettings) -> Iterator[str]:
    """Each line replaces the one that the experiment has, so it holds that one's keys too."""
    general = _keys(dataset)
    by_site: dict[str, Tree] = {}
    changed: set[str] = set()
    for each in found:
        if not dataset.sites or (each.suits_all and len(each.sites) == len(dataset.sites)):
            general = _after(general, each.mend)
            changed |= each.mend.keys()
            continue
        for site in each.sites:
            source = dataset.site_sources[site]
            own = by_site.get(site) or {"path": source.path, **_keys(source)}
            # A site's own factor replaces the general one.
            inherited = {
                n: f for n, f in dataset.multiply.items() if _spelt(n, each.mend.get("multiply", {}))
            }
            own |= {"multiply": inherited | own.get("multiply", {})} if inherited else {}
            by_site[site] = _after(own, each.mend)
    lines = _lines({key: general[key] for key in general if key in changed}, "  ")
    lines += f"\n  sites:{_lines(by_site, '    ')}" if by_site else ""
    if lines:
        yield f"If that is right, put this in the experiment, in place of the same lines:\ndataset:{lines}"


def _keys(reading: Reading) -> Tree:
    keys = reading.model_dump(include=set(Reading.model_fields), exclude_defaults=True)
    return keys | ({"missing": reading.marks} if reading.missing else {})


def _after(keys: Tree, mend: Tree) -> Tree:
    """One set of keys that does what `keys` do, and then the mend, which speaks of their result."""
    ((key, by_column),) = mend.items()
    ((column, new),) = by_column.items()
    own = dict(keys.get(key, {}))
    name = _spelt(column, own) or column
    if key == "rename":
        own[next((theirs for theirs, ours in own.items() if _spelt(column, [ours])), column)] = new
    elif key == "multiply":
        own[name] = float(f"{own.get(name, 1) * new:.6g}")
    elif key == "recode":
        then = {fold(old): value for old, value in new.items()}
        own[name] = new | {old: then.get(fold(value), value) for old, value in own.get(name, {}).items()}
    else:
        # Marks are read before any factor applies.
        factors = keys.get("multiply", {})
        factor = factors.get(_spelt(column, factors), 1)
        own[name] = [*own.get(name, []), *(float(f"{mark / factor:.12g}") for mark in new)]
    return keys | {key: own}


def _spelt(column: str, among: Any) -> str | None:
    return next((name for name in among if column_key(name) == column_key(column)), None)


def _lines(keys: Tree, indent: str) -> str:
    return "".join(f"\n{indent}{_flow({key: value})[1:-1]}" for key, value in keys.items())


def _flow(value: Tree) -> str:
    return yaml.safe_dump(
        _plain(value), default_flow_style=True, allow_unicode=True, sort_keys=False, width=1 << 30
    ).strip()


def _plain(value: Any) -> Any:
    """Whole numbers as people type them."""
    if isinstance(value, dict):
        return {_plain(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_plain(each) for each in value]
    whole = re.fullmatch("0|-?[1-9][0-9]{0,14}", value) if isinstance(value, str) else value == int(value)
    return int(value) if whole else value
