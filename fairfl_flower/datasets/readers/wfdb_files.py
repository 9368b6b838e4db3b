"""WFDB records on disk. A record is named by its header's path."""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import BaseModel

from fairfl_flower import plugins
from fairfl_flower.config.signals import SignalOptions
from fairfl_flower.datasets.cache import decode_once
from fairfl_flower.datasets.names import fold
from fairfl_flower.datasets.signals import common_unit, fill_gaps, fit_length, in_lead_order, resample

# The usual leads and units are those of this many records: parsing every header would slow each start.
SURVEYED = 20
# Of one lead, before resampling.
MAX_READ = 10_000_000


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
    header = _header(path)
    wanted = math.ceil(form.seconds * header.fs)
    if not 0 < wanted <= MAX_READ:
        raise ValueError(f"{form.seconds:g} s at its {header.fs:g} Hz is not 1 to {MAX_READ:,} samples")
    names = _lead_names(header)
    try:
        record = _wfdb().rdrecord(
            str(path.with_suffix("")),
            sampto=min(wanted, header.sig_len) if header.sig_len else None,
            channels=[_channel(names, lead) for lead in form.leads],
        )
    except FileNotFoundError as error:
        raise ValueError(f"its file {Path(error.filename or '').name} is missing") from error
    except (ValueError, IndexError, KeyError) as error:
        raise ValueError(f"its samples are cut short or do not match its header ({error})") from error
    raw = _in_common_units(record, form)[:, :wanted]
    signal = resample(fill_gaps(raw), header.fs, form.sample_rate)
    fields = [("signal", "f4", (len(form.leads), form.samples)), ("gaps", "i4")]
    return np.array(
        (
            fit_length(signal, form.samples),
            np.isnan(raw).sum(),
            signal.shape[1] < form.samples,
            (header.sig_len or record.sig_len) > wanted,
            len(names) > len(form.leads),
        ),
        dtype=[*fields, ("short", "i4"), ("long", "i4"), ("spare", "i4")],
    )


def header_lines(path: Path) -> tuple[list[str], list[str]]:
    """A header's lines of fields, and its comments."""
    lines = [line.strip() for line in path.read_text(encoding="utf-8-sig", errors="replace").splitlines()]
    return [line for line in lines if line and line[0] != "#"], [
        line[1:] for line in lines if line[:1] == "#"
    ]


def _wfdb() -> ModuleType:
    return plugins.optional("wfdb", "medical")


def _header(path: Path) -> Any:
    wfdb = _wfdb()
    # wfdb drops such characters, which would turn microvolts into volts.
    if not all(line.isascii() for line in header_lines(path)[0]):
        raise ValueError("its header has characters other than ASCII; write microvolts as uV")
    try:
        return wfdb.rdheader(str(path.with_suffix("")), rd_segments=True)
    except (ValueError, IndexError) as error:
        raise ValueError(f"its header is damaged ({error})") from error


def _layout(header: Any) -> Any:
    """The header that names the leads: in a record of several segments, the first one's."""
    return next(filter(None, getattr(header, "segments", [header])))


def _lead_names(header: Any) -> list[str]:
    names = _layout(header).sig_name or []
    return [fold(name or f"signal {number}") for number, name in enumerate(names)]


def _survey(headers: Sequence[Path]) -> list[dict[str, str]]:
    """Lead -> unit, for records spread over the list. Decoding names those that cannot be read."""
    _wfdb()
    found = []
    for path in sorted(headers)[:: max(len(headers) // SURVEYED, 1)]:
        with suppress(Exception):
            header = _header(path)
            units = [common_unit(unit)[0] for unit in _layout(header).units]
            found.append(dict(zip(_lead_names(header), units, strict=True)))
    return found


def _channel(names: list[str], lead: str) -> int:
    if names.count(lead) != 1:
        fault = f"has the lead {lead} twice" if lead in names else f"has no lead {lead}"
        raise LookupError(f"it {fault} (it has {', '.join(names) or 'none'}; see dataset.leads)")
    return names.index(lead)


def _in_common_units(record: Any, form: Form) -> np.ndarray:
    leads = []
    for lead, values, given, wanted in zip(
        form.leads, record.p_signal.T, record.units, form.units, strict=True
    ):
        if np.isnan(values).all():
            raise ValueError(f"its lead {lead} has no sample in the first {form.seconds:g} s")
        unit, factor = common_unit(given)
        if unit != wanted:
            raise ValueError(f"its lead {lead} is in {given}, but the other records' is in {wanted}")
        leads.append(values * factor)
    return np.stack(leads)


def _files(header: Path) -> list[Path]:
    """The header, and the signal files or segments that it names."""
    try:
        names = {line.split()[0] for line in header_lines(header)[0][1:]}
    except OSError:
        names = set()
    endings = {name: ("",) if "." in name else ("", ".hea", ".dat") for name in sorted(names)}
    return [header, *(header.parent / (name + ending) for name in endings for ending in endings[name])]
