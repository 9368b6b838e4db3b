"""Simulated runs under secure aggregation, beside the same runs without."""

import shutil

import numpy as np
import pytest

import fairfl_flower
from fairfl_flower import RunFailed, UserError
from fairfl_flower.clients.protocol import unpack
from fairfl_flower.models import get_weights
from fairfl_flower.report.summary import read_summary
from fairfl_flower.security.sealed_grid import SealedGrid
from fairfl_flower.security.secagg.fixed_point import NARROW
from fairfl_flower.spreadsheet import read_csv
from fairfl_flower.strategies.mwr_plus_v2.site_half import MWRPlusV2Site
from tests.support import ROOT, as_flags, assert_same_weights, weights_of
from tests.tables.made import clinic, saved
from tests.tasks.made import findings_settings, patients

MINE = "tests.secagg.methods"
SMALL = {"model.name": "tests.support:linear", "clients.partition": {"kind": "dirichlet", "alpha": 5}}
SECURE = {"privacy.secure_aggregation": True}
MASKED_FIELDS = {"masked", "layouts", "seconds", "public_keys", "sealed_shares", "unmasking_shares"}


@pytest.fixture
def exchanges(monkeypatch):
    """Each exchange's type, and the replies as the server opens them."""
    seen, send = [], SealedGrid.send_and_receive

    def listening(self, messages, **options):
        replies = list(send(self, messages, **options))
        seen.append((replies[0].metadata.message_type, [unpack(each.content) for each in replies]))
        return replies

    monkeypatch.setattr(SealedGrid, "send_and_receive", listening)
    return seen


@pytest.fixture
def wards(tmp_path):
    sites = {name: str(saved(clinic(90, k), tmp_path / f"{name}.csv")) for k, name in enumerate("abc")}
    return {
        "dataset": {"name": "csv", "label": "outcome", "sites": sites},
        "model.name": "linear",
        "training.rounds": 1,
        "runtime.workers": 1,
    }


def last_validation_loss(summary):
    rows = [row for row in read_csv(summary["folder"] / "history.csv") if row["n"] and row["round"] == "3"]
    return sum(int(row["n"]) * float(row["loss"]) for row in rows)


def test_a_round_is_within_the_stated_quantisation_error(quick_run):
    settings = SMALL | {"strategy.name": "fedavg", "training.rounds": 1, "model.name": f"{MINE}:normalised"}
    plain, secure = (weights_of(quick_run(settings | more)) for more in ({}, SECURE))
    for name, array in plain.items():
        assert secure[name].dtype == array.dtype
        np.testing.assert_allclose(secure[name], array, rtol=2**-22, atol=3 * NARROW.step / 2, err_msg=name)


@pytest.mark.parametrize(
    "settings",
    [
        {"strategy": {"name": "balanced", "with": {"fedprox": {"mu": 1}, "fedadam": {}}}},
        {"strategy": {"name": "mwr", "eta": 0.1}},
        {"strategy": {"name": "fedminmax"}},
        {"strategy": {"name": "mwr-plus", "matched_share": 0}, "training.rounds": 4},
        {"strategy": {"name": "scaffold"}, "clients.count": 5, "training.participation": 0.6},
        {"strategy": {"name": f"{MINE}:Emphatic", "with": {"scaffold": {}}}},
    ],
    ids=["balanced-fedprox-fedadam", "mwr", "fedminmax", "mwr-plus", "scaffold-of-some", "own-scaffold"],
)
def test_a_method_gives_its_plain_result(quick_run, settings):
    plain, secure = (quick_run(SMALL | settings | more) for more in ({}, SECURE))
    assert_same_weights(plain, secure, atol=1e-5)
    assert [each["accuracy"] for each in secure["sites"].values()] == [
        each["accuracy"] for each in plain["sites"].values()
    ]
    overall = [
        [float(row["value"]) for row in read_csv(run["folder"] / "traces.csv") if not row["site"]]
        for run in (plain, secure)
    ]
    assert overall[1] == pytest.approx(overall[0], abs=1e-5)
    assert last_validation_loss(secure) == pytest.approx(last_validation_loss(plain), rel=1e-5)


def test_the_server_gets_only_masked_answers_in_one_more_exchange_a_round(quick_run, exchanges):
    summary = quick_run(SMALL | SECURE | {"strategy.name": "mwr"})
    keys = "query.keys"
    assert [kind for kind, _ in exchanges] == [
        *("query.describe", keys, "query", keys),
        *("train", keys) * 3,
        *("evaluate", "evaluate", keys),
    ]
    fields = {name for _, replies in exchanges[1:10] + exchanges[11:] for each in replies for name in each}
    assert fields == MASKED_FIELDS
    assert "validation" not in exchanges[10][1][0]
    curves = [row for row in read_csv(summary["folder"] / "history.csv") if row["n"]]
    assert [(row["round"], row["site"]) for row in curves] == [(str(k), "all sites") for k in range(4)]
    assert "Secure aggregation was on" in (summary["folder"] / "report.html").read_text()
    assert not (summary["folder"] / "checkpoints" / "sums").exists()


@pytest.mark.parametrize(("value", "reason"), [("nan", "is not finite"), ("101", "would overflow")])
def test_an_update_that_the_sum_cannot_hold_is_a_drop_out(quick_run, value, reason):
    settings = SMALL | {"training.rounds": 1, "clients.count": 4}
    faulty = {"strategy": {"name": f"{MINE}:Faulty", "value": value}}
    secure = quick_run(settings | faulty | SECURE)
    ((site, text),) = [(each["site"], each["text"]) for each in secure["events"]]
    assert site == "site-0"
    assert reason in text
    assert_same_weights(secure, quick_run(settings | faulty | {"strategy.value": "nan"}), atol=1e-6)
    with pytest.raises(RunFailed, match=r"(?s)2 of 3 sites .* training\.lr"):
        quick_run(settings | faulty | SECURE | {"clients.count": 3})


def test_a_round_under_the_threshold_is_lost_and_nothing_is_unmasked(quick_run, exchanges):
    away = {"clients.devices": {"site-0": {"availability": 1e-9}}, "training.rounds": 1}
    summary = quick_run(SMALL | SECURE | away | {"strategy.name": "fedavg"})
    assert "2 of 3 sites sent a masked answer" in summary["events"][-1]["text"]
    kinds = [kind for kind, _ in exchanges]
    assert kinds[kinds.index("train") + 1] == "evaluate"


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"strategy.name": "afl"}, "afl cannot run under privacy.secure_aggregation: it steers by single"),
        ({"strategy": {"name": "mwr-plus", "version": 1}}, "its version 1 steers by single sites"),
        ({"strategy.name": "term"}, "weights each site by that site's own figures"),
        ({"strategy.with": {"trimmed-mean": {}}}, "strategy.with: trimmed-mean .* from single updates"),
        ({"strategy.name": f"{MINE}:Undeclared"}, "does not declare `needs_only_sums = True`"),
        ({"clients.count": 2}, "needs 3 or more sites .* this run has 2"),
        ({"training.participation": 0.6}, "training.participation selects 2 of 3"),
        ({"privacy": {"withhold_results": True, "secure_aggregation": False}}, "hides nothing without"),
        (
            {"privacy.withhold_results": True, "decision": {"positive": 1, "calibrate": True, "by": "site"}},
            "needs each site's own scores",
        ),
    ],
    ids=["afl", "v1", "term", "part", "undeclared", "two-sites", "participation", "withholding", "by-site"],
)
def test_what_cannot_work_is_refused_before_round_1(quick_run, tmp_path, settings, reason):
    with pytest.raises(UserError, match=reason):
        quick_run(SMALL | SECURE | settings, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_check_says_what_withholding_leaves_out(command, wards):
    hidden = as_flags(SECURE | {"privacy.withhold_results": True})
    assert "leaves this run without test results" in command("check", *hidden).out
    audited = as_flags({"dataset": wards["dataset"] | {"audit": ["ward"]}, "model.name": "linear"})
    said = command("check", *hidden, *audited).out
    assert ("dataset.audit does nothing" in said, "without test results" in said) == (True, False)


def test_withheld_results_are_pooled_over_sites_and_folds(wards, tmp_path):
    settings = wards | {"dataset.folds": 2, "strategy.name": "fedavg"}
    plain = fairfl_flower.run(settings=settings, out=tmp_path / "plain")
    hidden = fairfl_flower.run(
        settings=settings | SECURE | {"privacy.withhold_results": True}, out=tmp_path / "hidden"
    )
    assert hidden["secure_aggregation"] == {"withheld": ["a", "b", "c"], "withheld_in_overall": True}
    assert [each["accuracy"] for each in hidden["sites"].values()] == [None] * 3
    for group, cell in plain["overall"]["groups"].items():
        assert [hidden["overall"]["groups"][group][key] for key in ("n", "correct", "ci")] == [
            cell[key] for key in ("n", "correct", "ci")
        ]
    assert hidden["overall"]["auc"] == pytest.approx(plain["overall"]["auc"], abs=1e-3)
    assert not [each for each in hidden["warnings"] if "sent no results" in each]


def test_withheld_results_say_how_many_are_of_fine_tuned_models_but_not_whose(
    wards, tmp_path, monkeypatch, exchanges
):
    monkeypatch.setattr(
        MWRPlusV2Site, "adapt", lambda local: get_weights(local.model) if local.site == "a" else None
    )
    settings = wards | SECURE | {"strategy.name": "mwr-plus", "privacy.withhold_results": True}
    summary = fairfl_flower.run(settings=settings, out=tmp_path / "run")
    fields = {name for _, replies in exchanges[1:] for each in replies for name in each}
    assert fields == MASKED_FIELDS | {"withheld"}
    assert "at 1 of the sites that withheld their results" in " ".join(summary["notes"])
    assert read_summary(summary["folder"]).adapted_sites == 1


@pytest.mark.parametrize("task", ["label", "findings"])
def test_a_threshold_and_the_overall_figures_come_from_sums_alone(task, wards, tmp_path, exchanges):
    settings = wards | {"strategy.name": "fedavg", "decision": {"positive": "ill", "sensitivity": 0.8}}
    if task == "findings":
        rows = patients(450).assign(ward=list("abc") * 150)
        settings |= findings_settings(saved(rows, tmp_path / "rows.csv")) | {"decision": {"sensitivity": 0.8}}
    plain = fairfl_flower.run(settings=settings, out=tmp_path / "plain")
    exchanges.clear()
    hidden = fairfl_flower.run(
        settings=settings | SECURE | {"privacy.withhold_results": True}, out=tmp_path / "hidden"
    )
    assert hidden["decision"]["rule"]
    assert hidden["decision"] == plain["decision"]
    for figure in ("auc", "brier", "sensitivity", "specificity"):
        assert hidden["overall"][figure] == pytest.approx(plain["overall"][figure], abs=1e-3)
    fields = {name for _, replies in exchanges[1:] for each in replies for name in each}
    assert fields == MASKED_FIELDS | {"withheld"}
    # One to share the first seeds, and one to unmask each of four sums.
    assert [kind for kind, _ in exchanges].count("query.keys") == 5
    page = (hidden["folder"] / "report.html").read_text()
    assert f"{100 * plain['overall']['accuracy']:.1f}" in page
    assert "No test results" not in page


@pytest.mark.parametrize("unit", ["record", "patient"])
def test_under_differential_privacy_the_noised_answers_are_summed(unit, wards, tmp_path, exchanges):
    for k, site in enumerate("abc"):
        saved(clinic(90, k).assign(who=[f"{site}{row // 2}" for row in range(90)]), tmp_path / f"{site}.csv")
    private = {"privacy.epsilon": 50, "privacy.unit": unit, "dataset.patient": "who"}
    summary = fairfl_flower.run(settings=wards | SECURE | private, out=tmp_path / "run")
    assert not summary["events"]
    assert all(25 < each["epsilon"] <= 50 and each["unit"] == unit for each in summary["privacy"].values())
    (update, *_) = dict(exchanges)["train"]
    assert set(update) == {"masked", "layouts", "seconds", "public_keys", "privacy"}


def test_a_sum_of_version_1_is_finished_from_the_stored_steps_and_keyrings(tmp_path):
    """It was stopped between the masked answers and the unmasking. Never regenerate it."""
    stored = shutil.copytree(ROOT / "tests" / "fixtures" / "secure-sum-v1", tmp_path / "stored")
    summary = fairfl_flower.resume(stored / "stopped")
    assert not summary["events"]
    assert_same_weights(summary, {"folder": stored / "plain"}, atol=1e-6)
