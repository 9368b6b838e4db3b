"""DIGITS: four sources of digits, one a site, so that the sites differ in their features."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.datasets.images.sets import resized
from fairfl_flower.datasets.names import fold
from fairfl_flower.datasets.readers.digit_sets import CLASSES, read_mnist_m, read_synth_digits, read_usps
from fairfl_flower.datasets.readers.idx import read_mnist
from fairfl_flower.datasets.readers.unpacked import data_folder
from fairfl_flower.datasets.source import Source
from fairfl_flower.errors import UserError

STAND_IN_TASK = "without-synth-digits"
READERS = {
    "mnist-m": read_mnist_m,
    "mnist": read_mnist,
    "usps": read_usps,
    "synth-digits": read_synth_digits,
}


def read(settings: DatasetSettings) -> Source:
    """DIGITS: four sources of digits, each a site with its own test split.

    `path` holds the folders `MNIST`, `mnist_m`, `SynthDigits` and `usps`. MNIST-M is made from MNIST, so
    MNIST's rows are cut into equal blocks and no image appears at two sites. No source gives more rows than
    one block. `task: without-synth-digits` puts a third block, the site `mnist-2`, in place of SynthDigits.
    """
    root = data_folder(settings, "the folders MNIST, mnist_m, usps and SynthDigits")
    if settings.task and fold(settings.task) != STAND_IN_TASK:
        raise UserError(f"dataset.task: digits has no '{settings.task}'. Remove it, or use {STAND_IN_TASK}.")
    folders = _folders(root, [name for name in READERS if name != "synth-digits" or not settings.task])
    sources = {name: READERS[name](DatasetSettings(path=folder)) for name, folder in folders.items()}
    notes = []
    if settings.task:
        sources["mnist-2"] = sources["mnist"]
        notes.append("The site mnist-2 stands in for SynthDigits, with a second, disjoint part of MNIST.")
    parts = [
        (site, is_test, rows) for is_test in (False, True) for site, rows in _deal(sources, is_test).items()
    ]
    if not _follows_mnist(sources):
        notes.append(
            "MNIST-M's rows are not in MNIST's order, so its site may share handwriting with another."
        )
    shape = (3, *[settings.image_size or 32] * 2)
    sites, tests, sizes = zip(*((site, is_test, len(rows)) for site, is_test, rows in parts), strict=True)
    return Source(
        np.concatenate([resized(sources[site].inputs[rows], shape) for site, _, rows in parts]),
        np.concatenate([sources[site].labels[rows] for site, _, rows in parts]),
        CLASSES,
        test=np.repeat(tests, sizes),
        details=pd.DataFrame({"source": np.repeat(sites, sizes)}),
        site="source",
        notes=tuple(notes),
    )


def _folders(root: Path, names: list[str]) -> dict[str, Path]:
    def letters(name: str) -> str:
        return re.sub("[^a-z0-9]", "", fold(name))

    found = {letters(folder.name): folder for folder in sorted(root.iterdir()) if folder.is_dir()}
    if missing := [name for name in names if letters(name) not in found]:
        stand_in = f" Or set dataset.task: {STAND_IN_TASK}, to use more of MNIST in its place."
        raise UserError(
            f"dataset.path: {root} has no folder named {' or '.join(missing)}. Add the published files."
            + (stand_in if missing == ["synth-digits"] else "")
        )
    return {name: found[letters(name)] for name in names}


def _rows(source: Source, is_test: bool) -> np.ndarray:
    return np.flatnonzero(source.test == is_test)


def _deal(sources: dict[str, Source], is_test: bool) -> dict[str, np.ndarray]:
    """Each site's rows of one split.

    MNIST-M's image i is MNIST's image i on a photograph, so MNIST's rows are cut into equal blocks, one for
    each site that draws on them. No other source gives more rows than a block has.
    """
    sharing = [site for site in sources if site.startswith("mnist")]
    block = len(_rows(sources["mnist"], is_test)) // len(sharing)
    dealt = {}
    for site, source in sources.items():
        rows = _rows(source, is_test)
        if site in sharing:
            dealt[site] = rows[sharing.index(site) * block :][:block]
        else:
            dealt[site] = rows[np.linspace(0, len(rows), min(block, len(rows)), endpoint=False, dtype=int)]
    return dealt


def _follows_mnist(sources: dict[str, Source]) -> bool:
    for is_test in (False, True):
        ours, theirs = (sources[name].labels[_rows(sources[name], is_test)] for name in ("mnist-m", "mnist"))
        if not np.array_equal(ours[: len(theirs)], theirs[: len(ours)]):
            return False
    return True
