"""The report of one run: what goes on the page, and how much of it."""

import base64
import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from fairfl_flower.metrics.fairness import SMALL_GROUP
from fairfl_flower.provenance import read_provenance
from fairfl_flower.report import findings, privacy
from fairfl_flower.report.breakdown import Breakdown
from fairfl_flower.report.charts import Axis
from fairfl_flower.report.curves import trace_figures, validation_figure
from fairfl_flower.report.formats import HEADINGS, SCORES_IN_WORDS, counted, label, plain
from fairfl_flower.report.layout import MAX_LISTED, render
from fairfl_flower.report.lead import lead
from fairfl_flower.report.overall import how_decided, how_tested
from fairfl_flower.report.results_template import SHAREABLE_PAGE
from fairfl_flower.report.run import RunFiles
from fairfl_flower.report.run_template import RUN_PAGE
from fairfl_flower.report.since import SCORES, Change, drifted
from fairfl_flower.report.summary import Summary
from fairfl_flower.report.suppression import small_cells

MAX_COLUMNS, MAX_ROWS, MAX_NOTES, MAX_SETTINGS_LINES = 12, 30, 8, 200


@dataclass
class OutcomeTable:
    heading: str
    rows: list[str]
    columns: dict[str, dict[str, Any]] = field(default_factory=dict)


def run_page(folder: Path, results: Breakdown, min_count: int) -> str:
    summary, files = results.naming.renamed(results.summary), RunFiles(folder)
    telling = dict.fromkeys(name for name in summary.sites if name not in summary.only_in_overall)
    sites = [name for name in summary.sites_worst_first() if name in telling]
    groups = summary.groups_worst_first()
    traces = (point._replace(group=results.naming.group(point.group)) for point in files.traces())
    table_sites = _shown(telling, sites, MAX_ROWS)
    cells = [cell for site in summary.sites.values() for cell in site.groups.values()]
    worst = findings.worst_cells(summary, small=False)
    values, tables = _outcome(summary, sites, groups)
    return render(
        RUN_PAGE,
        **_in_words(results),
        **_since(summary, results.naming.group_names),
        provenance=read_provenance(folder),
        run=summary,
        min_count=min_count,
        has_small_cells=small_cells(results, min_count),
        more_sites=[name for name in telling if name not in table_sites] * (len(sites) <= MAX_LISTED),
        auc_by_site=not results.positive and any(site.auc is not None for site in summary.sites.values()),
        untested=[name for name, site in summary.sites.items() if not site.tested],
        uncounted=summary.uncounted,
        telling=len(telling),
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
        map_sites=_shown(telling, sites, MAX_COLUMNS),
        map_groups=_shown(summary.groups, groups, MAX_ROWS),
        table_sites=table_sites,
        overall=None if summary.shared_test_set else summary.overall,
        headings=HEADINGS,
        scores_in_words=SCORES_IN_WORDS.get(summary.task, ""),
        validation=validation_figure(files.validation(), summary),
        traces=trace_figures(traces, summary),
        outcome_values=values,
        outcome_tables=tables,
        events=findings.events_by_kind(summary),
        max_events=findings.MAX_EVENTS,
        absences=findings.absences(summary),
        floor_applies=summary.strategy in ("mwr", "mwr-plus"),
        sensors=[each | {"png": _strip(each["images"])} for each in files.sensor_samples()],
        privacy=privacy.statements(summary),
        incomplete=privacy.incomplete(summary),
        private_sites=[name for name, each in summary.privacy.items() if each.training and each.all_runs],
        settings=files.settings().splitlines(),
        max_notes=MAX_NOTES,
        max_settings_lines=MAX_SETTINGS_LINES,
    )


def shareable_page(folder: Path, results: Breakdown, min_count: int) -> str:
    """Of results that are already suppressed. Notes, warnings and settings stay out: they may hold counts."""
    summary = results.summary
    return render(
        SHAREABLE_PAGE,
        **_in_words(results),
        against=(against := summary.against_earlier),
        verdict=against and list(against.sentences(summary.task, results.naming.group_names, min_count)),
        provenance=read_provenance(folder),
        title=f"{summary.method} on {summary.dataset}",
        about=f"{counted(len(summary.sites), 'site')} · model {summary.model}",
        lacking=summary.lacking,
        min_count=min_count,
        site_names=list(results.sites.rows)[:MAX_LISTED],
        privacy=privacy.statements(summary),
    )


def _since(summary: Summary, names: dict[str, str]) -> dict[str, Any]:
    """What has changed since an earlier run. Those who lose, and sites that have drifted, come first."""

    def harm(cells: Iterable[Change]) -> float:
        return min((each.ci[1] for each in cells), default=1)

    drift = summary.evaluation.drift if summary.evaluation else {}
    found: dict[str, Any] = {
        "names": names,
        "against": (against := summary.against_earlier),
        "drift": dict(sorted(drift.items(), key=lambda each: not each[1].is_clear)),
        "drifted": drifted(drift, names),
    }
    if against is None:
        return found
    sites = sorted(against.sites, key=lambda site: harm(against.sites[site].groups.values()))
    groups = sorted(against.groups, key=lambda group: harm([against.groups[group]]))
    return found | {
        "verdict": list(against.sentences(summary.task, names)),
        "score_name": SCORES[summary.task],
        "compared_sites": {site: against.sites[site] for site in _shown(against.sites, sites, MAX_COLUMNS)},
        "compared_groups": _shown(against.groups, groups, MAX_ROWS),
    }


def _in_words(results: Breakdown) -> dict[str, Any]:
    figures = results.overall and results.overall.figures
    return {
        "results": results,
        "statements": lead(results),
        "how_tested": how_tested(results),
        "how_decided": how_decided(results),
        "calibration": results.positive and figures and figures.calibration,
        "axes": (Axis.around([0, 100], 48, 308), Axis.around([0, 100], 268, 8)),
        "max_rows": MAX_ROWS,
    }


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
