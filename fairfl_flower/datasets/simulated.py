"""The simulated federation's data, read once in each process."""

from functools import lru_cache

from fairfl_flower.config import Experiment
from fairfl_flower.datasets import read_source
from fairfl_flower.datasets.splits import SiteData, split_into_sites


def simulated_sites(experiment: Experiment, *, fresh: bool = False) -> dict[str, SiteData]:
    """Every site's data, in order. `fresh` reads the files again, as each new run must."""
    if fresh:
        _load.cache_clear()
    return _load(experiment.model_dump_json(include={"seed", "dataset", "clients"}))


@lru_cache(maxsize=1)
def _load(settings: str) -> dict[str, SiteData]:
    experiment = Experiment.model_validate_json(settings)
    return split_into_sites(read_source(experiment.dataset), experiment)
