"""A U-Net's decoder on the backbone of a classifier, so that masks can start from pretrained weights."""

from typing import Any

import torch
from torch import nn
from torch.nn.functional import interpolate

from fairfl_flower.errors import UserError

# Of the decoder, from the finest level down.
WIDTHS = (16, 32, 64, 128)
ENCODER = "encoder."


class Segmenter(nn.Module):
    """The encoder gives its feature maps, finest first, through timm's `forward_intermediates`."""

    def __init__(self, encoder: Any, name: str, shape: tuple[int, ...], classes: int) -> None:
        super().__init__()
        if not hasattr(encoder, "forward_intermediates"):
            raise UserError(
                f"model.name: {name} has no feature maps to draw masks from. Use unet or resnet18."
            )
        encoder.reset_classifier(0)
        self.encoder = encoder
        self.decoder = _Decoder(self._tried(shape), classes)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        logits = self.decoder(self._maps(inputs))
        return interpolate(logits, size=inputs.shape[2:], mode="bilinear")

    def get_classifier(self) -> nn.Module:
        """What `model.freeze` leaves to train."""
        return self.decoder

    def _maps(self, inputs: torch.Tensor) -> list[torch.Tensor]:
        """The last of each size. A transformer's all have one."""
        maps = self.encoder.forward_intermediates(inputs, intermediates_only=True)
        return [
            each
            for k, each in enumerate(maps)
            if k + 1 == len(maps) or each.shape[2:] != maps[k + 1].shape[2:]
        ]

    def _tried(self, shape: tuple[int, ...]) -> list[int]:
        """The maps' channels. Layers that lead to no map are fixed, as they would get no gradient."""
        parameters = [each for each in self.encoder.eval().parameters() if each.requires_grad]
        with torch.enable_grad():
            maps = self._maps(torch.zeros(1, *shape))
            gradients = torch.autograd.grad([each.sum() for each in maps], parameters, allow_unused=True)
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.requires_grad_(gradient is not None)
        self.encoder.train()
        return [each.shape[1] for each in maps]


class _Decoder(nn.Module):
    def __init__(self, channels: list[int], classes: int) -> None:
        super().__init__()
        widths = [WIDTHS[min(level, len(WIDTHS) - 1)] for level in range(len(channels))]
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(own + coarser, width, 3, padding=1, bias=False), nn.GroupNorm(8, width), nn.ReLU()
            )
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


def favour_background(head: nn.Conv2d) -> None:
    """Most pixels are background, and a bias would take hundreds of steps to learn it."""
    assert head.bias is not None
    nn.init.constant_(head.bias[1:], -2.5)
