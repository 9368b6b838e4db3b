"""The data sets, cut or turned into frozen features so that a CPU can train on them hundreds of times."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import torch
from torch import nn

from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.datasets import read_source
from fairfl_flower.datasets.source import Source
from fairfl_flower.models import small
from fairfl_flower.models.hub import timm_model

SIMULATED_IMAGES, DIGITS_A_SITE = 12_000, 2_000
STORED = joblib.Memory(Path.home() / ".cache" / "fairfl-flower" / "standings", verbose=0)
IMAGENET_MEAN, IMAGENET_STD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


def rows_of(source: Source, kept: np.ndarray) -> Source:
    details = None if source.details is None else source.details[kept].reset_index(drop=True)
    inputs, labels, test = source.inputs[kept], source.labels[kept], source.test[kept]
    return replace(source, inputs=inputs, labels=labels, test=test, details=details)


def first_images(name: str, path: Path) -> Source:
    whole = read_source(DatasetSettings(name=name, path=path))
    return rows_of(whole, whole.test | (np.cumsum(~whole.test) <= SIMULATED_IMAGES))


@cache
def fashion_mnist(path: Path) -> Source:
    return first_images("fashion-mnist", path)


@cache
def mnist(path: Path) -> Source:
    return first_images("mnist", path)


@cache
@STORED.cache
def digits(path: Path) -> Source:
    """The first training and test images of each source, at 28 pixels."""
    whole = read_source(DatasetSettings(name="digits", path=path, task="without-synth-digits", image_size=28))
    place = whole.details.groupby([whole.details["source"], whole.test]).cumcount().to_numpy()
    return rows_of(whole, place < DIGITS_A_SITE)


def as_features(source: Source, features: torch.Tensor, details: pd.DataFrame) -> Source:
    """A channel for each feature, so that each is scaled by the training splits."""
    inputs = features.numpy()[..., None]
    return Source(inputs, source.labels, source.classes, details=details, site="site", patient=source.patient)


@cache
@STORED.cache
def office_caltech(path: Path) -> Source:
    """What a frozen ImageNet ResNet-18 makes of each image, at 96 pixels."""
    images = read_source(DatasetSettings(name="office-caltech", path=path, image_size=96))
    encoder = timm_model("resnet18.a1_in1k", images.inputs.shape[1:], classes=0, download=True).eval()
    with torch.no_grad():
        batches = torch.tensor(np.array(images.inputs)).split(64)
        features = torch.cat([encoder((each / 255 - IMAGENET_MEAN) / IMAGENET_STD) for each in batches])
    return as_features(images, features, pd.DataFrame({"site": images.details[images.site]}))


@cache
@STORED.cache
def ptb_xl(path: Path) -> Source:
    """Random filters as in ROCKET (Dempster et al. 2020): each one's peak, and how often it is high."""
    records = read_source(DatasetSettings(name="ptb-xl", path=path, site="device"))
    signals, draws = torch.tensor(np.array(records.inputs)), torch.Generator().manual_seed(0)
    features = []
    for dilation in (1, 2, 4, 8):
        filters = torch.randn(48, signals.shape[1], 9, generator=draws)
        filters *= torch.rand(48, signals.shape[1], 1, generator=draws) < 0.25
        found = torch.conv1d(signals, filters - filters.mean(dim=2, keepdim=True), dilation=dilation)
        peaks = found.topk(20).values.mean(dim=2).add(0.01).log()
        features += [peaks, (found > found.std(dim=2, keepdim=True) / 2).float().mean(dim=2)]
    details = records.details[["device", records.patient]].rename(columns={"device": "site"})
    return as_features(records, torch.cat(features, dim=1), details.reset_index(drop=True))


def normalised_linear(shape: tuple[int, ...], classes: int) -> nn.Module:
    """For FedBN, which needs a layer to keep at the sites."""
    return nn.Sequential(nn.BatchNorm1d(shape[0]), small.linear(shape, classes))
