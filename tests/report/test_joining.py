"""Each site's gain or loss from joining."""

import json

import numpy as np
import pytest
from scipy import stats

from fairfl_flower.report.manifest import Entry, Manifest
from fairfl_flower.spreadsheet import read_csv
from tests.report.pages import Page, make_run, report_of


def compared(folder, methods):
    """A method maps each site to seeds x folds x (well, ill) x (correct, n)."""
    entries = [
        Entry(strategy=name, varied={}, folder=name, is_baseline=False, settings={}) for name in methods
    ]

    def cells(counts):
        return {site: dict(zip(("well", "ill"), own, strict=True)) for site, own in counts.items()}

    for entry, sites in zip(entries, methods.values(), strict=True):
        seeds, folds = np.shape(next(iter(sites.values())))[:2]
        for seed in range(seeds):
            run, own = folder / entry.run(seed), {site: np.array(each[seed]) for site, each in sites.items()}
            whole = cells({site: each.sum(axis=0) for site, each in own.items()})
            make_run(run, whole, strategy=entry.strategy, folds=[{}] * folds * (folds > 1))
            for fold in range(folds):
                make_run(
                    run / "folds" / str(fold + 1), cells({site: each[fold] for site, each in own.items()})
                )
    Manifest(seeds=list(range(seeds)), entries=entries, shared_settings={}).write(folder)
    page = report_of(folder)
    return page, {(row["site"], row["metric"]): row for row in read_csv(folder / "joining.csv")}


def by_fold(*ill, n=1000):
    return [[[(9 * n // 10, n), (correct, n)] for correct in ill]]


def bounds(row):
    return float(row["ci_low"]), float(row["ci_high"])


def test_it_comes_first_pairs_by_fold_and_names_who_is_worse_off(tmp_path):
    alone, joined = (500, 700, 600, 800, 400), (420, 590, 480, 730, 280)
    methods = {
        "alone": {"north": by_fold(*alone), "south": by_fold(*joined), "east": by_fold(*alone)},
        "mwr": {"north": by_fold(*joined), "south": by_fold(*alone), "east": by_fold(*alone)},
    }
    page, rows = compared(tmp_path, methods | {"pooled": methods["mwr"]})
    expected = stats.ttest_rel(np.array(joined) / 1000, np.array(alone) / 1000).confidence_interval()
    assert bounds(rows["north", "wtpr"]) == pytest.approx(expected)
    assert bounds(rows["north", "accuracy"]) == pytest.approx(np.array(expected) / 2)
    assert [rows[site, "wtpr"]["verdict"] for site in methods["mwr"]] == ["worse", "better", "not settled"]
    assert "Is joining worth it? Worse off with mwr than alone: north (in accuracy and for" in page.text
    assert page.rows[0] == ["Site", "Accuracy", "Worst group"]
    assert {row["strategy"] for row in read_csv(tmp_path / "joining.csv")} == {"mwr"}


def test_a_sure_loss_is_told_apart_from_a_possible_one_and_the_worst_group_is_named(tmp_path):
    def site(well, ill):
        return [[[(well, 1000), (ill, 20)]]]

    alone = {"north": site(1000, 0), "south": site(900, 19), "east": site(900, 19)}
    joined = {"north": site(500, 15), "south": site(868, 19), "east": site(900, 19)}
    page, _ = compared(tmp_path, {"alone": alone, "mwr": joined})
    assert "Worse off with mwr than alone: north (in accuracy). That holds" in page.text
    assert "Possibly worse off with mwr than alone: south (" in page.text
    assert "Alone, north gets no example of “ill” right." in page.text
    assert page.row("north 1,020 examples")[1].endswith("0.0% → 50.0% ill → well")


def test_an_auc_that_is_earned_by_knowing_the_site_is_set_beside_the_one_within_sites(tmp_path):
    sites = {"north": by_fold(200, n=300), "south": by_fold(50, n=100)}
    compared(tmp_path, {"alone": sites, "mwr": sites})
    for name, (pooled, north, south) in {"alone": (0.9, 0.7, 0.5), "mwr": (0.8, 0.8, 0.6)}.items():
        summary = json.loads((file := tmp_path / name / "seed-0" / "summary.json").read_text())
        summary["overall"] = summary["sites"]["north"] | {"auc": pooled}
        summary["sites"]["north"]["auc"], summary["sites"]["south"]["auc"] = north, south
        file.write_text(json.dumps(summary))
    text = report_of(tmp_path).text
    assert "The pooled AUC favours training alone" in text
    for each in (text, Page(tmp_path / "report-shareable.html").text):
        assert "AUC goes from 0.900 to 0.800" in each
        assert "Within a site, the AUC goes from 0.650 to 0.750" in each


def test_seeds_that_split_the_same_records_are_not_taken_as_independent(tmp_path):
    def by_seed(*ill):
        return {"north": [by_fold(each)[0] for each in ill]}

    _, rows = compared(tmp_path, {"alone": by_seed(500, 700, 600), "mwr": by_seed(600, 760, 740)})
    plain = stats.ttest_rel([0.6, 0.76, 0.74], [0.5, 0.7, 0.6]).confidence_interval()
    low, high = bounds(rows["north", "wtpr"])
    assert low < plain.low < plain.high < high


@pytest.mark.parametrize(("folds", "verdict"), [(5, "not settled"), (6, "worse")])
def test_folds_that_agree_show_no_more_than_a_sign_test(tmp_path, folds, verdict):
    methods = {name: {"north": by_fold(*[ill] * folds, n=10)} for name, ill in (("alone", 5), ("mwr", 4))}
    assert compared(tmp_path, methods)[1]["north", "wtpr"]["verdict"] == verdict


def test_one_split_gives_an_unpaired_interval_and_says_so(tmp_path):
    page, rows = compared(tmp_path, {"alone": {"north": by_fold(500)}, "mwr": {"north": by_fold(480)}})
    assert rows["north", "wtpr"]["paired"] == "False"
    assert bounds(rows["north", "wtpr"]) == pytest.approx((-0.064, 0.024), abs=1e-3)
    assert "Lower, but within chance, in points: north" in page.text


def test_two_patients_give_no_verdict_on_any_figure(tmp_path):
    compared(tmp_path, {"alone": {"north": [[[(1, 1), (1, 1)]]]}, "mwr": {"north": [[[(0, 1), (0, 1)]]]}})
    for name, auc, bounds in (("alone", 1, [0.2, 1]), ("mwr", 0, [0, 0.8])):
        summary = json.loads((file := tmp_path / name / "seed-0" / "summary.json").read_text())
        summary["sites"]["north"] |= {"auc": auc, "ci": {"auc": bounds}}
        file.write_text(json.dumps(summary))
    report_of(tmp_path)
    rows = read_csv(tmp_path / "joining.csv")
    assert [(float(row["difference"]), row["verdict"]) for row in rows] == [(-1, "not settled")] * 3


def test_many_sites_are_drawn_and_small_ones_are_not_shared(tmp_path):
    def sites(ill):
        return {f"h{k}": by_fold(ill, ill + 1, n=100) for k in range(20)} | {"tiny": by_fold(0, 1, n=2)}

    page, _ = compared(tmp_path, {"alone": sites(10), "mwr": sites(60)})
    assert "Better off: 20 of 21 sites" in page.text
    assert "Accuracy, 21 sites" in page.text
    assert "tiny" in page.text
    assert "To share the results" in page.text
    copy = Page(tmp_path / "report-shareable.html")
    assert ("h7" in copy.text, "tiny" in copy.text, "400 examples" in copy.text) == (True, False, False)
