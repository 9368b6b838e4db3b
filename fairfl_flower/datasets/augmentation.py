"""`training.augment`: torchvision's changes to training images. A mask moves with its image."""

from collections.abc import Collection

import numpy as np
import torch

from fairfl_flower.config.targets import MASKS
from fairfl_flower.datasets.examples import Batch
from fairfl_flower.datasets.inputs import per_channel, scaled
from fairfl_flower.datasets.schema import Schema

# The most, either way: in degrees, as a share of the side, and as a share of the value.
ROTATION, SHIFT, ZOOM, COLOUR = 15, 0.1, 0.15, 0.2


def augmented(batch: Batch, schema: Schema, steps: Collection[str], rng: np.random.Generator) -> Batch:
    """Each example has draws of its own. Its groups stay those of the original."""
    if not steps:
        return batch
    has_masks, inputs = schema.task == MASKS, batch.inputs
    pixels = inputs * per_channel(schema.std, inputs) + per_channel(schema.mean, inputs)
    images, masks = [], []
    for k, image in enumerate(pixels):
        image, *mask = _moved([image, *([batch.labels[k][None]] if has_masks else [])], steps, rng)
        images.append(_recoloured(image, rng) if "colour" in steps else image)
        masks += mask
    return Batch(
        scaled(schema, torch.stack(images)), torch.cat(masks) if has_masks else batch.labels, batch.groups
    )


def _moved(
    layers: list[torch.Tensor], steps: Collection[str], rng: np.random.Generator
) -> list[torch.Tensor]:
    """An image and any mask. What comes in from outside is black, and background."""
    # Only now: importing it takes seconds.
    from torchvision.transforms.v2 import InterpolationMode, functional

    for step, flip in (("flip", functional.horizontal_flip), ("flip-vertical", functional.vertical_flip)):
        if step in steps and rng.random() < 0.5:
            layers = [flip(each) for each in layers]
    if not any(step in steps for step in ("rotate", "shift", "zoom")):
        return layers
    angle, across, down, zoom = rng.uniform(-1, 1, 4).tolist()
    height, width = layers[0].shape[1:]
    shift = SHIFT * ("shift" in steps)
    return [
        functional.affine(
            each,
            angle=angle * ROTATION * ("rotate" in steps),
            translate=[across * shift * width, down * shift * height],
            scale=1 + zoom * ZOOM * ("zoom" in steps),
            shear=[0.0],
            interpolation=mode,
        )
        for each, mode in zip(layers, (InterpolationMode.BILINEAR, InterpolationMode.NEAREST), strict=False)
    ]


def _recoloured(image: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
    from torchvision.transforms.v2 import functional

    brightness, contrast, saturation = rng.uniform(1 - COLOUR, 1 + COLOUR, 3).tolist()
    image = functional.adjust_contrast(functional.adjust_brightness(image, brightness), contrast)
    return functional.adjust_saturation(image, saturation)
