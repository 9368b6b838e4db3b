"""A U-Net's decoder on the backbone of a classifier, so that masks can start from pretrained weights."""

from typing import Any

import torch
from torch import nn
from torch.nn.functional import interpolate

from fairfl_flower.errors import UserError
from fairfl_flower.models.decoders import FullDecoder, LightDecoder

ENCODER = "encoder."
# The light decoder passes over the finest map, which costs the most, unless fewer than these would be left.
FEWEST_MAPS = 3


class Segmenter(nn.Module):
    """The encoder gives its feature maps, finest first, through timm's `forward_intermediates`."""

    def __init__(
        self, encoder: Any, name: str, shape: tuple[int, ...], classes: int, light: bool = False
    ) -> None:
        super().__init__()
        if not hasattr(encoder, "forward_intermediates"):
            raise UserError(
                f"model.name: {name} has no feature maps to draw masks from. Use unet or resnet18."
            )
        encoder.reset_classifier(0)
        self.encoder, self.light = encoder, light
        self.decoder = (LightDecoder if light else FullDecoder)(self._tried(shape), classes)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.from_maps(self._maps(inputs), inputs)

    def from_maps(self, maps: list[torch.Tensor], inputs: torch.Tensor) -> torch.Tensor:
        """All that is left to compute once a frozen encoder's maps are stored."""
        return interpolate(self.decoder(maps), size=inputs.shape[2:], mode="bilinear")

    def get_classifier(self) -> nn.Module:
        """What `model.freeze` leaves to train."""
        return self.decoder

    def _maps(self, inputs: torch.Tensor) -> list[torch.Tensor]:
        """The last of each size. A transformer's all have one."""
        maps = self.encoder.forward_intermediates(inputs, intermediates_only=True)
        maps = [
            each
            for k, each in enumerate(maps)
            if k + 1 == len(maps) or each.shape[2:] != maps[k + 1].shape[2:]
        ]
        return maps[1:] if self.light and len(maps) > FEWEST_MAPS else maps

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
