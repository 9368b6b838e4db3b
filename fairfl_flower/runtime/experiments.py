"""From the user's files to a fully resolved experiment."""

import gc
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fairfl_flower.config import Experiment, StrategySettings
from fairfl_flower.config.layers import Layer, from_settings, merge, origin_of, read_file, validate
from fairfl_flower.config.toy import toy_layer
from fairfl_flower.errors import UserError
from fairfl_flower.plugins import IN_MEMORY

# Unless `model.name` is given. The general default is for images.
_MODELS = dict.fromkeys(("csv", "adult", "mimic"), "mlp") | dict.fromkeys(
    ("wfdb", "ptb", "ptb-xl"), "resnet18-1d"
)
_MODELS |= {f"{IN_MEMORY}table": "mlp", f"{IN_MEMORY}signals": "resnet18-1d"}


def load_experiment(
    files: Sequence[str | Path] = (), settings: Mapping[str, Any] | None = None
) -> Experiment:
    return resolve([*(read_file(Path(file)) for file in files), from_settings(settings or {})])


def resolve(layers: Sequence[Layer]) -> Experiment:
    """Every default is filled in, so that the run's config.yaml outlives a change of defaults."""
    experiment = validate(Experiment, merge(layers), layers)
    if experiment.dataset.name == "toy-digits":
        experiment = validate(Experiment, merge([toy_layer(experiment), Layer("", merge(layers))]), layers)
    elif experiment.dataset.name in _MODELS and "name" not in experiment.model.model_fields_set:
        model = experiment.model.model_copy(update={"name": _MODELS[experiment.dataset.name]})
        experiment = experiment.model_copy(update={"model": model})

    # Only now: a misspelt key should not wait for PyTorch.
    with _no_garbage_collection():
        from fairfl_flower.strategies import find_method

    strategy = experiment.strategy
    try:
        method = find_method(strategy.name)
    except UserError as error:
        raise UserError(f"{origin_of(['strategy', 'name'], layers)}: {error}") from error
    parameters = validate(method.Settings, strategy.parameters, layers, under=["strategy"])
    resolved = StrategySettings(name=strategy.name, **parameters.model_dump(mode="json"))
    return experiment.model_copy(update={"strategy": resolved})


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """PyTorch's import makes many objects and no garbage. Searching them takes a fifth of its time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
