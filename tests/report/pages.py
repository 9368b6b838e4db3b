"""Run folders made by hand, and reports read back as a browser would."""

import json
from html.parser import HTMLParser

import numpy as np

from fairfl_flower.metrics.counts import GroupCounts
from fairfl_flower.metrics.fairness import METRICS, site_summary
from fairfl_flower.report import write_report
from fairfl_flower.spreadsheet import write_csv


def site_entry(cells):
    """`cells` maps each group to (correct, n)."""
    correct, n = np.array(list(cells.values())).T
    return site_summary(GroupCounts(n, correct, np.zeros(len(n))), None, list(cells), len(cells))


def make_run(folder, sites, *, traces=(), history=(), **changes):
    """`traces` are (round, quantity, site, group, value); `history` is (round, site, each figure)."""
    summary = {
        "format_version": 1,
        "status": "completed",
        "error": None,
        "strategy": "fedavg",
        "dataset": "scans",
        "model": "cnn",
        "seed": 0,
        "rounds_completed": 4,
        "rounds_planned": 4,
        "shared_test_set": False,
        "sites": {site: site_entry(cells) for site, cells in sites.items()},
        "privacy": {site: {"epsilon": None, "delta": None} for site in sites},
        "outcome": {},
        "events": [],
        "cost": {
            "seconds": 10,
            "bytes_down": 3_000_000,
            "bytes_up": 1_000_000,
            "sealing_bytes": 2000,
            "sealing_seconds": 0.5,
        },
    }
    columns = ["round", "quantity", "site", "group", "value"]
    write_csv(folder / "traces.csv", columns, (dict(zip(columns, row, strict=True)) for row in traces))
    figures = ["loss", *METRICS, "balanced_accuracy"]
    rows = ({"round": round, "site": site, **dict.fromkeys(figures, value)} for round, site, value in history)
    write_csv(folder / "history.csv", ["round", "site", *figures], rows)
    (folder / "config.yaml").write_text("seed: 0\n")
    (folder / "summary.json").write_text(json.dumps(summary | changes))
    return folder


def make_audit(folder, sites, levels=("F", "M"), **changes):
    """A run on `died` by `sex`. A site lists (correct, n) for each level of class 0, and then of class 1."""
    groups = [f"{outcome}/{level}" for outcome in "01" for level in levels]
    pooled = site_entry(dict(zip(groups, np.sum(list(sites.values()), axis=0), strict=True)))
    cells = {name: dict(zip(groups, own, strict=True)) for name, own in sites.items()}
    make_run(folder, cells, **{"overall": pooled, "positive_class": "1"} | changes)
    attributes = [{"name": "sex", "levels": levels, "missing": False}]
    schema = {
        "classes": ["0", "1"],
        "groups": groups,
        "strata": levels,
        "attributes": attributes,
        "shape": [3],
    }
    (folder / "schema.json").write_text(json.dumps(schema))
    (folder / "config.yaml").write_text("dataset: {label: died}\n")
    return folder


def event(round, site, kind, text="something happened"):
    return {"round": round, "site": site, "kind": kind, "text": text}


class Page(HTMLParser):
    """`text` is what a reader sees, `rows` the tables' cells, and `tags` each (name, attributes)."""

    def __init__(self, path):
        super().__init__()
        self.tags, self._rows, self._text, self._in_cell = [], [], "", False
        self.html = path.read_text(encoding="utf-8")
        self.feed(self.html[self.html.index("<body>") :])
        self.text = " ".join(self._text.split())
        self.rows = [[" ".join(cell.split()) for cell in row] for row in self._rows]

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        if tag == "tr":
            self._rows.append([])
        if tag in ("td", "th"):
            self._rows[-1].append("")
            self._in_cell = True
        if tag not in ("b", "a"):
            self.handle_data(" ")

    def handle_endtag(self, tag):
        self._in_cell &= tag not in ("td", "th")

    def handle_data(self, data):
        self._text += data
        if self._in_cell:
            self._rows[-1][-1] += data

    def row(self, heading):
        return next(row[1:] for row in self.rows if row[0] == heading)

    def attributes(self, tag):
        return [attributes for name, attributes in self.tags if name == tag]

    def lines(self):
        """Each curve's points."""
        paths = [each["d"][1:-2] for each in self.attributes("path") if each.get("class") == "line"]
        return [[tuple(map(float, point.split(","))) for point in path.split()] for path in paths]


def report_of(folder):
    return Page(write_report(folder))
