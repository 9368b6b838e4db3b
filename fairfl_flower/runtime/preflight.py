"""Everything that can be found wrong before round 1, found before a run folder is made."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from fairfl_flower.clients.adversaries import poison
from fairfl_flower.clients.compute import pick_device
from fairfl_flower.config import Experiment
from fairfl_flower.config.targets import LABEL
from fairfl_flower.datasets.examples import Examples
from fairfl_flower.datasets.extension import extended
from fairfl_flower.datasets.learnable import unlearnable
from fairfl_flower.datasets.names import some
from fairfl_flower.datasets.schema import Schema, agree, describe
from fairfl_flower.datasets.simulated import simulated_sites
from fairfl_flower.datasets.splitting.splits import SPLITS, SiteData
from fairfl_flower.errors import UserError
from fairfl_flower.metrics.fairness import SMALL_GROUP
from fairfl_flower.models import (
    check_settings,
    conversion_notes,
)
from fairfl_flower.privacy.units import Owners
from fairfl_flower.runtime.assembly import assemble, require_privacy_cover, try_model
from fairfl_flower.runtime.cross_check import check_files
from fairfl_flower.runtime.earlier import EarlierRun
from fairfl_flower.runtime.privacy_warnings import patient_warnings, privacy_warnings
from fairfl_flower.runtime.rare_categories import rare_in_files
from fairfl_flower.runtime.rebuilding import rebuild_roster
from fairfl_flower.runtime.site_notes import sites_notes
from fairfl_flower.runtime.starting_weights import overlap_warnings, run_of
from fairfl_flower.strategies import find_method
from fairfl_flower.trees import Tree

# Fewer optimiser steps than this seldom move a new network off the commonest class.
FEW_STEPS = 50


@dataclass(frozen=True)
class Findings:
    # Split -> site -> group -> examples.
    counts: dict[str, dict[str, dict[str, int]]]
    notes: list[str]
    warnings: list[str]
    task: str = LABEL


def require_training(experiment: Experiment) -> None:
    if experiment.only_evaluates:
        raise UserError("only_evaluates is no setting of a run. For a finished model: fairfl evaluate")
    if experiment.dataset.only_tests:
        raise UserError(
            "dataset.test_share: 1 leaves nothing to train on. For a finished model: fairfl evaluate"
        )


def preflight(experiment: Experiment, checkpoint: Tree | None = None) -> Findings:
    """Raises one UserError that lists all that would stop the run, or its resumption from `checkpoint`."""
    require_training(experiment)
    require_privacy_cover(experiment)
    earlier = EarlierRun.continued_by(experiment)
    if origin := experiment.model.continue_from or run_of(experiment):
        rebuild_roster(origin)
    try:
        sites = simulated_sites(experiment, fresh=True)
        descriptions = {site: describe(data, experiment.privacy.min_count) for site, data in sites.items()}
        across_sites = check_files(experiment, descriptions, resuming=checkpoint is not None)
        schema = (
            extended(earlier.schema, agree(descriptions), descriptions) if earlier else agree(descriptions)
        )
    except UserError as error:
        others = [
            *_problem(lambda: check_settings(experiment.model)),
            *_problem(lambda: pick_device(experiment.runtime)),
        ]
        raise UserError("\n".join([str(error), *others])) from error
    sample = Examples.of(max(sites.values(), key=lambda data: len(data.rows["train"])), "train", schema)
    problems = [
        *unknown_sites(experiment, sites),
        *_problem(lambda: Owners.of(sample.data, sample.rows, experiment.privacy.unit)),
        *unlearnable(sites, schema, experiment.dataset),
        *_problem(lambda: pick_device(experiment.runtime)),
        *_problem(lambda: [poison(sample, each) for each in experiment.clients.adversaries.values()]),
        *(
            _problem(lambda: try_model(experiment, schema, next(sample.batches(2, seed=0)).inputs))
            or _problem(lambda: assemble(experiment, descriptions, checkpoint))
        ),
    ]
    if "colour" in experiment.training.augment and not sample.data.source.has_pixel_range:
        problems.append("training.augment: colour needs pixels from 0 to 1. Rescale them in the loader.")
    if problems:
        raise UserError("\n".join(problems))
    counts = {split: _group_sizes(sites, split, schema) for split in SPLITS}
    if experiment.dataset.cross_validates:
        whole = {site: replace(data, rows={"test": data.pool}) for site, data in sites.items()}
        counts["test"] = _group_sizes(whole, "test", schema)
    warnings = list(_thin_groups(counts))
    if experiment.dataset.folds and (least := experiment.privacy.min_count) > 1:
        warnings.append(
            f"privacy.min_count applies in each fold, so a group with under "
            f"{least * experiment.dataset.folds} examples at a site is withheld there."
        )
    if experiment.dataset.is_own and not find_method(experiment.strategy.name).grows_trees:
        warnings += _few_steps(experiment, max(each.examples for each in descriptions.values()))
    skew = experiment.clients.partition
    if skew.kind == "alpha" and (unowned := len(schema.classes) - len(sites) * skew.classes_per_site) > 0:
        warnings.append(
            f"clients.partition: {unowned} classes have no owner, so they are dealt evenly to all sites."
        )
    warnings += conversion_notes(experiment.model, schema.shape, len(schema.classes), schema.task)
    warnings += earlier.warnings(schema, descriptions, experiment, deployed=False) if earlier else []
    warnings += overlap_warnings(experiment, schema, sites)
    warnings += privacy_warnings(experiment, sites, schema)
    warnings += patient_warnings(experiment, sites)
    warnings += rare_in_files(sites, schema, experiment.privacy)
    notes = [*sites_notes(descriptions), *(earlier.notes(schema, descriptions) if earlier else ())]
    return Findings(counts, notes, warnings + across_sites, schema.task)


def _group_sizes(sites: Mapping[str, SiteData], split: str, schema: Schema) -> dict[str, dict[str, int]]:
    return {
        site: dict(zip(schema.groups, Examples.of(data, split, schema).group_sizes.tolist(), strict=True))
        for site, data in sites.items()
    }


def _problem(check: Callable[[], object]) -> list[str]:
    try:
        check()
    except UserError as error:
        return [str(error)]
    return []


def unknown_sites(experiment: Experiment, sites: Mapping[str, SiteData]) -> Iterator[str]:
    for key in ("devices", "adversaries"):
        for site in getattr(experiment.clients, key):
            if site not in sites:
                yield f"clients.{key}: there is no site '{site}'. The sites are {some(sites)}."


def _few_steps(experiment: Experiment, examples: int) -> Iterator[str]:
    training = experiment.training
    steps = training.rounds * training.local_epochs * math.ceil(examples / training.batch_size)
    if steps < FEW_STEPS:
        yield (
            f"The largest site takes only {steps} training steps in the whole run, so the model may learn "
            "little. Lower training.batch_size, or raise training.rounds or training.local_epochs."
        )


def _thin_groups(counts: dict[str, dict[str, dict[str, int]]]) -> Iterator[str]:
    findings: list[tuple[str, Callable[[int], bool], str]] = [
        ("train", lambda n: n == 0, "No training examples of"),
        ("test", lambda n: n == 0, "No test examples, so no TPR, for"),
        ("test", lambda n: 0 < n < SMALL_GROUP, f"Under {SMALL_GROUP} test examples, too few to judge, for"),
    ]
    for split, applies, text in findings:
        cells = [
            f"{group} at {site}"
            for site, row in counts[split].items()
            for group, n in row.items()
            if applies(n)
        ]
        if cells:
            yield f"{text} {some(cells)}."
