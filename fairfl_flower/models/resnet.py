"""Residual networks (He et al. 2016) over images or signals.

Layers, names and initialisation follow torchvision's, so its weights and timm's load. Unlike there, nothing
is computed in place, which per-example gradients cannot follow.
"""

import torch
from torch import nn

from fairfl_flower.models.shapes import require_images, require_signals

# Up to this side, the ImageNet stem's fourfold reduction would leave too little of an image.
SMALL_IMAGE = 64
BLOCKS = {"resnet18": (2, 2, 2, 2), "resnet34": (3, 4, 6, 3)}
# By the number of axes that an example has after its channels.
CONVOLUTION: dict[int, type[nn.Conv1d | nn.Conv2d]] = {1: nn.Conv1d, 2: nn.Conv2d}
NORM = {1: nn.BatchNorm1d, 2: nn.BatchNorm2d}
MAX_POOL = {1: nn.MaxPool1d, 2: nn.MaxPool2d}


def resnet18(shape: tuple[int, ...], classes: int) -> nn.Module:
    return standard("resnet18", shape, classes)


def resnet34(shape: tuple[int, ...], classes: int) -> nn.Module:
    return standard("resnet34", shape, classes)


def standard(name: str, shape: tuple[int, ...], classes: int, *, imagenet_stem: bool = False) -> nn.Module:
    require_images(name, shape)
    small = max(shape[1:]) <= SMALL_IMAGE and not imagenet_stem
    return ResNet(shape, classes, BLOCKS[name], width=64, small_stem=small)


def resnet8(shape: tuple[int, ...], classes: int) -> nn.Module:
    """The paper's CIFAR network at its smallest: one block each of 16, 32 and 64 channels."""
    require_images("resnet8", shape)
    return ResNet(shape, classes, (1, 1, 1), width=16, small_stem=max(shape[1:]) <= SMALL_IMAGE)


def resnet18_1d(shape: tuple[int, ...], classes: int) -> nn.Module:
    require_signals("resnet18-1d", shape)
    return ResNet(shape, classes, BLOCKS["resnet18"], width=64, small_stem=False)


def resnet8_1d(shape: tuple[int, ...], classes: int) -> nn.Module:
    """For a few thousand records or fewer: one block each of 32, 64 and 128 channels."""
    require_signals("resnet8-1d", shape)
    return ResNet(shape, classes, (1, 1, 1), width=32, small_stem=False)


class ResNet(nn.Module):
    def __init__(
        self, shape: tuple[int, ...], classes: int, blocks: tuple[int, ...], *, width: int, small_stem: bool
    ) -> None:
        super().__init__()
        axes = len(shape) - 1
        kernel, stride = (3, 1) if small_stem else (7, 2)
        self.conv1 = _convolution(axes, shape[0], width, kernel, stride)
        self.bn1 = NORM[axes](width)
        self.maxpool = nn.Identity() if small_stem else MAX_POOL[axes](3, stride=2, padding=1)
        self.stages = [f"layer{number + 1}" for number in range(len(blocks))]
        for stage, count in zip(self.stages, blocks, strict=True):
            stride = 1 if stage == "layer1" else 2
            first = Block(axes, width, stride)
            width *= stride
            self.add_module(stage, nn.Sequential(first, *(Block(axes, width, 1) for _ in range(count - 1))))
        self.fc: nn.Module = nn.Linear(width, classes)
        if axes == 2:
            self.to(memory_format=torch.channels_last)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        features = self.maxpool(self.bn1(self.conv1(inputs))).relu()
        for stage in self.stages:
            features = self.get_submodule(stage)(features)
        return self.fc(features.flatten(2).mean(2))

    # As timm's models have them, for a `Segmenter`.

    def reset_classifier(self, classes: int) -> None:
        """The fourth stage goes too. A U-Net halves an image four times, and the third has done that."""
        self.fc = nn.Identity()
        if len(self.stages) > 3:
            delattr(self, self.stages.pop())

    def forward_intermediates(self, inputs: torch.Tensor, intermediates_only: bool) -> list[torch.Tensor]:
        maps = [self.bn1(self.conv1(inputs)).relu()]
        features = self.maxpool(maps[0])
        for stage in self.stages:
            maps.append(features := self.get_submodule(stage)(features))
        return maps


class Block(nn.Module):
    """A stride of 2 halves the size and doubles the channels."""

    def __init__(self, axes: int, inputs: int, stride: int) -> None:
        super().__init__()
        outputs = inputs * stride
        self.conv1 = _convolution(axes, inputs, outputs, 3, stride)
        self.bn1 = NORM[axes](outputs)
        self.conv2 = _convolution(axes, outputs, outputs, 3, 1)
        self.bn2 = NORM[axes](outputs)
        self.downsample = (
            nn.Identity()
            if stride == 1
            else nn.Sequential(_convolution(axes, inputs, outputs, 1, stride), NORM[axes](outputs))
        )

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        hidden = self.bn1(self.conv1(inputs)).relu()
        return (self.bn2(self.conv2(hidden)) + self.downsample(inputs)).relu()


def _convolution(axes: int, inputs: int, outputs: int, kernel: int, stride: int) -> nn.Module:
    layer = CONVOLUTION[axes](inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
    nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    return layer
