"""Privacy settings that will run, but will not do what the user expects."""

import math
from collections.abc import Iterator, Mapping

from fairfl_flower.clients.private_release import least_shown
from fairfl_flower.config import Experiment
from fairfl_flower.datasets.examples import Examples
from fairfl_flower.datasets.schema import Schema
from fairfl_flower.datasets.splitting.splits import SiteData
from fairfl_flower.privacy.exposure import patient_exposure
from fairfl_flower.privacy.plan import counts_of, plan_statistics
from fairfl_flower.privacy.units import Owners, group_sizes
from fairfl_flower.strategies import composition_of


def patient_warnings(experiment: Experiment, sites: Mapping[str, SiteData]) -> Iterator[str]:
    privacy = experiment.privacy
    if privacy.epsilon is not None:
        for site, data in sites.items():
            exposure = patient_exposure(data, privacy.epsilon, privacy.delta, privacy.unit)
            yield from (f"{site}: {each}" for each in exposure)


def privacy_warnings(experiment: Experiment, sites: Mapping[str, SiteData], schema: Schema) -> Iterator[str]:
    privacy, composition = experiment.privacy, composition_of(experiment.strategy)
    if privacy.likelihood_epsilon is not None and not composition.releases_likelihoods:
        yield f"privacy.likelihood_epsilon does nothing: {experiment.strategy.name} sends no likelihoods."
    if privacy.withhold_results and any(data.shares_test_set for data in sites.values()):
        yield (
            "privacy.withhold_results leaves this run without test results: the sites share one test set, "
            "whose copies are never pooled. The validation curves remain."
        )
    for key in ("audit", "comparator") if privacy.withhold_results else ():
        if getattr(experiment.dataset, key):
            yield f"dataset.{key} does nothing with privacy.withhold_results: its counts stay at the sites."
    if privacy.epsilon is None:
        for key in privacy.model_dump(include={"delta", "max_grad_norm"}, exclude_defaults=True):
            yield f"privacy.{key} does nothing without privacy.epsilon: the model updates are not private."
        return
    units = "patients" if privacy.unit == "patient" else "examples"
    largest = max(len(Owners.of(data, data.rows["train"], privacy.unit)) for data in sites.values())
    if privacy.delta * largest > 1:
        yield f"privacy.delta is over 1 / {largest:,}, one site's {units}, so it promises little. Lower it."
    for charge in plan_statistics(experiment, composition.halves.planned):
        if charge.what == counts_of(charge.split):
            least = math.ceil(least_shown(charge.noise_multiplier))
            splits = (Examples.of(data, charge.split, schema) for data in sites.values())
            sizes = [n for each in splits for n in group_sizes(each, privacy.unit) if n]
            if small := sum(n < least for n in sizes):
                yield (
                    f"privacy.epsilon: in the {charge.what}, a group needs about {least:,} {units} to stand "
                    f"out from the noise. {small:,} of the sites' {len(sizes):,} groups have fewer, and will "
                    "mostly be withheld."
                )
