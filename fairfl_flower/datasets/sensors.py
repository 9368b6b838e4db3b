"""What a simulated sensor does to images."""

import math

import torch

from fairfl_flower.config.clients import Sensor


def sense(pixels: torch.Tensor, sensor: Sensor, generator: torch.Generator) -> torch.Tensor:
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
    from torchvision.transforms.v2 import functional

    size = list(pixels.shape[-2:])
    if sensor.blur:
        kernel = [2 * min(math.ceil(3 * sensor.blur), side - 1) + 1 for side in reversed(size)]
        pixels = functional.gaussian_blur(pixels, kernel, [sensor.blur, sensor.blur])
    if sensor.resolution < 1:
        coarse = [max(round(side * sensor.resolution), 1) for side in size]
        pixels = functional.resize(functional.resize(pixels, coarse), size)
    return functional.adjust_brightness(pixels, sensor.brightness)
