"""timm's architectures, and its published weights."""

from typing import Any

import torch
from torch import nn

from fairfl_flower import plugins
from fairfl_flower.errors import UserError, suggestion
from fairfl_flower.models.shapes import require_images

PREFIX = "timm/"

State = dict[str, torch.Tensor]


def timm_model(name: str, shape: tuple[int, ...], classes: int, *, download: bool) -> nn.Module:
    """`name` is an architecture, with or without a tag for its weights: resnet18 or resnet18.a1_in1k."""
    require_images(PREFIX + name, shape)
    card_of(name)
    try:
        return _create(name, shape, classes, pretrained=download)
    except Exception as error:
        if not download:
            raise
        raise UserError(
            f"model.pretrained: could not fetch the weights of {PREFIX}{name} ({type(error).__name__}: "
            f"{' '.join(str(error).split())}). Without a connection, name a local file in model.weights."
        ) from error


def card_of(name: str) -> Any:
    """What timm publishes about a model's weights, or None. It needs no connection."""
    timm = plugins.optional("timm", "pretrained")
    if name not in (known := [*timm.list_models(), *timm.list_pretrained()]):
        raise UserError(f"model.name: timm has no model '{name}'. {suggestion(name, known)}")
    return timm.models.get_pretrained_cfg(name)


def adapted(state: State, name: str, shape: tuple[int, ...]) -> State:
    """A file's tensors as timm fits them to other channels and another size; unchanged if it cannot."""
    if not (card := card_of(name)):
        return state
    # With the file's own class count, timm insists on every tensor.
    classes, first = classes_in(state, name), _weight_in(state, card.first_conv)
    channels = 1 if first is not None and first.ndim == 4 and first.shape[1] == 1 else card.input_size[0]
    source = {
        "state_dict": dict(state),
        "num_classes": classes,
        "label_offset": 0,
        "input_size": (channels, *card.input_size[1:]),
    }
    try:
        with torch.random.fork_rng(devices=[]):
            return _create(name, shape, classes, pretrained=True, pretrained_cfg_overlay=source).state_dict()
    except Exception:  # Each family of models fails in its own way. The caller names the tensors.
        return state


def classes_in(state: State, name: str) -> int:
    """The size of the file's head, or 0 if it has none."""
    weight = _weight_in(state, getattr(card_of(name), "classifier", None))
    return 0 if weight is None else len(weight)


def _weight_in(state: State, layers: str | tuple[str, ...] | None) -> torch.Tensor | None:
    return state.get(f"{layers[0] if isinstance(layers, tuple | list) else layers}.weight")


def _create(name: str, shape: tuple[int, ...], classes: int, **options: Any) -> nn.Module:
    timm = plugins.optional("timm", "pretrained")
    # Transformers are built for one size; the others take no such argument.
    if getattr(timm.models.get_pretrained_cfg(name), "fixed_input_size", False):
        options["img_size"] = shape[1:]
    return timm.create_model(name, in_chans=shape[0], num_classes=classes, **options)
