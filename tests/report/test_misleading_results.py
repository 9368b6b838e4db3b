"""Results that would mislead: a model that only guesses, figures that lack a group, and leaked examples."""

import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import fairfl_flower as fairfl
from fairfl_flower.metrics.counts import GroupCounts
from fairfl_flower.metrics.fairness import METRICS, site_summary
from tests.report.pages import Page, make_run, report_of
from tests.report.test_comparison_report import make_comparison, table
from tests.support import QUICK, as_flags
from tests.tables.made import clinic, saved

GUESSING = "no better than always guessing one class"


def counts(n, correct, withheld=None):
    whole = GroupCounts(np.array(n), np.array(correct), np.zeros(len(n)))
    return whole if withheld is None else whole.withholding(np.array(withheld, bool))


def page_of(summary):
    return Page(summary["folder"] / "report.html")


def test_a_model_at_chance_is_flagged_in_the_output_and_on_the_report(command, tmp_path):
    result = command("run", *as_flags(QUICK | {"training.lr": 10}), "--out", "run")
    assert (result.status, GUESSING in result.out) == (0, True)
    assert GUESSING in Page(tmp_path / "run" / "report.html").text
    assert GUESSING not in command("run", *as_flags(QUICK), "--out", "sound").out


@pytest.mark.parametrize(
    ("n", "correct", "withheld", "beats"),
    [
        ([900, 100], [900, 0], None, False),  # 90% accurate, by never finding the rare class.
        ([900, 100], [630, 70], None, True),  # Less accurate than that, and useful.
        ([100, 100], [55, 50], None, False),
        ([100, 100, 0], [100, 0, 0], None, False),
        ([900, 5], [900, 0], [0, 1], None),
    ],
)
def test_guessing_is_judged_by_balanced_accuracy(n, correct, withheld, beats):
    from fairfl_flower.metrics.fairness import against_guessing

    judged = against_guessing(counts(n, correct, withheld), len(n))
    assert (judged and judged.beats) is beats


def test_a_comparison_names_the_method_that_only_guesses(tmp_path):
    make_comparison(tmp_path)
    make_run(tmp_path / "m1" / "seed-1", {"north": {"common": (9, 9), "rare": (0, 9)}}, beats_guessing=False)
    assert f"{GUESSING} in m1/seed-1" in report_of(tmp_path).text


def test_figures_that_lack_a_withheld_group_are_undefined():
    summary = site_summary(counts([200, 200, 8, 20], [198, 190, 0, 1], [0, 0, 1, 0]), None, list("abcd"), 2)
    assert {summary[key] for key in (*METRICS, "balanced_accuracy", "worst_group", "best_group")} == {None}
    assert set(summary["ci"].values()) == {None}
    assert (summary["groups"]["d"]["tpr"], summary["reported_only"]["wtpr"]) == (0.05, 0.05)


def test_balanced_accuracy_needs_two_classes():
    assert site_summary(counts([200, 0], [198, 0]), None, ["lived", "died"], 2)["balanced_accuracy"] is None


def test_a_comparison_gives_no_verdict_when_a_class_is_withheld(tmp_path):
    frame = clinic(600).assign(outcome=np.where(np.arange(600) < 40, "died", "lived"), site=["a", "b"] * 300)
    dataset = {"name": "csv", "path": saved(frame, tmp_path / "a.csv"), "label": "outcome", "site": "site"}
    settings = QUICK | {"dataset": dataset, "privacy.min_count": 11, "training.rounds": 1}
    result = fairfl.compare(settings=settings, seeds=2, out=tmp_path / "out")
    rates = [row for row in result["rows"] if row["metric"] in (*METRICS, "balanced_accuracy")]
    assert rates
    assert {(row["mean"], row["verdict"]) for row in rates} == {(None, None)}
    assert "groups were withheld" in page_of(result).text
    run = tmp_path / "out" / "mwr" / "seed-0"
    assert pd.read_csv(run / "history.csv").balanced_accuracy.isna().all()
    text = Page(run / "report.html").text
    assert ("at most" in text, "No test results" in text) == (True, False)


def test_a_stored_figure_that_lacks_a_group_gives_no_verdict(tmp_path):
    file = make_comparison(tmp_path) / "m1" / "seed-1" / "summary.json"
    summary = json.loads(file.read_text())
    summary["sites"]["south"]["withheld_groups"] = ["rarest"]
    file.write_text(json.dumps(summary))
    rows = table(tmp_path)
    assert (rows["fair", "", "wtpr"]["seeds"], rows["fair", "", "wtpr"]["verdict"]) == ("2", "")
    assert rows["fair", "south", "wtpr"]["verdict"] == ""
    assert rows["fair", "north", "wtpr"]["verdict"] == "within seed noise"


@pytest.mark.parametrize("asked", [False, True])
def test_own_images_enter_the_run_folder_only_when_asked_for(quick_run, tmp_path, asked):
    for number, image in enumerate(np.random.default_rng(0).integers(0, 256, (120, 8, 8), dtype=np.uint8)):
        (folder := tmp_path / "scans" / str(number % 2)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{number}.png")
    settings = {"dataset": {"name": "image-folder", "path": tmp_path / "scans"}, "model.name": "mlp"}
    settings |= {"clients.devices.site-0.noise_std": 0.2, "training.rounds": 1}
    summary = quick_run(settings | ({"runtime.show_examples": True} if asked else {}))
    assert (summary["folder"] / "sensors.safetensors").exists() == asked
    assert bool(page_of(summary).attributes("img")) == asked


@pytest.mark.parametrize("privacy", [{}, {"min_count": 6}, {"epsilon": 50}])
def test_a_category_too_rare_to_encode_is_told_and_named_only_at_home(quick_run, tmp_path, privacy):
    frame = clinic(900).assign(site=["a", "b", "c"] * 300)
    frame.loc[[0, 3, 6], "ward"] = "hospice"
    dataset = {"name": "csv", "path": saved(frame, tmp_path / "a.csv"), "label": "outcome", "site": "site"}
    settings = {"dataset": dataset, "privacy": privacy, "training.rounds": 1, "strategy.name": "fedavg"}
    (warning,) = (each for each in fairfl.check(settings=settings)["warnings"] if "'ward'" in each)
    assert "too rare" in warning
    assert ("hospice" in warning) == (not privacy)
    summary = quick_run(settings)
    assert "too rare" in page_of(summary).text
    assert not any(b"hospice" in file.read_bytes() for file in summary["folder"].rglob("*.*"))


def test_a_category_that_another_site_has_enough_of_is_no_loss(tmp_path):
    frame = clinic(400).assign(site=["a", "b"] * 200)
    frame.loc[[0, *range(1, 60, 2)], "ward"] = "hospice"
    dataset = {"name": "csv", "path": saved(frame, tmp_path / "a.csv"), "label": "outcome", "site": "site"}
    assert not [each for each in fairfl.check(settings={"dataset": dataset})["warnings"] if "rare" in each]
