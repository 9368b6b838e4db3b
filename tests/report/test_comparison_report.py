import json
import shutil

import numpy as np
import pytest
from scipy import stats

from fairfl_flower import UserError
from fairfl_flower.comparison.plan import make_plan
from fairfl_flower.report import write_report
from fairfl_flower.report.manifest import Entry, Manifest
from fairfl_flower.spreadsheet import read_csv
from tests.report.pages import make_run, report_of
from tests.support import ROOT

# For each seed, of 100 examples of the rare group at the south site, those predicted right.
RARE = {"fedavg": [20, 40, 60], "fair": [31, 50, 72]}


def make_comparison(folder, rare=RARE, varied=None):
    entries = [
        Entry(strategy=name, varied=varied or {}, folder=f"m{k}", is_baseline=name == "fedavg", settings={})
        for k, name in enumerate(rare)
    ]
    for entry, counts in zip(entries, rare.values(), strict=True):
        for seed, correct in enumerate(counts):
            sites = {
                "north": {"common": (270, 300), "rare": (80, 100)},
                "south": {"common": (270, 300), "rare": (correct, 100)},
            }
            make_run(folder / entry.run(seed), sites)
    Manifest(seeds=list(range(len(counts))), entries=entries, shared_settings={}).write(folder)
    return folder


def table(folder):
    write_report(folder)
    return {(row["strategy"], row["site"], row["metric"]): row for row in read_csv(folder / "comparison.csv")}


def test_the_table_holds_means_differences_and_verdicts(tmp_path):
    rows = table(make_comparison(tmp_path))
    worst = rows["fair", "", "worst_site_wtpr"]
    expected = stats.ttest_rel(
        np.array(RARE["fair"]) / 100, np.array(RARE["fedavg"]) / 100
    ).confidence_interval()
    assert float(worst["mean"]) == pytest.approx(0.51)
    assert (float(worst["difference_ci_low"]), float(worst["difference_ci_high"])) == pytest.approx(expected)
    # Student's interval would reach beyond what a rate can be.
    assert (float(worst["ci_low"]), float(worst["ci_high"])) == (pytest.approx(0.0003, abs=1e-3), 1)
    means = {
        metric: float(row["mean"])
        for (name, site, metric), row in rows.items()
        if (name, site) == ("fedavg", "")
    }
    assert means == pytest.approx(
        {
            "worst_site_wtpr": 0.4,
            "wtpr": (0.8 + 0.4) / 2,
            "accuracy": (350 + 310) / 800,
            "balanced_accuracy": (0.85 + 0.65) / 2,
            "btpr": 0.9,
            "tprd": (0.1 + 0.5) / 2,
            "tprsd": (0.05 + 0.25) / 2,
            "seconds": 10,
            "bytes_down": 3e6,
            "bytes_up": 1e6,
            "sealing_share_of_bytes": 0.0005,
            "sealing_share_of_seconds": 0.05,
        }
    )
    assert worst["verdict"] == rows["fair", "south", "tprd"]["verdict"] == "better"
    assert rows["fair", "north", "wtpr"]["verdict"] == "within seed noise"
    assert rows["fedavg", "", "wtpr"]["verdict"] == rows["fair", "", "seconds"]["verdict"] == ""


def test_the_page_shows_them_and_plots_each_method(tmp_path):
    write_report(make_comparison(tmp_path) / "m1" / "seed-2")
    page = report_of(tmp_path)
    means, differences, cost, _ = (row[1:] for row in page.rows if row[0] == "fair")
    assert means[:2] == ["3", "51.0 0.0 to 100.0"]
    assert differences[:2] == ["3", "+11.0 +8.5 to +13.5 better"]
    assert cost == ["10.0", "3 MB", "1 MB", "0.05%", "5%"]
    fair, fedavg = (each for each in page.attributes("circle") if "stroke" in each)
    assert float(fair["cx"]) > float(fedavg["cx"])
    assert float(fair["cy"]) < float(fedavg["cy"])
    assert page.attributes("a") == [{"href": "./m1/seed-2/report.html"}]


def test_methods_that_coincide_keep_their_labels_apart(tmp_path):
    page = report_of(make_comparison(tmp_path, {f"method-{k}": [0] for k in range(16)}))
    heights = sorted(float(each["cy"]) for each in page.attributes("circle") if "stroke" not in each)
    assert len(heights) == 16
    assert heights[0] > 0
    assert min(np.diff(heights)) >= 13


@pytest.mark.parametrize(
    ("rare", "words"),
    [
        ({"fedavg": [20], "fair": [70]}, "With one seed"),
        ({"a": [20, 21], "b": [70, 72]}, "fedavg is not among"),
    ],
)
def test_it_says_when_there_can_be_no_verdict(tmp_path, rare, words):
    assert {row["verdict"] for row in table(make_comparison(tmp_path, rare)).values()} == {""}
    assert words in report_of(tmp_path).text


def test_runs_that_did_not_complete_are_named_and_left_out(tmp_path):
    make_comparison(tmp_path, RARE | {"broken": [1, 1, 1]})
    make_run(tmp_path / "m0" / "seed-0", {"north": {"rare": (0, 0)}}, status="failed", error="It diverged.")
    shutil.rmtree(tmp_path / "m2")
    rows = table(tmp_path)
    fair = rows["fair", "", "worst_site_wtpr"]
    assert (fair["seeds"], fair["paired_seeds"], float(fair["difference"])) == ("3", "2", pytest.approx(0.11))
    assert rows["broken", "", "accuracy"]["mean"] == ""
    page = report_of(tmp_path)
    assert "m0/seed-0: It diverged." in page.text
    assert "4 runs did not complete" in page.text
    assert page.row("broken")[:2] == ["0", "undefined"]


def test_an_untested_site_and_a_small_worst_group_are_told(tmp_path):
    make_comparison(tmp_path)
    make_run(tmp_path / "m1" / "seed-1", {"north": {"rare": (3, 4)}, "south": {"rare": (0, 0)}})
    text = report_of(tmp_path).text
    assert "left out of the figures of m1/seed-1" in text
    assert "In 1 run, a site's worst group has under 30" in text


def test_names_stay_text(tmp_path):
    name = "=1+1</title><script>"
    page = report_of(make_comparison(tmp_path, {"fedavg": [1, 2], name: [3, 5]}, {"dataset.task": name}))
    assert "<script" not in page.html
    assert page.row(name)
    assert f"'{name},'{name}," in (tmp_path / "comparison.csv").read_text()


def test_a_newer_or_damaged_comparison_is_refused(tmp_path):
    manifest = make_comparison(tmp_path) / "comparison.json"
    (tmp_path / "m0" / "seed-1" / "summary.json").write_text("{")
    with pytest.raises(UserError, match=r"seed-1.summary.json is damaged"):
        write_report(tmp_path)
    manifest.write_text(json.dumps({"format_version": 2}))
    with pytest.raises(UserError, match="Upgrade"):
        write_report(tmp_path)


def test_a_differences_interval_stays_within_a_hundred_points(tmp_path):
    row = table(make_comparison(tmp_path, {"fedavg": [0, 0], "fair": [0, 50]}))["fair", "south", "wtpr"]
    assert (float(row["difference_ci_low"]), float(row["difference_ci_high"])) == (-1, 1)
    assert row["verdict"] == "within seed noise"


def test_it_tells_of_unequal_recipes_and_of_cheats_among_the_sites(tmp_path):
    def caveats(*files, preset):
        make_plan(files, {}, ["fedavg", ROOT / "strategies" / preset], 2, {}).manifest.write(tmp_path)
        return report_of(tmp_path).text

    text = caveats(preset="long-term-fairness.yaml")
    assert "long-term-fairness and fedavg also differ in training.participation," in text
    assert "cheat" not in text
    text = caveats(ROOT / "clients/free-rider.yaml", preset="reputation.yaml")
    assert "count the sites that cheat (site-5)" in text
    assert "also differ" not in text
