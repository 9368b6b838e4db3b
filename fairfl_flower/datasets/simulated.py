"""The simulated federation's data, read once in each process."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from pathlib import Path
from typing import Any

from fairfl_flower.config import Experiment
from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.datasets import read_source
from fairfl_flower.datasets.names import column_key, distinct, fold, places
from fairfl_flower.datasets.problems import Problems
from fairfl_flower.datasets.source import Source
from fairfl_flower.datasets.splitting.folds import in_fold
from fairfl_flower.datasets.splitting.splits import SiteData, split_into_sites
from fairfl_flower.errors import suggestion

_reading_once = ContextVar("reading once", default=False)


def simulated_sites(experiment: Experiment, *, fresh: bool = False) -> dict[str, SiteData]:
    """Every site's data, in order. `fresh` reads the files again, as each new run must."""
    if fresh and not _reading_once.get():
        _forget()
    keys: dict[str, Any] = dict.fromkeys(("seed", "dataset", "clients"), True)
    if experiment.model.continue_from:
        keys |= {"model": {"continue_from"}, "privacy": {"epsilon", "unit"}}
    settings = experiment.model_dump_json(include=keys, exclude={"dataset": {"fold"}})
    return _load_fold(settings, experiment.dataset.fold)


@contextmanager
def reading_once() -> Iterator[None]:
    """Around runs that begin together. They, and their forks, share one reading of the files."""
    _forget()
    token = _reading_once.set(True)
    try:
        yield
    finally:
        _reading_once.reset(token)


def _forget() -> None:
    for cached in (_read, _load, _load_fold):
        cached.cache_clear()


def own_site(experiment: Experiment, name: str, path: Path | None) -> SiteData:
    """A site that holds all the data at `path`."""
    dataset = experiment.dataset.model_copy(update={"path": path})
    own = experiment.model_copy(update={"dataset": dataset})
    return split_into_sites(read_source(dataset), own, whole=name)[name]


@lru_cache(maxsize=1)
def _load_fold(settings: str, fold: int | None) -> dict[str, SiteData]:
    return in_fold(_load(settings), Experiment.model_validate_json(settings).in_fold(fold).dataset)


@lru_cache(maxsize=1)
def _load(settings: str) -> dict[str, SiteData]:
    experiment = Experiment.model_validate_json(settings)
    dataset = experiment.dataset
    with Problems() as problems:
        sites = {} if dataset.sites else split_into_sites(_read(dataset.model_dump_json()), experiment)
        for name in dataset.sites:
            with problems.noting(f"{name}: "):
                own = dataset.at_site(name)
                sites[name] = own_site(experiment.model_copy(update={"dataset": own}), name, own.path)
        if not problems:
            problems += _unknown_classes(experiment, sites)
            problems += _unknown_columns(experiment, sites) if dataset.sites else []
        problems += _unsuited_sensors(sites)
        problems += _shared_patients(sites) if dataset.sites else []
    return sites


@lru_cache(maxsize=1)
def _read(dataset: str) -> Source:
    """Apart from the splitting, which each seed does anew."""
    return read_source(DatasetSettings.model_validate_json(dataset))


def _unknown_classes(experiment: Experiment, sites: Mapping[str, SiteData]) -> Iterator[str]:
    classes = distinct(name for names in {data.source.classes for data in sites.values()} for name in names)
    for name in experiment.dataset.rare_classes:
        if places([name], classes) == [-1]:
            yield f"dataset.rare_classes: there is no class '{name}'. {suggestion(name, sorted(classes))}"


def _unknown_columns(experiment: Experiment, sites: Mapping[str, SiteData]) -> Iterator[str]:
    """A site's own key must name a column of that site, and a key for all must name one of some site."""
    from fairfl_flower.datasets.tables.columns import no_column
    from fairfl_flower.datasets.tables.own_table import absent_columns

    dataset = experiment.dataset
    everywhere: dict[str, None] = {}
    for name, own in dataset.site_sources.items():
        details = sites[name].source.details
        # A table that lists images keeps its label apart.
        columns = [dataset.label or "label", *(() if details is None else details.columns)]
        everywhere |= dict.fromkeys(columns)
        for key, column in absent_columns(own, columns):
            yield no_column(f"dataset.sites.{name}.{key}", column, distinct(columns))
    spellings = {column_key(column): column for column in everywhere}
    for key, column in absent_columns(dataset, list(spellings.values())):
        if key != "categorical":
            yield no_column(f"dataset.{key}", column, spellings.values())


def _unsuited_sensors(sites: Mapping[str, SiteData]) -> Iterator[str]:
    for name, data in sites.items():
        if (kind := data.source.kind) != "image":
            for key in data.sensor.model_dump(exclude_defaults=True, exclude={"noise_std"}):
                yield f"clients.devices.{name}.{key} is for images, and this data is a {kind}. Use noise_std."
        elif not data.source.has_pixel_range and data.sensor.model_dump(exclude_defaults=True):
            yield f"clients.devices.{name}: a sensor needs pixels from 0 to 1. Rescale them in the loader."


def _shared_patients(sites: Mapping[str, SiteData]) -> Iterator[str]:
    homes: dict[str, str] = {}
    for name, data in sites.items():
        ids = data.layout.patients.names if data.layout.patients else ()
        if shared := [patient for patient in ids if homes.setdefault(fold(patient), name) != name]:
            yield (
                f"dataset.sites: {len(shared):,} patients of {name} are also at another site, such as "
                f"'{shared[0]}' at {homes[fold(shared[0])]}. Keep each at one site, or, if these are "
                "different people, start every id with its site's name."
            )
