"""What a site's epsilon does not protect in its own data. For its operator's eyes, never the server's."""

from collections.abc import Iterator

import numpy as np

from fairfl_flower.config.privacy import SiteLimits, Unit
from fairfl_flower.config.targets import LABEL
from fairfl_flower.datasets.names import fold, some
from fairfl_flower.datasets.splitting.splits import SiteData, crossing_splits
from fairfl_flower.privacy.accounting import epsilon_for_several, epsilon_of
from fairfl_flower.privacy.ledger import Entries
from fairfl_flower.privacy.units import Owners

# A name that fewer records hold points at those few.
FEW = 10


def patient_exposure(data: SiteData, epsilon: float, delta: float, unit: Unit) -> Iterator[str]:
    if not (patients := data.layout.patients) or not len(data.pool):
        return
    records = np.bincount(patients.codes[data.pool])
    if (most := int(records.max())) > 1 and unit == "record":
        theirs = round(epsilon_for_several(most, epsilon, delta), 1)
        yield (
            f"Epsilon {epsilon:g} protects a record, not a patient, and {(records > 1).sum():,} patients "
            f"have several. A patient with {most:,} records has about {theirs:,g}. To protect people, set "
            "privacy.unit: patient."
        )
    if len(crossing := np.unique(patients.codes[data.pool][crossing_splits(data.layout)[data.pool]])):
        outcome = (
            "Each stays in test, or else validation, and their other records are left out."
            if unit == "patient"
            else "Under privacy.epsilon no record may move another, so they stay there and flatter the "
            "results. Put each in one split."
        )
        yield f"{len(crossing):,} patients are in more than one of the given splits. {outcome}"


def ledger_exposure(entries: Entries, limits: SiteLimits) -> Iterator[str]:
    """At a site whose budget is now for patients."""
    if by_record := [run.charges for run in entries.runs.values() if run.unit == "record"]:
        spent = epsilon_of(by_record, limits.delta)
        yield (
            f"The ledger holds runs that protected records, of epsilon {spent:.3g} in all. "
            "They count against the budget, but a patient with several records lost more to them."
        )


def name_exposure(data: SiteData, limits: SiteLimits) -> Iterator[str]:
    """The names that are sent as they are, and that few records or patients hold."""

    source = data.source
    owners = Owners.of(data, np.arange(len(source.labels)), limits.unit).of_record

    def rare(names: tuple[str, ...], codes: np.ndarray, rows: np.ndarray | slice = slice(None)) -> list[str]:
        codes = np.unique([codes, owners[rows]], axis=1)[0]
        counts = np.bincount(codes[codes >= 0], minlength=len(names))
        return [name for name, count in zip(names, counts, strict=True) if 0 < count < FEW]

    told = f"Under {FEW} {limits.unit}s have {{}}, and the server is told that without noise. List {{}}."
    # The names of findings' columns, and of the masks' classes, rest on no record.
    rows, held = (source.truth == 1).nonzero() if source.names_findings else (slice(None), source.labels)
    if (
        (source.task == LABEL or source.names_findings)
        and not limits.classes
        and (classes := rare(source.classes, held, rows))
    ):
        yield told.format(f"the class {some(classes)}", "the classes to tell in privacy.classes")
    for attribute, codes in data.layout.attributes:
        names = (*attribute.levels, "a gap")
        if fold(attribute.name) not in map(fold, limits.values) and (
            values := rare(names, codes % len(names))
        ):
            yield told.format(f"{some(values)} in {attribute.name}", "the values to tell in privacy.values")
