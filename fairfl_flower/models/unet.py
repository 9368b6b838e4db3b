"""A U-Net (Ronneberger et al. 2015), which draws a mask or classifies through a head.

That head reads each decoder channel's largest value, so one small lesion can decide the class.
"""

from itertools import pairwise

import torch
from torch import nn
from torch.nn.functional import interpolate, max_pool2d

from fairfl_flower.models.decoders import favour_background
from fairfl_flower.models.shapes import require_images

WIDTHS = (16, 32, 64, 128)


def unet(shape: tuple[int, ...], classes: int, draws_masks: bool = False) -> nn.Module:
    require_images("unet", shape, smallest=2 ** (len(WIDTHS) - 1))
    return UNet(shape[0], classes, draws_masks).to(memory_format=torch.channels_last)


class UNet(nn.Module):
    def __init__(self, channels: int, classes: int, draws_masks: bool = False) -> None:
        super().__init__()
        self.stem = _block(channels, WIDTHS[0])
        self.down = nn.ModuleList(_block(fine, coarse) for fine, coarse in pairwise(WIDTHS))
        self.up = nn.ModuleList(_block(coarse + fine, fine) for coarse, fine in pairwise(WIDTHS[::-1]))
        self.head = nn.Conv2d(WIDTHS[0], classes, 1) if draws_masks else nn.Linear(WIDTHS[0], classes)
        if isinstance(self.head, nn.Conv2d):
            favour_background(self.head)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        features, skips = self.stem(inputs), []
        for block in self.down:
            skips.append(features)
            features = block(max_pool2d(features, 2))
        for block, skip in zip(self.up, reversed(skips), strict=True):
            features = block(torch.cat([interpolate(features, size=skip.shape[2:]), skip], dim=1))
        return self.head(features if isinstance(self.head, nn.Conv2d) else features.amax((2, 3)))


def _block(inputs: int, outputs: int) -> nn.Module:
    layers: list[nn.Module] = []
    for channels in (inputs, outputs):
        layers += [nn.Conv2d(channels, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers)
