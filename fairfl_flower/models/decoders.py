"""From an encoder's feature maps, finest first, to each pixel's logits at the finest map's size."""

from itertools import pairwise

import torch
from torch import nn
from torch.nn.functional import interpolate

# From the finest level down.
WIDTHS = (16, 32, 64, 128)


class FullDecoder(nn.Module):
    """A U-Net's: each map is joined whole to what comes up from the coarser ones."""

    def __init__(self, channels: list[int], classes: int) -> None:
        super().__init__()
        widths = _widths(channels)
        self.blocks = nn.ModuleList(
            _block(own + coarser, width)
            for own, coarser, width in zip(channels, [*widths[1:], 0], widths, strict=True)
        )
        self.head = nn.Conv2d(widths[0], classes, 1)
        favour_background(self.head)
        self.to(memory_format=torch.channels_last)

    def forward(self, maps: list[torch.Tensor]) -> torch.Tensor:
        features = self.blocks[-1](maps[-1])
        for block, skip in zip(list(self.blocks)[-2::-1], maps[-2::-1], strict=True):
            features = block(torch.cat([interpolate(features, size=skip.shape[2:]), skip], dim=1))
        return self.head(features)


class LightDecoder(nn.Module):
    """Each map is first narrowed by a 1x1 convolution, and added instead of joined."""

    def __init__(self, channels: list[int], classes: int) -> None:
        super().__init__()
        widths = _widths(channels)
        self.across = nn.ModuleList(nn.Conv2d(*sizes, 1) for sizes in zip(channels, widths, strict=True))
        self.up = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for fine, coarse in pairwise(widths))
        self.blocks = nn.ModuleList(_block(width, width) for width in widths)
        self.head = nn.Conv2d(widths[0], classes, 1)
        favour_background(self.head)
        self.to(memory_format=torch.channels_last)

    def forward(self, maps: list[torch.Tensor]) -> torch.Tensor:
        features = self.blocks[-1](self.across[-1](maps[-1]))
        for level in reversed(range(len(self.up))):
            coarser = interpolate(self.up[level](features), size=maps[level].shape[2:])
            features = self.blocks[level](self.across[level](maps[level]) + coarser)
        # Enlarging a few channels is several times faster in this layout.
        return self.head(features).contiguous()


def _widths(channels: list[int]) -> list[int]:
    return [WIDTHS[min(level, len(WIDTHS) - 1)] for level in range(len(channels))]


def _block(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.GroupNorm(8, outputs), nn.ReLU()
    )


def favour_background(head: nn.Conv2d) -> None:
    """Most pixels are background, and a bias would take hundreds of steps to learn it."""
    assert head.bias is not None
    nn.init.constant_(head.bias[1:], -2.5)
