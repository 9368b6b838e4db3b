"""The list of patients of a simulated run that kept none, made again from its data."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from fairfl_flower.datasets.examples import Examples
from fairfl_flower.datasets.schema import agree, describe
from fairfl_flower.datasets.simulated import simulated_sites
from fairfl_flower.datasets.splitting.rosters import enrol_apart, listings_of, roster_of
from fairfl_flower.datasets.splitting.splits import SiteData
from fairfl_flower.errors import UserError
from fairfl_flower.runtime.earlier import EarlierRun


def rebuild_roster(path: Path) -> None:
    """Nothing is written unless the data, split as the run's settings say, is shown to be what it had."""
    with suppress(UserError):
        if roster_of(path):
            return
        run = EarlierRun.open(path)
        experiment = run.folder.experiment
        # A private split was drawn in secret, and a continued one followed a list that is lost too.
        if experiment.privacy.epsilon is None and not (
            experiment.model.continue_from or run.folder.is_deployed
        ):
            sites = simulated_sites(experiment, fresh=True)
            if _are_the_same(run, sites):
                enrol_apart(path, listings_of(sites.values(), run.folder.experiment_id or "rebuilt"))


def _are_the_same(run: EarlierRun, sites: Mapping[str, SiteData]) -> bool:
    """By each site's sizes and test groups, and by the training split's means and spreads."""
    experiment, recorded = run.folder.experiment, run.summary["sites"]
    if list(sites) != list(recorded):
        return False
    for name, data in sites.items():
        sizes = Examples.of(data, "test", run.schema).group_sizes
        told = [cell["n"] for cell in recorded[name]["groups"].values()]
        tests_alike = all(n in (None, size) for n, size in zip(told, sizes, strict=True))
        if len(data.rows["train"]) != recorded[name]["training_examples"] or not (
            tests_alike or experiment.dataset.cross_validates
        ):
            return False
    described = {name: describe(data, experiment.privacy.min_count) for name, data in sites.items()}
    # A table of categories alone has no figure that another order of its rows would change.
    if run.schema.features and all(each.categories for each in run.schema.features):
        return False
    if stored := run.folder.descriptions:
        return all(name in stored and stored[name].of_same_data(each) for name, each in described.items())
    agreed = agree(described)
    return agreed.shape == run.schema.shape and np.allclose(
        [agreed.mean, agreed.std], [run.schema.mean, run.schema.std], rtol=1e-9, atol=0
    )
