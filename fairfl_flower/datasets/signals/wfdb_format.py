"""One WFDB record, as its headers lay it out: segments, and leads that each have a rate and a unit."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from fairfl_flower import plugins
from fairfl_flower.datasets.names import fold
from fairfl_flower.datasets.signals.forms import common_unit

# Of one lead, before resampling.
MAX_READ = 10_000_000
# In place of a segment's name, a stretch with no signal.
GAP = "~"


class Lead(NamedTuple):
    # NaN where a sample is missing.
    values: np.ndarray
    rate: float


class Excerpt(NamedTuple):
    leads: list[Lead]
    has_more_time: bool
    has_more_leads: bool


def read_start(path: Path, seconds: float, units: Mapping[str, str]) -> Excerpt:
    """The first seconds of the leads in `units`, each in that unit and at its own rate."""
    header = _header(path)
    layout = _layout(path, header)
    names = _lead_names(layout)
    for lead in units:
        if lead not in names:
            raise LookupError(
                f"it has no lead {lead} (it has {', '.join(names) or 'none'}; see dataset.leads)"
            )
    per_frame = {lead: layout.samps_per_frame[names.index(lead)] for lead in units}
    wanted = math.ceil(seconds * header.fs)
    if not 0 < wanted * (fastest := max(per_frame.values(), default=1)) <= MAX_READ:
        raise ValueError(f"{seconds:g} s at its {header.fs * fastest:g} Hz is not 1 to {MAX_READ:,} samples")
    if _is_segmented(header):
        length = sum(header.seg_len)
        values = _joined(path, header, names, units, per_frame, min(wanted, length))
    else:
        values, length = _samples(path, header, names, units, wanted)
    leads = [Lead(values[lead], header.fs * per_frame[lead]) for lead in units]
    return Excerpt(leads, length > wanted, len(names) > len(units))


def lead_units(path: Path) -> dict[str, str]:
    layout = _layout(path, _header(path))
    return {lead: common_unit(unit)[0] for lead, unit in zip(_lead_names(layout), layout.units, strict=True)}


def header_lines(path: Path) -> tuple[list[str], list[str]]:
    """A header's lines of fields, and its comments."""
    lines = [line.strip() for line in path.read_text(encoding="utf-8-sig", errors="replace").splitlines()]
    return [line for line in lines if line and line[0] != "#"], [
        line[1:] for line in lines if line[:1] == "#"
    ]


def parts_of(path: Path) -> list[Path]:
    """The signal files that a header names, or its segments' headers. None if it cannot be read."""
    with suppress(OSError, ValueError):
        first, *lines = header_lines(path)[0]
        ending = ".hea" if "/" in first.split()[0] else ""
        return [path.parent / (name + ending) for name in sorted({line.split()[0] for line in lines} - {GAP})]
    return []


def library() -> ModuleType:
    return plugins.optional("wfdb", "medical")


def _header(path: Path) -> Any:
    wfdb = library()
    # wfdb drops such characters, which would turn microvolts into volts.
    if not all(line.isascii() for line in header_lines(path)[0]):
        raise ValueError("its header has characters other than ASCII; write microvolts as uV")
    try:
        return wfdb.rdheader(str(path.with_suffix("")))
    except (ValueError, IndexError) as error:
        raise ValueError(f"its header is damaged ({error})") from error


def _is_segmented(header: Any) -> bool:
    return isinstance(header, library().MultiRecord)


def _segment(record: Path, name: str) -> tuple[Path, Any]:
    if not (path := record.with_name(f"{name}.hea")).is_file():
        raise ValueError(f"its file {path.name} is missing")
    return path, _header(path)


def _layout(path: Path, header: Any) -> Any:
    """The header that names the leads: in a record of several segments, the first one's."""
    if not _is_segmented(header):
        return header
    return _segment(path, next((name for name in header.seg_name if name != GAP), GAP))[1]


def _lead_names(header: Any) -> list[str]:
    """A name that is taken gets a number: ecg, ecg 2."""
    given = [fold(name or f"signal {number}") for number, name in enumerate(header.sig_name or [])]
    names: list[str] = []
    for name in given:
        numbered = (f"{name} {number}" for number in count(2))
        names.append(next(n for n in numbered if n not in given + names) if name in names else name)
    return names


def _joined(
    path: Path,
    header: Any,
    names: list[str],
    units: Mapping[str, str],
    per_frame: Mapping[str, int],
    frames: int,
) -> dict[str, np.ndarray]:
    """wfdb joins segments without converting their units, and matches leads by names that may repeat."""
    values = {lead: np.full(frames * per_frame[lead], np.nan) for lead in units}
    start = 0
    for name, length in zip(header.seg_name, header.seg_len, strict=True):
        if (taken := min(length, frames - start)) > 0 and name != GAP:
            file, segment = _segment(path, name)
            held = names if header.layout == "fixed" else _lead_names(segment)
            present = {lead: unit for lead, unit in units.items() if lead in held}
            for lead, part in (_samples(file, segment, held, present, taken)[0] if present else {}).items():
                if len(part) != taken * per_frame[lead]:
                    raise ValueError(f"its segment {name} has another length or rate than the record says")
                values[lead][start * per_frame[lead] :][: len(part)] = part
        start += length
    return values


def _samples(
    path: Path, header: Any, names: list[str], units: Mapping[str, str], frames: int
) -> tuple[dict[str, np.ndarray], int]:
    """The first frames of a record of one segment, by lead, and the number of frames that it has."""
    try:
        with _readable(path, header) as readable:
            record = library().rdrecord(
                str(readable.with_suffix("")),
                sampto=min(frames, header.sig_len) if header.sig_len else None,
                channels=[names.index(lead) for lead in units],
                smooth_frames=False,
            )
    except FileNotFoundError as error:
        raise ValueError(f"its file {Path(error.filename or '').name} is missing") from error
    except (ValueError, IndexError, KeyError) as error:
        raise ValueError(f"its samples are cut short or do not match its header ({error})") from error
    values = {}
    for lead, samples, given, each in zip(
        units, record.e_p_signal, record.units, record.samps_per_frame, strict=True
    ):
        unit, factor = common_unit(given)
        if unit != units[lead]:
            raise ValueError(f"its lead {lead} is in {given}, but elsewhere it is in {units[lead]}")
        values[lead] = samples[: frames * each] * factor
    return values, header.sig_len or record.sig_len


@contextmanager
def _readable(path: Path, header: Any) -> Iterator[Path]:
    """A length of 0 means that none is stated, but wfdb takes it at its word. It gets a header without."""
    if header.sig_len != 0:
        yield path
        return
    first, *lines = header_lines(path)[0]
    with TemporaryDirectory() as folder:
        for file in parts_of(path):
            Path(folder, file.name).symlink_to(file.absolute())
        (copy := Path(folder, path.name)).write_text("\n".join([" ".join(first.split()[:3]), *lines]))
        yield copy
