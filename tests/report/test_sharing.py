"""The shareable report and the model card."""

import json
from collections import defaultdict
from itertools import product

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

from fairfl_flower.report import write_report
from fairfl_flower.report.suppression import to_hide
from fairfl_flower.spreadsheet import read_csv
from tests.report.pages import Page, make_audit, make_run, report_of

LEVELS = ("F", "M", "X", "Y")


def shared(folder, **options):
    write_report(folder, **options)
    return Page(folder / "report-shareable.html")


@pytest.mark.parametrize(("fewest", "cells", "most"), [(2, 4, 9), (3, 2, 14), (3, 4, 13), (11, 3, 45)])
def test_a_reader_who_knows_the_rule_and_the_total_can_work_out_no_hidden_cell(fewest, cells, most):
    look_alike = defaultdict(list)
    for sizes in product(range(most + 1), repeat=cells):
        if fewest <= sum(sizes) <= most:
            hidden = to_hide(dict(enumerate(sizes)), fewest)
            shown = tuple(None if place in hidden else size for place, size in enumerate(sizes))
            assert all(size is None or size >= fewest for size in shown)
            assert not hidden or min(sizes) < fewest
            look_alike[sum(sizes), shown].append(sizes)
    for (_, shown), tables in look_alike.items():
        assert all(len({each[k] for each in tables}) > 1 for k in range(cells) if shown[k] is None)


def test_cells_are_suppressed_after_pooling(tmp_path):
    sites = {name: [(40, 45), (80, 90), (3, 8), (45, 58)] for name in ("north", "south")}
    assert "under 11 test examples" in report_of(make_audit(tmp_path, sites)).text
    page = shared(tmp_path)
    assert page.row("sex = F")[0].startswith("38% 6 of 16")
    assert "misses more cases" in page.text
    assert "of 8 " not in page.text
    assert "6 of 16" not in shared(tmp_path, min_count=17).text + (tmp_path / "model-card.md").read_text()


def test_nothing_on_the_page_or_card_depends_on_a_small_cell(tmp_path):
    """Two runs that differ only in how the hidden examples are divided."""
    files = []
    for name, rare, fewer in (("one", (0, 3), (20, 24)), ("other", (5, 7), (15, 20))):
        died = [(50, 80), (70, 90), rare, fewer]
        folder = make_audit(
            tmp_path / name, {"north": [(90, 100)] * 4 + died}, LEVELS, notes=[f"{rare} rows"]
        )
        page = shared(folder)
        files.append((page.html, (folder / "model-card.md").read_text()))
    assert files[0] == files[1]
    assert [page.row(f"sex = {level}")[0] for level in "XY"] == ["not shown"] * 2
    assert page.row("sex = F")[0].startswith("62% 50 of 80")
    assert page.row("sex = X or sex = Y")[0].startswith("74% 20 of 27")
    assert "No gap between groups is established in the cells that are shown" in page.text


def test_figures_that_would_tell_a_hidden_class_are_left_out(tmp_path):
    make_audit(tmp_path, {"north": [(90, 100), (90, 100), (2, 3), (3, 4)]})
    summary = json.loads((tmp_path / "summary.json").read_text())
    summary["overall"] |= {"ppv": 0.2, "brier": 0.123}
    (tmp_path / "summary.json").write_text(json.dumps(summary))
    assert "0.123" in report_of(tmp_path).text
    page = shared(tmp_path)
    assert not [each for each in ("0.123", "20%", "of 7 ", "of 207") if each in page.text]


def test_sites_are_left_out_where_they_would_give_away_a_level(tmp_path):
    """As a region's count, less its large hospital's, is its small hospital's."""
    none, many = (0, 0), (50, 60)
    sites = {"a": [many, none, many, none], "b": [many, none, (2, 3), none]}
    sites |= {"c": [none, many, none, (15, 20)], "d": [none, many, none, (60, 70)]}
    page = shared(make_audit(tmp_path, sites))
    assert "52 of 63" in page.text
    assert "No site can be shown" in page.text


def test_a_report_without_small_cells_has_no_warning(tmp_path):
    assert "To share the results" not in report_of(make_run(tmp_path, {"north": {"flu": (9, 11)}})).text


def test_names_stay_text_in_the_copy_and_the_card(tmp_path):
    name = "<script>|[a](http://b)\n# c"
    page = shared(make_audit(tmp_path, {name: [(40, 45), (80, 90), (3, 38), (45, 58)]}, (name, "M")))
    card = (tmp_path / "model-card.md").read_text()
    assert "<script" not in page.html
    assert r"| sex = \<script\>\|\[a\](http\://b) \# c |" in card
    assert "<script>" not in card


def test_the_card_ranks_inputs_as_a_linear_models_coefficients_do(quick_run, tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"noise": rng.normal(0, 90, 900), "dose": rng.normal(5, 0.1, 900)})
    frame["ward"] = rng.choice(["east", "west"], 900)
    risk = -30 * (frame.dose - 5) + 2 * (frame.ward == "west") - 2 + rng.logistic(size=900)
    frame.assign(died=(risk > 0).astype(int)).to_csv(tmp_path / "rows.csv", index=False)
    dataset = {"name": "csv", "path": tmp_path / "rows.csv", "label": "died"}
    folder = quick_run({"dataset": dataset, "model.name": "linear", "training.lr": 0.3})["folder"]

    (weight,) = (
        each for each in safetensors.numpy.load_file(folder / "model.safetensors").values() if each.ndim == 2
    )
    noise, dose, east, west = weight[1] - weight[0]
    rows = {row["input"]: row for row in read_csv(folder / "influence.csv")}
    assert list(rows) == ["dose", "ward", "noise"]
    assert [float(row["log_odds"]) for row in rows.values()] == pytest.approx(
        np.abs([2 * dose, west - east, 2 * noise]), abs=1e-4
    )
    assert (rows["dose"]["change"], rows["dose"]["favours"]) in (("lower", "1"), ("higher", "0"))
    assert "| dose | " in (folder / "model-card.md").read_text()
