"""Small data sets with findings or masks."""

import numpy as np
import pandas as pd
from PIL import Image

FINDINGS = ["effusion", "oedema", "mass"]
TRAINING = {"strategy.name": "fedavg", "training.optimizer": "adam", "training.batch_size": 16}
BRIEF = {"training.rounds": 2, "training.optimizer": "sgd"}
# tests/methods/test_task.py takes a task with several groups an example through all the others.
METHODS = ["mwr", "mwr-plus", "fedminmax", "fairfed", "incentive", "scaffold", "alone", "pooled"]


def patients(count=400, seed=0):
    """Each finding follows one measurement. A fifth of the masses are not known."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(count, 3)).round(3)
    present = values + rng.normal(scale=0.7, size=values.shape) > [0.3, 0.6, 0.9]
    rows = pd.DataFrame(values, columns=["x", "y", "z"]).assign(
        **dict(zip(FINDINGS, present.T.astype(int), strict=True)),
        sex=rng.choice(["F", "M"], count),
        ward=rng.choice(["a", "b"], count),
        part=rng.choice(["train", "validation", "test"], count, p=[0.5, 0.1, 0.4]),
    )
    rows.loc[rng.random(count) < 0.2, "mass"] = -1
    return rows


def findings_settings(path):
    dataset = {"name": "csv", "path": str(path), "findings": FINDINGS, "site": "ward", "split": "part"}
    return TRAINING | {"dataset": dataset | {"groups": ["sex"]}, "model.name": "linear", "training.lr": 0.1}


def disc(size, x, y, radius):
    down, across = np.indices(size)
    return ((across - x) ** 2 + (down - y) ** 2 < radius**2).astype(np.uint8)


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)


def scans(folder, count=24, size=(16, 16)):
    """Bright discs at two sites. Every fourth image has none. Gives the masks by the images' paths."""
    rng, masks = np.random.default_rng(0), {}
    for site in ("north", "south"):
        for k in range(count):
            split = "test" if k >= count - 8 else "train"
            mask = disc(size, *rng.uniform(4, 12, 2), rng.uniform(1.5, 5) * bool(k % 4))
            name = f"{site}/{split}/images/{k}.png"
            save(folder / name, (mask * 150 + rng.integers(0, 80, size)).astype(np.uint8))
            save(folder / f"{site}/{split}/masks/{k}_mask.png", mask * 255)
            masks[name] = mask
    return masks


def masks_settings(path):
    dataset = {"name": "image-folder", "path": str(path), "masks": "masks", "site": "folder"}
    return TRAINING | {"dataset": dataset, "model.name": "tests.tasks.made:pixelwise", "training.lr": 0.3}


def pixelwise(shape, classes):
    from torch import nn

    return nn.Conv2d(shape[0], classes, 1)
