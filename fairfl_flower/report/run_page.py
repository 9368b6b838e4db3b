"""The report of one run: what goes on the page, and how much of it."""

import base64
import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from fairfl_flower.metrics.fairness import SMALL_GROUP
from fairfl_flower.report import findings, privacy
from fairfl_flower.report.curves import trace_figures, validation_figure
from fairfl_flower.report.formats import HEADINGS, label, plain
from fairfl_flower.report.layout import render
from fairfl_flower.report.run import RunFiles
from fairfl_flower.report.run_template import RUN_PAGE
from fairfl_flower.report.summary import Summary, read_summary

MAX_COLUMNS, MAX_ROWS, MAX_SETTINGS_LINES = 12, 30, 200


@dataclass
class OutcomeTable:
    heading: str
    rows: list[str]
    columns: dict[str, dict[str, Any]] = field(default_factory=dict)


def run_page(folder: Path) -> str:
    summary, files = read_summary(folder), RunFiles(folder)
    sites, groups = summary.sites_worst_first(), summary.groups_worst_first()
    cells = [cell for site in summary.sites.values() for cell in site.groups.values()]
    worst = findings.worst_cells(summary, small=False)
    values, tables = _outcome(summary, sites, groups)
    return render(
        RUN_PAGE,
        run=summary,
        untested=[name for name, site in summary.sites.items() if not site.tested],
        worst=worst,
        worst_small=[
            each
            for each in findings.worst_cells(summary, small=True)
            if not worst or (each.cell.tpr or 0) < (worst[-1].cell.tpr or 0)
        ],
        small_cells=sum(cell.small for cell in cells),
        judged_cells=sum((cell.n or 0) >= SMALL_GROUP for cell in cells),
        has_auc=any(cell.auc is not None or cell.fpr is not None for cell in cells),
        small_group=SMALL_GROUP,
        group_count=len(groups),
        map_sites=_shown(summary.sites, sites, MAX_COLUMNS),
        map_groups=_shown(summary.groups, groups, MAX_ROWS),
        table_sites=_shown(summary.sites, sites, MAX_ROWS),
        overall=None if summary.shared_test_set else summary.overall,
        headings=HEADINGS,
        validation=validation_figure(files.validation(), summary),
        traces=trace_figures(files.traces(), summary),
        outcome_values=values,
        outcome_tables=tables,
        max_rows=MAX_ROWS,
        events=findings.events_by_kind(summary),
        max_events=findings.MAX_EVENTS,
        absences=findings.absences(summary),
        floor_applies=summary.strategy in ("mwr", "mwr-plus"),
        sensors=[each | {"png": _strip(each["images"])} for each in files.sensor_samples()],
        privacy=privacy.statements(summary),
        incomplete=privacy.incomplete(summary),
        private_sites=[name for name, each in summary.privacy.items() if each.training and each.all_runs],
        settings=files.settings().splitlines(),
        max_settings_lines=MAX_SETTINGS_LINES,
    )


def _shown(names: Iterable[str], worst_first: Sequence[str], most: int) -> list[str]:
    """All in their own order, or else the worst."""
    return list(names if len(worst_first) <= most else worst_first[:most])


def _outcome(
    summary: Summary, sites: Sequence[str], groups: Sequence[str]
) -> tuple[dict[str, str], list[OutcomeTable]]:
    """The single values, and tables of the entries by site, by group, or by something else."""
    by_site = OutcomeTable("Site", list(summary.sites if len(sites) <= MAX_ROWS else sites))
    by_group = OutcomeTable("Group", list(summary.groups if len(groups) <= MAX_ROWS else groups))
    values, tables = {}, [by_site, by_group]
    for name, entry in summary.outcome.items():
        if not (isinstance(entry, dict) and entry):
            values[label(name)] = plain(entry)
            continue
        # Sites and groups may both be named 0, 1, 2: the closer fit wins.
        fitting = [table for table in (by_site, by_group) if entry.keys() <= set(table.rows)]
        if not fitting:
            tables.append(OutcomeTable("", list(entry)))
        min(fitting or tables[-1:], key=lambda table: len(table.rows)).columns[label(name)] = entry
    for table in tables:
        table.rows = [key for key in table.rows if any(key in column for column in table.columns.values())]
    return values, [table for table in tables if table.columns]


def _strip(images: np.ndarray) -> str:
    """Images of shape (count, channels, height, width) side by side, as a base64 PNG."""
    from PIL import Image

    gap = max(images.shape[3] // 16, 1)
    spaced = np.pad(images, [(0, 0), (0, 0), (0, 0), (0, gap)], constant_values=255)
    pixels = np.concatenate(list(spaced), axis=2)[..., :-gap]
    file = io.BytesIO()
    Image.fromarray(pixels.transpose(1, 2, 0) if len(pixels) == 3 else pixels[0]).save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()
