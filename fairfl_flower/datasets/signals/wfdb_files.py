"""WFDB records, brought to one form. A record is named by its header's path."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from pydantic import BaseModel

from fairfl_flower.config.signals import SignalOptions
from fairfl_flower.datasets.cache import decode_once
from fairfl_flower.datasets.signals.forms import fill_gaps, fit_length, in_lead_order, resample
from fairfl_flower.datasets.signals.wfdb_format import lead_units, library, parts_of, read_start

# The usual leads and units are those of this many records: parsing every header would slow each start.
SURVEYED = 20


class Form(BaseModel):
    """What every record is brought to. It is the run's `preprocessing`."""

    sample_rate: float
    seconds: float
    leads: list[str]
    units: list[str]

    @classmethod
    def of(cls, settings: SignalOptions, headers: Sequence[Path], leads: Sequence[str] = ()) -> Self:
        """With the leads of the settings, or else these, or else those that most records have."""
        surveyed = _survey(headers)
        usual = Counter(in_lead_order(units) for units in surveyed).most_common(1)
        chosen = in_lead_order(settings.leads or leads or (usual[0][0] if usual else ()))
        seen = [Counter(units[lead] for units in surveyed if lead in units) for lead in chosen]
        units = [max(counts, key=counts.__getitem__, default="mv") for counts in seen]
        return cls(
            sample_rate=settings.sample_rate, seconds=settings.seconds, leads=list(chosen), units=units
        )

    @property
    def samples(self) -> int:
        return round(self.sample_rate * self.seconds)


class Records(NamedTuple):
    signals: np.ndarray
    notes: tuple[str, ...]


def read_records(headers: Sequence[Path], form: Form) -> Records:
    decoded = decode_once(
        [str(header) for header in headers],
        lambda index: decode_record(headers[index], form),
        files=(file for header in headers for file in _files(header)),
        settings=form.model_dump(),
    )
    counted = {
        "gaps": f"had gaps; {decoded['gaps'].sum():,} missing samples were interpolated",
        "short": f"were shorter than {form.seconds:g} s and were padded",
        "long": f"were longer than {form.seconds:g} s; only the start was read",
        "spare": f"had leads that were not read, beside {', '.join(form.leads)}",
    }
    notes = [
        f"{count:,} of {len(headers):,} records {text}."
        for field, text in counted.items()
        if (count := np.count_nonzero(decoded[field]))
    ]
    return Records(decoded["signal"], tuple(notes))


def decode_record(path: Path, form: Form) -> np.ndarray:
    """The `signal`, with what was done to it. A record that cannot be used raises an ordinary exception."""
    excerpt = read_start(path, form.seconds, dict(zip(form.leads, form.units, strict=True)))
    leads = []
    for name, (values, rate) in zip(form.leads, excerpt.leads, strict=True):
        if np.isnan(values).all():
            raise ValueError(f"its lead {name} has no sample in the first {form.seconds:g} s")
        leads.append(resample(fill_gaps(values[None]), rate, form.sample_rate))
    fields = [("signal", "f4", (len(form.leads), form.samples)), ("gaps", "i4")]
    return np.array(
        (
            np.concatenate([fit_length(lead, form.samples) for lead in leads]),
            sum(np.isnan(lead.values).sum() for lead in excerpt.leads),
            leads[0].shape[1] < form.samples,
            excerpt.has_more_time,
            excerpt.has_more_leads,
        ),
        dtype=[*fields, ("short", "i4"), ("long", "i4"), ("spare", "i4")],
    )


def _survey(headers: Sequence[Path]) -> list[dict[str, str]]:
    """Lead -> unit, for records spread over the list. Decoding names those that cannot be read."""
    library()
    found = []
    for path in sorted(headers)[:: max(len(headers) // SURVEYED, 1)]:
        with suppress(Exception):
            found.append(lead_units(path))
    return found


def _files(header: Path) -> list[Path]:
    """The header, the signal files or segments that it names, and the segments' signal files."""
    parts = parts_of(header)
    return [header, *parts, *(file for part in parts if part.suffix == ".hea" for file in parts_of(part))]
