"""What a network expects of its images: the scaling that its weights were learned with, and a size."""

import json
from contextlib import suppress
from statistics import fmean

import torch
from torch import nn

from fairfl_flower.config.model import ModelSettings
from fairfl_flower.errors import UserError
from fairfl_flower.models import hub, resnet, transfer

# Each channel's mean and standard deviation, of pixels in [0, 1].
Scaling = tuple[tuple[float, ...], tuple[float, ...]]
IMAGENET: Scaling = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
IMAGENET_CLASSES = 1000
# Of an image's area. A thinner margin is lost to most networks' pooling too.
LEAST_SEEN = 0.9


def expected_scaling(settings: ModelSettings, channels: int) -> Scaling | None:
    """None where the data's own is to be used."""
    if settings.scaling == "data" or not (found := _scaling_of_weights(settings)):
        return None
    mean, std = (_for_channels(values, channels) for values in found)
    return mean, std


def require_whole_patches(model: nn.Module, name: str, shape: tuple[int, ...]) -> None:
    """A convolution that cuts an image into patches drops the rows and columns that fill no whole one."""

    def check(layer: nn.Module, inputs: tuple[torch.Tensor, ...]) -> None:
        assert isinstance(layer, nn.Conv2d)
        (height, width), (down, across) = inputs[0].shape[-2:], layer.stride
        seen = (height - height % down) * (width - width % across) / (height * width)
        if (height, width) == shape[1:] and seen < LEAST_SEEN:
            raise UserError(
                f"model.name: {name} cuts an image into patches of {down}x{across} pixels, so it would see "
                f"only {seen:.0%} of these {height}x{width} images. Use images of "
                f"{height + -height % down}x{width + -width % across} (dataset.image_size), or another model."
            )

    cutters = [
        layer
        for layer in model.modules()
        if isinstance(layer, nn.Conv2d) and layer.kernel_size == layer.stride != (1, 1)
        if layer.padding == (0, 0) and layer.in_channels == shape[0]
    ]
    if not cutters:
        return
    # By hooks, since some models pad or resize an image first.
    hooks = [layer.register_forward_pre_hook(check) for layer in cutters]
    training = model.training
    try:
        with torch.no_grad():
            model.eval()(torch.zeros(1, *shape))
    finally:
        model.train(training)
        for hook in hooks:
            hook.remove()


def _scaling_of_weights(settings: ModelSettings) -> Scaling | None:
    name, file = settings.name, settings.weights
    scaling, classes = IMAGENET, IMAGENET_CLASSES
    if name.startswith(hub.PREFIX) and (card := hub.card_of(name.removeprefix(hub.PREFIX))):
        scaling, classes = (tuple(card.mean), tuple(card.std)), card.num_classes
    if settings.pretrained or settings.scaling == "published":
        return scaling
    if file is None:
        return None
    # A run folder's model, or one of its site-models.
    folder = file.parent.parent if file.parent.name == "site-models" else file.parent
    if file.suffix == ".safetensors" and (file.name == "model.safetensors" or folder != file.parent):
        with suppress(OSError, ValueError, LookupError, TypeError):
            schema = json.loads((folder / "schema.json").read_bytes())
            return tuple(schema["mean"]), tuple(schema["std"])
    if name.startswith(hub.PREFIX):
        found = hub.classes_in(transfer.read_file(file), name.removeprefix(hub.PREFIX))
    elif name in resnet.BLOCKS:
        found = len(transfer.read_file(file).get("fc.weight", ()))
    else:
        return None
    # With a head of any other size, they have been trained on since, with a scaling that is not known.
    return scaling if found in (0, classes) else None


def _for_channels(values: tuple[float, ...], channels: int) -> tuple[float, ...]:
    """As the first layer's filters are adapted: summed for grey, and otherwise repeated."""
    return (fmean(values),) if channels == 1 else (values * channels)[:channels]
