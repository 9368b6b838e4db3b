"""Office-Caltech-10 (Gong et al. 2012): ten kinds of object, pictured by four sources that are its sites."""

import re

import numpy as np
import pandas as pd

from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.datasets.images.files import Parts, list_folder
from fairfl_flower.datasets.images.sets import ImageSet
from fairfl_flower.datasets.readers.unpacked import data_folder
from fairfl_flower.datasets.source import Source
from fairfl_flower.errors import UserError

IMAGE_SIZE = 96
SOURCES = ("amazon", "caltech", "dslr", "webcam")
# Class -> its folder in Caltech-256. Office-31's folders have the class's own name.
CLASSES = {
    "backpack": "003.backpack",
    "bike": "224.touring-bike",
    "calculator": "027.calculator",
    "headphones": "101.head-phones",
    "keyboard": "045.computer-keyboard",
    "laptop_computer": "127.laptop-101",
    "monitor": "046.computer-monitor",
    "mouse": "047.computer-mouse",
    "mug": "041.coffee-mug",
    "projector": "238.video-projector",
}


def _plain(name: str) -> str:
    return re.sub("[^a-z0-9]", "", name.lower())


_LABELS = {_plain(name): label for label, names in enumerate(CLASSES.items()) for name in names}
_SITES = {name: name for name in SOURCES} | dict.fromkeys(("caltech10", "256objectcategories"), "caltech")


def read(settings: DatasetSettings) -> Source:
    """Office-Caltech-10 (Saenko et al. 2010; Griffin et al. 2007; Gong et al. 2012): ten kinds of object.

    `path` holds the sites `amazon/`, `caltech/`, `dslr/` and `webcam/`, with a folder for each class. It may
    also hold Office-31 beside Caltech-256, which has been tested only on made-up files. Each site draws its
    own splits. `dslr` and `webcam` show each object in several pictures, which flatters their results.
    """
    listing = list_folder(data_folder(settings, "the folders amazon, caltech, dslr and webcam"))
    files = [parts for parts in listing.images if _site(parts) and _plain(parts[-2]) in _LABELS]
    sites = [_site(parts) for parts in files]
    if missing := [name for name in SOURCES if name not in sites]:
        raise UserError(
            f"dataset.path: {listing.root} has no images of {' or '.join(missing)}. Unpack the set there, so "
            f"that it has folders such as {missing[0]}/backpack."
        )
    labels = np.array([_LABELS[_plain(parts[-2])] for parts in files], np.int64)
    folders: dict[object, Parts] = {}
    for parts, cell in zip(files, zip(sites, labels, strict=True), strict=True):
        if (first := folders.setdefault(cell, parts[:-1])) != parts[:-1]:
            raise UserError(
                f"dataset.path: {listing.root} holds both {'/'.join(first)} and {'/'.join(parts[:-1])}. "
                "Name a folder with one copy of the set."
            )
    others = len(listing.images) - len(files)
    return Source(
        ImageSet.of_files(listing.paths(files)).decoded((3, *[settings.image_size or IMAGE_SIZE] * 2)),
        labels,
        tuple(CLASSES),
        details=pd.DataFrame({"source": sites}),
        site="source",
        notes=(f"Images outside the ten classes and four sources are left out: {others:,}.",) * bool(others),
    )


def _site(parts: Parts) -> str | None:
    """The nearest source above the class's folder: Office-31 has `images` between them."""
    return next(filter(None, (_SITES.get(_plain(part)) for part in reversed(parts[:-2]))), None)
