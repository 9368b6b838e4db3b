"""Networks that train in seconds on a CPU."""

import math
from itertools import pairwise

import torch
from torch import nn

from fairfl_flower.models.shapes import require_images


def linear(shape: tuple[int, ...], classes: int) -> nn.Module:
    """Logistic regression. Its loss is convex, so a random start would only add noise."""
    layer = nn.Linear(math.prod(shape), classes)
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return nn.Sequential(nn.Flatten(), layer)


def mlp(shape: tuple[int, ...], classes: int) -> nn.Module:
    return nn.Sequential(nn.Flatten(), *_dense(math.prod(shape), 128, 64, classes))


def lenet5(shape: tuple[int, ...], classes: int) -> nn.Module:
    """LeCun et al. 1998, with ReLU and max pooling."""
    require_images("lenet5", shape, smallest=12)
    channels, height, width = shape
    features = 16 * ((height // 2 - 4) // 2) * ((width // 2 - 4) // 2)
    blocks = [*_block(channels, 6, padding=2), *_block(6, 16, padding=0)]
    return _channels_last(nn.Sequential(*blocks, nn.Flatten(), *_dense(features, 120, 84, classes)))


def cnn(shape: tuple[int, ...], classes: int) -> nn.Module:
    """5x5 convolutions of 16 and 32 channels, then a dense layer of 128."""
    require_images("cnn", shape, smallest=4)
    channels, height, width = shape
    features = 32 * (height // 4) * (width // 4)
    blocks = [*_block(channels, 16, padding=2), *_block(16, 32, padding=2)]
    return _channels_last(nn.Sequential(*blocks, nn.Flatten(), *_dense(features, 128, classes)))


def _block(inputs: int, outputs: int, padding: int) -> list[nn.Module]:
    # Pooling before ReLU is the same function on a quarter of the values.
    return [nn.Conv2d(inputs, outputs, 5, padding=padding), nn.MaxPool2d(2), nn.ReLU()]


def _dense(*widths: int) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    return layers[:-1]


def _channels_last(model: nn.Module) -> nn.Module:
    return model.to(memory_format=torch.channels_last)
