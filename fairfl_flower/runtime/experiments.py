"""From the user's files to a fully resolved experiment."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from fairfl_flower.config import Experiment, StrategySettings
from fairfl_flower.config.former import former_defaults
from fairfl_flower.config.layers import Layer, from_settings, merge, origin_of, read_file, validate
from fairfl_flower.config.section import Section
from fairfl_flower.config.targets import MASKS
from fairfl_flower.config.toy import toy_layer
from fairfl_flower.errors import UserError
from fairfl_flower.plugins import IN_MEMORY, importing
from fairfl_flower.trees import Tree

# Unless `model.name` is given. The general default is for images.
_MODELS = dict.fromkeys(("csv", "adult", "mimic"), "mlp") | dict.fromkeys(
    ("wfdb", "ptb", "ptb-xl"), "resnet18-1d"
)
_MODELS |= dict.fromkeys(("heart-disease", "eicu"), "linear")
_MODELS |= {f"{IN_MEMORY}table": "mlp", f"{IN_MEMORY}signals": "resnet18-1d"}
_ARCHITECTURE = {"name", "pretrained", "batch_norm", "decoder"}


def load_experiment(
    files: Sequence[str | Path] = (), settings: Mapping[str, Any] | None = None
) -> Experiment:
    return resolve([*(read_file(Path(file)) for file in files), from_settings(settings or {})])


def load_stored(files: Sequence[Path] = (), settings: Tree | None = None) -> Experiment:
    """The experiment of a run that has begun, whose method may have gained keys since."""
    layers = [*map(read_file, files), from_settings(settings or {})]
    return resolve(layers, begun_with=stored_strategy(layers))


def load_without_method(files: Sequence[Path] = (), settings: Tree | None = None) -> Experiment:
    """For the experiment of a finished model: a user's strategy module need not be at hand."""
    layers = [*map(read_file, files), from_settings(settings or {})]
    return validate(Experiment, merge(layers), layers)


def changed_keys(before: Experiment, after: Experiment) -> list[str]:
    """The settings, `runtime` aside, in which two experiments differ."""

    def differences(old: object, new: object, path: str) -> Iterator[str]:
        if isinstance(old, dict) and isinstance(new, dict):
            for key in old | new:
                yield from differences(old.get(key), new.get(key), f"{path}.{key}")
        elif old != new:
            yield path[1:]

    return list(
        differences(before.model_dump(exclude={"runtime"}), after.model_dump(exclude={"runtime"}), "")
    )


def stored_strategy(layers: Sequence[Layer]) -> StrategySettings:
    return validate(StrategySettings, merge(layers).get("strategy", {}), layers, ["strategy"])


def resolve(layers: Sequence[Layer], begun_with: StrategySettings | None = None) -> Experiment:
    """Every default is filled in, so that the run's config.yaml outlives a change of defaults.

    A method's key that `begun_with` lacks keeps its former default, and stays out.
    """
    layers = [*_with_bare_parts(layers), *_earlier_model(layers)]
    experiment = validate(Experiment, merge(layers), layers)
    if experiment.dataset.name == "toy-digits":
        experiment = validate(Experiment, merge([toy_layer(experiment), Layer("", merge(layers))]), layers)
    elif (default := _default_model(experiment)) and "name" not in experiment.model.model_fields_set:
        model = experiment.model.model_copy(update={"name": default})
        experiment = experiment.model_copy(update={"model": model})

    # Only now: a misspelt key should not wait for PyTorch.
    with importing("fairfl_flower.strategies"):
        from fairfl_flower.strategies import find_method

    strategy = experiment.strategy
    try:
        find_method(strategy.name)
    except UserError as error:
        raise UserError(f"{origin_of(['strategy', 'name'], layers)}: {error}") from error
    stored = begun_with.parameters if begun_with else None
    keys = _filled(find_method(strategy.name).Settings, strategy.parameters, stored, layers, ["strategy"])
    keys["with"] = {}
    for name, given in strategy.parts.items():
        settings = find_method(name, "strategy.with").Settings
        stored = begun_with.parts.get(name) if begun_with else None
        keys["with"][name] = _filled(settings, given, stored, layers, ["strategy", "with", name])
    resolved = StrategySettings(name=strategy.name, **keys)
    return experiment.model_copy(update={"strategy": resolved})


def _filled(
    settings: type[Section], given: Tree, stored: Tree | None, layers: Sequence[Layer], under: list[str]
) -> Tree:
    former = {} if stored is None else former_defaults(settings)
    lacking = {key: value for key, value in former.items() if key not in (stored or {})}
    keys = validate(settings, lacking | given, layers, under).model_dump(mode="json")
    return {key: value for key, value in keys.items() if (key, value) not in lacking.items()}


def _earlier_model(layers: Sequence[Layer]) -> Iterator[Layer]:
    """A continued run builds the network as the earlier one did, unless it says otherwise."""
    given = merge(layers).get("model")
    if (
        isinstance(given, Mapping)
        and not given.keys() >= _ARCHITECTURE - {"decoder"}
        and "continue_from" in given
    ):
        if not (file := Path(str(given["continue_from"]), "config.yaml")).is_file():
            raise UserError(
                f"model.continue_from: {file.parent} is not a run folder. Give a run's --out folder."
            )
        earlier = load_without_method([file]).model
        yield Layer(str(file), {"model": earlier.model_dump(include=_ARCHITECTURE - given.keys())})


def _default_model(experiment: Experiment) -> str | None:
    return "unet" if experiment.dataset.predicts == MASKS else _MODELS.get(experiment.dataset.name)


def _with_bare_parts(layers: Sequence[Layer]) -> Iterator[Layer]:
    """`fedbn:` with nothing after it is null, which takes away an earlier layer's part, or else adds it.

    A list, or one name, stands for exactly those parts.
    """
    earlier: set[Any] = set()
    for layer in layers:
        section = layer.values.get("strategy")
        parts = section.get("with") if isinstance(section, Mapping) else None
        names = [parts] if isinstance(parts, str) else parts
        if isinstance(names, list) and all(isinstance(name, str) for name in names):
            parts = dict.fromkeys(earlier) | {name: {} for name in names}
        if isinstance(section, Mapping) and isinstance(parts, Mapping):
            parts = {
                name: {} if keys is None and name not in earlier else keys for name, keys in parts.items()
            }
            earlier |= parts.keys()
            layer = Layer(layer.origin, layer.values | {"strategy": {**section, "with": parts}})
        yield layer
