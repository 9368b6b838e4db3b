"""What a simulated sensor does to images."""

import math
from functools import lru_cache

import torch
from torch.nn.functional import interpolate, pad

from fairfl_flower.config.clients import Sensor


def sense(pixels: torch.Tensor, sensor: Sensor, generator: torch.Generator | None = None) -> torch.Tensor:
    """A batch of images in [0, 1], as the sensor delivers it: optics, then noise, then compression."""
    if sensor.blur or sensor.resolution < 1 or sensor.brightness != 1:
        pixels = _optics(pixels, sensor)
    if sensor.noise_std:
        noise = torch.randn(pixels.shape, generator=generator, device=pixels.device)
        pixels = noise.mul_(sensor.noise_std).add_(pixels).clamp_(0, 1)
    if sensor.jpeg_quality:
        from torchvision.transforms.v2.functional import jpeg

        pixels = jpeg((pixels * 255).round().to("cpu", torch.uint8), sensor.jpeg_quality).to(pixels) / 255
    return pixels


def describe(sensor: Sensor) -> str:
    changes = [f"{key} {value:g}" for key, value in sensor.model_dump(exclude_defaults=True).items()]
    return ", ".join(changes) or "clean"


def _optics(pixels: torch.Tensor, sensor: Sensor) -> torch.Tensor:
    size = list(pixels.shape[-2:])
    if sensor.blur:
        rows, columns = (_blur_matrix(side, sensor.blur).to(pixels) for side in size)
        pixels = rows @ pixels @ columns.T
    if sensor.resolution < 1:
        for sides in ([max(round(side * sensor.resolution), 1) for side in size], size):
            pixels = interpolate(pixels, sides, mode="bilinear", antialias=True)
    return (pixels * sensor.brightness).clamp_(0, 1)


@lru_cache(maxsize=16)
def _blur_matrix(side: int, std: float) -> torch.Tensor:
    """A Gaussian filter along one side, cut at three standard deviations and mirrored at the edges."""
    reach = min(math.ceil(3 * std), side - 1)
    kernel = (torch.arange(-reach, reach + 1) / std).square().mul(-0.5).softmax(dim=0)
    mirrored = pad(torch.eye(side), (reach, reach), mode="reflect")
    return (mirrored.unfold(1, len(kernel), 1) @ kernel).T
