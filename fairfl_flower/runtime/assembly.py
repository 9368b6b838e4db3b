"""Builds the strategy and the starting model, and refuses those that cannot work."""

from collections.abc import Iterator, Mapping
from functools import partial

import torch
from torch import nn

from fairfl_flower.clients.closing import positive_of
from fairfl_flower.clients.compute import repeatable
from fairfl_flower.clients.private_run import require_cover
from fairfl_flower.config import Experiment
from fairfl_flower.config.targets import LABEL, MASKS
from fairfl_flower.datasets.extension import extended
from fairfl_flower.datasets.schema import Description, Schema, agree
from fairfl_flower.errors import UserError
from fairfl_flower.federation.frozen import travels_once
from fairfl_flower.federation.members import Federation
from fairfl_flower.federation.method import Method
from fairfl_flower.models import (
    build_model,
    get_weights,
    set_weights,
    trainable_names,
)
from fairfl_flower.models.expectations import require_whole_patches
from fairfl_flower.models.frozen import frozen_tensors, set_apart
from fairfl_flower.models.trees import BoostedTrees
from fairfl_flower.privacy.plan import plan_statistics
from fairfl_flower.privacy.trial import trial_step
from fairfl_flower.runtime.earlier import EarlierRun
from fairfl_flower.runtime.scaling import scaled_for_model
from fairfl_flower.runtime.starting_weights import require_same_order
from fairfl_flower.security.cipher import MAX_MESSAGE_BYTES
from fairfl_flower.strategies import composition_of, find_method
from fairfl_flower.tasks import task_of
from fairfl_flower.trees import Tree, Weights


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
