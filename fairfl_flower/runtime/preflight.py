"""Everything that can be found wrong before round 1, found before a run folder is made."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import nn

from fairfl_flower.clients.adversaries import poison
from fairfl_flower.clients.closing import positive_of
from fairfl_flower.clients.compute import pick_device, repeatable
from fairfl_flower.clients.private_run import require_cover
from fairfl_flower.config import Experiment
from fairfl_flower.config.targets import LABEL, MASKS
from fairfl_flower.datasets.examples import Examples
from fairfl_flower.datasets.extension import extended
from fairfl_flower.datasets.learnable import unlearnable
from fairfl_flower.datasets.names import some
from fairfl_flower.datasets.schema import Description, Schema, agree, describe
from fairfl_flower.datasets.simulated import simulated_sites
from fairfl_flower.datasets.splitting.splits import SPLITS, SiteData
from fairfl_flower.errors import UserError
from fairfl_flower.federation.frozen import travels_once
from fairfl_flower.federation.members import Federation
from fairfl_flower.federation.method import Method
from fairfl_flower.metrics.fairness import SMALL_GROUP
from fairfl_flower.models import (
    build_model,
    check_settings,
    conversion_notes,
    get_weights,
    set_weights,
    trainable_names,
)
from fairfl_flower.models.expectations import require_whole_patches
from fairfl_flower.models.frozen import frozen_tensors, set_apart
from fairfl_flower.models.trees import BoostedTrees
from fairfl_flower.privacy.plan import plan_statistics
from fairfl_flower.privacy.trial import trial_step
from fairfl_flower.privacy.units import Owners
from fairfl_flower.runtime.cross_check import check_files
from fairfl_flower.runtime.earlier import EarlierRun
from fairfl_flower.runtime.privacy_warnings import patient_warnings, privacy_warnings
from fairfl_flower.runtime.rare_categories import rare_as_told, rare_in_files
from fairfl_flower.runtime.rebuilding import rebuild_roster
from fairfl_flower.runtime.scaling import scaled_for_model
from fairfl_flower.runtime.starting_weights import overlap_warnings, require_same_order, run_of
from fairfl_flower.security.cipher import MAX_MESSAGE_BYTES
from fairfl_flower.strategies import composition_of, find_method
from fairfl_flower.tasks import task_of
from fairfl_flower.trees import Tree, Weights

# Fewer optimiser steps than this seldom move a new network off the commonest class.
FEW_STEPS = 50
# Of the sites' notes that begin alike. A hundred small sites would each have their own.
MAX_ALIKE = 5


@dataclass(frozen=True)
class Findings:
    # Split -> site -> group -> examples.
    counts: dict[str, dict[str, dict[str, int]]]
    notes: list[str]
    warnings: list[str]
    task: str = LABEL


def assemble(
    experiment: Experiment, descriptions: Mapping[str, Description], checkpoint: Tree | None = None
) -> tuple[Method, Weights]:
    """The strategy and the starting model, from what the sites say about their data."""
    schema = scaled_for_model(agree(descriptions), experiment, checkpoint)
    if earlier := EarlierRun.continued_by(experiment):
        schema = extended(earlier.schema, schema, descriptions)
    elif not checkpoint:
        require_same_order(experiment, schema)
    if problems := list(_unsuited(experiment, schema)):
        raise UserError("\n".join(problems))
    if experiment.decision:
        positive_of(experiment.decision, schema)
    elif experiment.dataset.comparator and len(schema.classes) > 2:
        raise UserError("dataset.comparator: name the class that it is a score for in decision.positive.")
    if experiment.training.steer_by == "attribute":
        schema = schema.by_attribute()
    model = _starting_model(experiment, schema)
    if earlier:
        set_weights(model, earlier.weights(schema, experiment))
    if not checkpoint:
        require_whole_patches(model, experiment.model.name, schema.shape)
    if experiment.privacy.epsilon is not None:
        require_privacy_cover(experiment)
        trial_step(model, experiment.model.name, schema.shape, task_of(schema))
    sizes = {site: description.examples for site, description in descriptions.items()}
    if experiment.dataset.folds:
        # The others are only tested.
        sizes = {site: size for site, size in sizes.items() if size}
    composition = composition_of(experiment.strategy)
    halves = composition.halves
    set_apart(model, frozen := _frozen_apart(experiment, model, checkpoint))
    personal, as_used_at = halves.personal_names(model), None
    if earlier:
        earlier.require_heir(experiment, personal)
        as_used_at = partial(
            earlier.as_used_at, schema=schema, experiment=experiment, common=get_weights(model)
        )
    federation = Federation(
        experiment, schema, sizes, halves.shared_parameters(model), personal, frozen, earlier=as_used_at
    )
    return composition.build(federation), get_weights(model)


def _frozen_apart(experiment: Experiment, model: nn.Module, checkpoint: Tree | None) -> Weights:
    if checkpoint:
        return {name: checkpoint["model"][name] for name in checkpoint.get("frozen", ())}
    if not travels_once(experiment):
        return {}
    return {name: each.detach().numpy().copy() for name, each in frozen_tensors(model).items()}


def _unsuited(experiment: Experiment, schema: Schema) -> Iterator[str]:
    for key in experiment.keys_for_one_class if schema.task != LABEL else ():
        yield f"{key} needs one class for each example, and this data has {schema.task}. Remove it."
    if experiment.decision and schema.task == MASKS:
        yield "decision does not apply to masks. Remove it."
    if (steps := experiment.training.augment) and schema.kind != "image":
        yield f"training.augment is for images, and this data is a {schema.kind}. Remove it."
    elif "colour" in steps and schema.shape[0] not in (1, 3):
        yield f"training.augment: colour needs grey or RGB images, and these have {schema.shape[0]} channels."


def require_training(experiment: Experiment) -> None:
    if experiment.only_evaluates:
        raise UserError("only_evaluates is no setting of a run. For a finished model: fairfl evaluate")
    if experiment.dataset.only_tests:
        raise UserError(
            "dataset.test_share: 1 leaves nothing to train on. For a finished model: fairfl evaluate"
        )


def require_privacy_cover(experiment: Experiment) -> None:
    """What `privacy` refuses, as far as that can be told without any data."""
    if experiment.privacy.secure_aggregation and (
        reasons := list(composition_of(experiment.strategy).why_not_summed())
    ):
        raise UserError("\n".join(reasons))
    if experiment.privacy.epsilon is not None:
        halves = composition_of(experiment.strategy).halves
        require_cover(experiment, halves)
        plan_statistics(experiment, halves.planned)


def gather_notes(descriptions: Mapping[str, Description], schema: Schema) -> list[str]:
    """For the report."""
    return [*sites_notes(descriptions), *rare_as_told(descriptions, schema)]


def sites_notes(descriptions: Mapping[str, Description]) -> list[str]:
    """What the sites say about their data. A note that not all of them make names those that do."""
    makers: dict[str, list[str]] = {}
    for site, description in descriptions.items():
        for note in description.notes:
            makers.setdefault(note, []).append(site)
    alike: dict[str, list[str]] = {}
    for note, sites in makers.items():
        told = note if len(sites) == len(descriptions) else f"{some(sites)}: {note}"
        alike.setdefault(" ".join(note.split()[:5]), []).append(told)
    return [
        note
        for start, notes in alike.items()
        for note in notes[:MAX_ALIKE]
        + [f"{len(notes) - MAX_ALIKE:,} more notes begin '{start}'."] * (len(notes) > MAX_ALIKE)
    ]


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


def _starting_model(experiment: Experiment, schema: Schema) -> nn.Module:
    return build_model(
        experiment.model, schema.shape, len(schema.classes), experiment.seed, starting=True, task=schema.task
    )


def try_model(experiment: Experiment, schema: Schema, inputs: torch.Tensor) -> None:
    name = experiment.model.name
    try:
        with repeatable(1, 0, torch.device("cpu")), torch.no_grad():
            model = _starting_model(experiment, schema).eval()
            try:
                shape = tuple(model(inputs).shape)
            except RuntimeError:
                # Perhaps the image is smaller than one patch.
                require_whole_patches(model, name, schema.shape)
                raise
    except UserError:
        raise
    except Exception as error:
        raise UserError(
            f"model.name: '{name}' fails on a batch of shape {tuple(inputs.shape)} "
            f"({type(error).__name__}: {error})."
        ) from error
    if shape != (expected := (len(inputs), *task_of(schema).output_shape(schema.shape))):
        each = "class at each pixel" if schema.task == MASKS else "class"
        raise UserError(
            f"model.name: '{name}' gives shape {shape}, but one logit for each {each} is {expected}."
        )
    grows_trees = find_method(experiment.strategy.name).grows_trees
    if grows_trees != isinstance(model, BoostedTrees):
        raise UserError(
            f"model.name: '{name}' does not suit strategy '{experiment.strategy.name}'. "
            "The model xgboost goes only with xgboost-bagging and xgboost-cyclic, and they with it."
        )
    if not (grows_trees or trainable_names(model)):
        raise UserError(f"model.name: '{name}' has no trainable parameters.")
    if (size := sum(tensor.nbytes for tensor in model.state_dict().values())) > MAX_MESSAGE_BYTES:
        raise UserError(
            f"model.name: '{name}' takes {size:,} bytes, and a message holds {MAX_MESSAGE_BYTES:,}."
        )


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
