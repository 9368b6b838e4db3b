"""The papers' data, cut or precomputed so that a CPU can run them many times."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import nn

from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.datasets import read_source
from fairfl_flower.datasets.source import Source
from fairfl_flower.models.hub import timm_model

BACKBONE = "resnet18.a1_in1k"
# ImageNet's, averaged over the colours.
GREY_MEAN, GREY_STD = 0.449, 0.226


@cache
def equal_digits(path: Path) -> Source:
    """DIGITS at 28 px. As in the paper the sites are of one size, that of the smallest."""
    whole = read_source(DatasetSettings(name="digits", path=path, task="without-synth-digits", image_size=28))
    assert whole.details is not None
    assert whole.test is not None
    sites, train = whole.details["source"], ~whole.test
    kept = whole.test | (sites.groupby([sites, train]).cumcount() < sites[train].value_counts().min())
    return replace(
        whole,
        inputs=whole.inputs[kept],
        labels=whole.labels[kept],
        test=whole.test[kept],
        details=whole.details[kept].reset_index(drop=True),
    )


@cache
def nih_features(path: Path) -> Source:
    """What a frozen ImageNet ResNet-18 makes of each X-ray. It needs no training, so it is run once."""
    images = read_source(DatasetSettings(name="nih-chest-xray", path=path))
    backbone = timm_model(BACKBONE, images.inputs.shape[1:], classes=0, download=True).eval()
    batches = (torch.tensor(images.inputs[k : k + 64]) / 255 for k in range(0, len(images.labels), 64))
    with torch.no_grad():
        features = np.concatenate([backbone((batch - GREY_MEAN) / GREY_STD) for batch in batches])
    # One test set of whole patients for all sites: a site's own would share its skew, and reward it.
    assert images.details is not None
    patients = images.details["patient"]
    test = patients.isin(patients.drop_duplicates().sample(frac=0.2, random_state=0)).to_numpy()
    features = (features - features[~test].mean(axis=0)) / (features[~test].std(axis=0) + 1e-6)
    # As a signal of one channel, since a table's 512 encodings would outweigh the model in every message.
    return Source(features[:, None], images.labels, images.classes, test=test, notes=images.notes)


def head(shape: tuple[int, ...], classes: int) -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(shape[1], classes))
