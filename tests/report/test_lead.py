"""What a run's report says first."""

import json

import pytest

from fairfl_flower.cli.output import print_results
from fairfl_flower.report.naming import level_name
from tests.report.pages import make_audit, make_run, report_of

# No site has enough women who died to show that they are missed.
HOSPITALS = {
    "north": [(40, 45), (80, 90), (3, 8), (45, 58)],
    "south": [(41, 45), (79, 90), (4, 7), (45, 58)],
}


def test_it_leads_with_the_pooled_gap_between_like_outcomes(tmp_path):
    page = report_of(make_audit(tmp_path, HOSPITALS))
    order = [
        "test split The model misses more cases of “died = 1” among sex = F.",
        "it finds 7 of 15 (47%) among sex = F, against 90 of 116 (78%) among sex = M",
        "Over all sites, it finds 97 of 131 (74%)",
        "false alarm for 30 of 270 (11%)",
        "No gap between sites is established",
        "pooled over the sites",
        "Each site",
    ]
    assert sorted(order, key=page.text.index) == order
    assert page.row("sex = F")[0].startswith("47% 7 of 15")
    assert page.row("died = 1, sex = F")[0].endswith("3 of 8")
    assert "1/F" not in page.text


def test_sensitivity_is_never_set_against_specificity(tmp_path):
    text = report_of(make_audit(tmp_path, {"north": [(9900, 10000)] * 2 + [(3000, 10000)] * 2})).text
    assert "test split The model misses most cases of “died = 1”. It finds 6,000 of 20,000" in text
    assert "No gap between groups is established" in text
    assert "any shortfall among sex = F is small" in text
    assert "served worst" not in text


def test_an_unsettled_gap_says_how_many_more_cases_it_takes(tmp_path):
    text = report_of(make_audit(tmp_path, {"north": [(45, 50), (45, 50), (12, 20), (75, 100)]})).text
    assert "Not settled: whether the model misses more cases of “died = 1” among sex = F" in text
    assert "To show a gap of 15 points would take about 89 more cases of “died = 1” among sex = F" in text


def test_a_gap_at_one_site_is_found_after_the_pooled_groups(tmp_path):
    sites = {"north": [(90, 100)] * 4, "east": [(90, 100)] * 4, "south": [(40, 100)] * 2 + [(90, 100)] * 2}
    text = report_of(make_audit(tmp_path, sites)).text
    assert text.index("No gap between groups") < text.index("The model raises more false alarms at south.")
    assert "clears 80 of 200 (40%) at south, against 360 of 400 (90%) at the other sites" in text


def test_copies_of_a_test_set_are_compared_site_with_site(tmp_path):
    sites = {name: {"flu": (correct, 100)} for name, correct in (("a", 90), ("b", 95), ("c", 50))}
    text = report_of(make_run(tmp_path, sites, shared_test_set=True)).text
    assert "50 of 100 (50%) at c, against 95 of 100 (95%) at b" in text


def test_sites_that_agree_on_a_shared_test_set_count_it_once(tmp_path):
    same = [(81, 90), (159, 180), (7, 15), (90, 116)]
    page = report_of(make_audit(tmp_path, dict.fromkeys("abc", same), shared_test_set=True, overall=None))
    assert page.text.count("misses more cases") == 1
    assert page.row("sex = F")[0].startswith("47% 7 of 15")
    assert "7 of 15" in (tmp_path / "report-shareable.html").read_text()


def test_what_sites_did_report_is_pooled_when_a_group_is_withheld(tmp_path):
    summary = json.loads((make_audit(tmp_path, HOSPITALS) / "summary.json").read_text())
    summary["sites"]["east"] = summary["sites"]["south"] | {"groups": {}, "withheld_groups": ["1/F"]}
    summary["overall"]["withheld_groups"] = ["1/F"]
    (tmp_path / "summary.json").write_text(json.dumps(summary))
    text = report_of(tmp_path).text
    assert "misses more cases of “died = 1” among sex = F" in text
    assert "Over the groups that sites reported, it finds 97 of 131" in text


def test_two_examples_of_a_stray_level_are_no_open_question(tmp_path):
    cells = [(90, 100), (90, 100), (1, 2), (30, 50), (35, 50), (0, 0)]
    text = report_of(make_audit(tmp_path, {"north": cells}, ("F", "M", "X"))).text
    assert "Not settled: whether the model misses more" in text
    assert "among sex = X" not in text


def with_overall(folder, figures, **changes):
    summary = json.loads((make_audit(folder, HOSPITALS, **changes) / "summary.json").read_text())
    summary["overall"] |= figures
    (folder / "summary.json").write_text(json.dumps(summary))
    return report_of(folder).text


@pytest.mark.parametrize("personal", [True, False])
def test_an_auc_over_the_sites_own_models_says_what_raises_it(tmp_path, personal):
    assert (
        "fitted for each site raise it" in with_overall(tmp_path, {"auc": 0.9}, personal=personal)
    ) == personal


@pytest.mark.parametrize(
    ("auc", "words"),
    [
        (0.2, "gcs runs the other way"),
        (0.6, "It ranks cases better than gcs"),
        (0.78, "Not settled: whether it ranks cases better than gcs"),
        (0.9, "It ranks cases less well than gcs"),
    ],
)
def test_the_model_is_not_said_to_beat_a_score_that_is_upside_down(tmp_path, auc, words):
    bounds = {"auc": [auc - 0.05, auc + 0.05], "difference": [0.73 - auc, 0.87 - auc]}
    compared = {"n": 400, "auc": auc, "model_auc": 0.8, "ci": bounds}
    assert words in with_overall(tmp_path, {"comparator": compared}, comparator="gcs")


def test_a_decision_that_could_not_be_fitted_is_not_claimed(tmp_path):
    report_of(make_audit(tmp_path, HOSPITALS, decision={"positive": "1", "calibrate": True, "rule": None}))
    card = (tmp_path / "model-card.md").read_text()
    assert "were calibrated" not in card
    assert "are not calibrated" in card


@pytest.mark.parametrize(
    ("own", "words"), [(None, "30%. That"), (0.3, "30%. That"), (0.4, "30% to 40%, by site")]
)
def test_a_threshold_is_by_site_only_where_a_site_has_its_own(tmp_path, own, words):
    shared = {"positive": 1, "threshold": 0.3}
    decision = {"positive": "1", "by": "site", "sensitivity": 0.8, "calibrate": True, "rule": shared}
    summary = json.loads((make_audit(tmp_path, HOSPITALS, decision=decision) / "summary.json").read_text())
    summary["sites"]["north"]["decision"] = own and shared | {"threshold": own}
    summary["overall"]["auc"] = 0.9
    (tmp_path / "summary.json").write_text(json.dumps(summary))
    text = report_of(tmp_path).text
    assert f"above a probability of {words}" in text
    assert ("fitted for each site" in text) == (own == 0.4)


def test_a_model_that_calls_nearly_everybody_ill_is_flagged_first(tmp_path):
    text = report_of(make_audit(tmp_path, {"va": [(0, 3), (9, 48), (3, 3), (144, 146)]})).text
    assert "test split The model raises a false alarm for most cases of “died = 0”. It clears 9 of 51" in text


def test_the_cases_to_seek_are_those_of_the_scarcer_group(tmp_path):
    text = report_of(make_audit(tmp_path, {"north": [(45, 50), (45, 50), (15, 20), (60, 100)]})).text
    assert "whether the model misses more cases of “died = 1” among sex = M" in text
    assert "more cases of “died = 1” among sex = F, and more of the rest" in text


def test_the_card_says_what_its_figures_leave_out(tmp_path):
    report_of(make_audit(tmp_path, {"north": [(40, 45), (80, 90), (0, 8), (45, 58)]}, folds=[{}] * 5))
    card = (tmp_path / "model-card.md").read_text()
    assert "none was left to test it" in card
    assert "report.html may state findings that this card does not" in card


def test_the_terminal_says_the_same(tmp_path, capsys):
    summary = json.loads((make_audit(tmp_path, HOSPITALS) / "summary.json").read_text())
    print_results(summary | {"folder": tmp_path, "notes": []})
    assert 'misses more cases of "died = 1" among sex = F' in capsys.readouterr().out


@pytest.mark.parametrize(
    ("level", "name"),
    [
        ("40<=age<65", "40 ≤ age < 65"),
        ("age>=65", "age ≥ 65"),
        ("missing", "age missing"),
        ("<5", "age = <5"),
    ],
)
def test_levels_read_naturally(level, name):
    assert level_name("age", level) == name
