"""Pictures of what each simulated sensor does, for the report."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import interpolate

from fairfl_flower.config import Experiment
from fairfl_flower.config.clients import Sensor
from fairfl_flower.datasets.sensors import describe, sense
from fairfl_flower.datasets.splitting.splits import SiteData
from fairfl_flower.storage import save_state

IMAGES, MAX_SENSORS, MAX_SIDE = 6, 12, 128
# Public sets that show no patient.
HARMLESS = ("toy-digits", "mnist", "fashion-mnist", "cifar10", "usps", "mnist-m", "synth-digits", "digits")


def may_show_examples(experiment: Experiment) -> bool:
    """Never under a privacy budget, which does not cover them."""
    asked = experiment.runtime.show_examples
    wanted = experiment.dataset.name in HARMLESS if asked is None else asked
    return wanted and experiment.privacy.epsilon is None


def save_sensor_samples(path: Path, sites: Mapping[str, SiteData]) -> None:
    """The same training images through each distinct sensor. With only clean sensors, no data is copied."""
    users: dict[Sensor, list[str]] = {Sensor(): []}
    for site, data in sites.items():
        users.setdefault(data.sensor, []).append(site)
    first = next(iter(sites.values()))
    if len(users) == 1 or len(first.source.inputs.shape) != 4:
        return
    rows = first.rows["train"]
    one_of_each_class = rows[np.unique(first.source.labels[rows], return_index=True)[1]][:IMAGES]
    pixels = torch.from_numpy(first.source.inputs[one_of_each_class])
    pixels = pixels / 255 if pixels.dtype == torch.uint8 else pixels.float()
    samples = []
    for sensor, names in list(users.items())[:MAX_SENSORS]:
        sensed = sense(pixels, sensor, torch.Generator().manual_seed(0))
        if (side := max(sensed.shape[2:])) > MAX_SIDE:
            sensed = interpolate(sensed, scale_factor=MAX_SIDE / side)
        images = (sensed.clamp(0, 1) * 255).round().to(torch.uint8).numpy()
        samples.append({"sites": names, "sensor": describe(sensor), "images": images})
    save_state(path, "sensor samples", {"samples": samples})
