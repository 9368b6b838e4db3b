"""The sites' notes on their data, gathered for the report."""

from collections.abc import Mapping

from fairfl_flower.datasets.names import some
from fairfl_flower.datasets.schema import Description, Schema
from fairfl_flower.runtime.rare_categories import rare_as_told

# Of the sites' notes that begin alike. A hundred small sites would each have their own.
MAX_ALIKE = 5


def gather_notes(descriptions: Mapping[str, Description], schema: Schema) -> list[str]:
    """For the report."""
    return [*sites_notes(descriptions), *rare_as_told(descriptions, schema)]


def sites_notes(descriptions: Mapping[str, Description]) -> list[str]:
    """What the sites say about their data. A note that not all of them make names those that do."""
    makers: dict[str, list[str]] = {}
    for site, description in descriptions.items():
        for note in description.notes:
            makers.setdefault(note, []).append(site)
    alike: dict[str, list[str]] = {}
    for note, sites in makers.items():
        told = note if len(sites) == len(descriptions) else f"{some(sites)}: {note}"
        alike.setdefault(" ".join(note.split()[:5]), []).append(told)
    return [
        note
        for start, notes in alike.items()
        for note in notes[:MAX_ALIKE]
        + [f"{len(notes) - MAX_ALIKE:,} more notes begin '{start}'."] * (len(notes) > MAX_ALIKE)
    ]
