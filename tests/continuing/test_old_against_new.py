"""The verdict on a continued model, and what `evaluate` says of later data."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

import fairfl_flower
from fairfl_flower import UserError
from fairfl_flower.datasets.drift.by_site import moves
from fairfl_flower.datasets.drift.usual import Categories, Usual
from fairfl_flower.metrics.changes import Changes, change_sums, judged
from tests.continuing.quarters import places_in, run, shuffled, stays
from tests.support import ROOT
from tests.tables.made import saved

OLD, GROUPS = stays(400, 0), ["ill/F", "ill/M", "well/F", "well/M"]


def changes(*groups):
    """Of (examples, gained, lost) in each group."""
    sums = np.array(
        [[n - gained - lost, gained, lost, 0, gained + lost] for n, gained, lost in groups], float
    )
    return Changes.of(sums.T, np.zeros(len(groups), bool))


SAME, BETTER, WORSE = (100, 3, 3), (100, 30, 2), (100, 1, 16)


@pytest.mark.parametrize(
    ("south", "verdict", "losers"),
    [
        ([SAME] * 4, "undecided", []),
        ([BETTER, BETTER, SAME, SAME], "replace", []),
        ([BETTER, BETTER, BETTER, WORSE], "trade-off", [("south", "well/M"), (None, "well/M")]),
        ([SAME, WORSE, SAME, SAME], "keep", [("south", "ill/M"), (None, "ill/M")]),
        ([(10, 0, 3), (10, 0, 3), BETTER, SAME], "undecided", []),
        ([(3, 0, 3), BETTER, BETTER, SAME], "replace", []),
    ],
)
def test_the_verdict_names_who_would_lose(south, verdict, losers):
    found = judged({"north": changes(*[SAME] * 4), "south": changes(*south)}, GROUPS, 2, copies=False)
    assert (found["verdict"], [(each["site"], each["group"]) for each in found["losers"]]) == (
        verdict,
        losers,
    )


def test_a_change_is_sure_about_where_mcnemars_exact_test_says_so():
    for gained, lost in np.ndindex(16, 16):
        is_sure = abs(changes((200, gained, lost)).figures([0])["z"]) > 1.96
        chance = binomtest(gained, gained + lost).pvalue if gained + lost else 1
        assert is_sure == (chance < 0.05) or 0.05 < chance < 0.08


def test_two_equally_good_models_seldom_get_a_loser():
    rng, groups = np.random.default_rng(0), np.arange(400) % 4

    def site():
        return Changes.of(change_sums(*rng.random((2, 400)) < 0.8, groups, 4), np.zeros(4, bool))

    found = [judged({name: site() for name in "abcde"}, GROUPS, 2, copies=False) for _ in range(100)]
    assert sum(bool(each["losers"]) for each in found) <= 5


def test_copies_of_one_test_set_are_not_more_evidence():
    one = changes(*[(100, 4, 2)] * 4)
    copies = judged(dict.fromkeys("abcde", one), GROUPS, 2, copies=True)
    assert copies["overall"]["ci"] == pytest.approx(
        judged({"a": one}, GROUPS, 2, copies=False)["overall"]["ci"]
    )


@pytest.fixture(scope="module")
def second(first):
    """A large new site calls the ill well, so the new model misses them at the old sites."""
    west = stays(1200, 1, ["west"])
    table = shuffled(OLD, west.assign(outcome=np.where(west.weight > 92, "ill", "well")))
    settings = {"strategy.name": "fedavg", "training.rounds": 4}
    return table, run(table, first["folder"].with_name("q2"), first, settings, groups=["sex"])


def test_both_models_are_tested_on_the_same_unseen_patients(first, second):
    table, summary = second
    tested = table[table.stay.map(places_in(summary)).str[1] == "test"]
    before = places_in(first)
    assert {before[stay][1] for stay in tested.stay if stay in before} == {"test"}
    old, new = (
        pd.DataFrame(fairfl_flower.predict(each["folder"], tested)).prediction.to_numpy() == tested.outcome
        for each in (first, summary)
    )
    found = summary["against_earlier"]
    for (site, outcome, sex), rows in (
        tested.reset_index().groupby(["place", "outcome", "sex"]).indices.items()
    ):
        cell = found["sites"][site]["groups"][f"{outcome}/{sex}"]
        assert (cell["n"], cell["old"], cell["new"]) == (
            len(rows),
            old.iloc[rows].mean(),
            new.iloc[rows].mean(),
        )
    assert found["sites"]["north"]["auc"]["old"] == first["sites"]["north"]["auc"]
    assert found["verdict"] == "trade-off"
    assert {each["group"].partition("/")[0] for each in found["losers"] if each["group"]} == {"ill"}


def test_the_pages_give_the_verdict_and_the_provenance(first, second):
    folder = second[1]["folder"]
    then, now = (json.loads((each / "provenance.json").read_text()) for each in (first["folder"], folder))
    assert (now["continues"]["model"], now["continues"]["date"]) == (then["model"], then["date"])
    # north's rows and columns are in another order.
    assert now["data"]["north"] == then["data"]["north"] != now["data"]["south"]
    for name in ("report.html", "model-card.md"):
        text = (folder / name).read_text()
        for part in (
            "is a trade-off",
            "Would lose: ",
            then["model"],
            now["data"]["west"],
            now["date"][:10],
            "torch 2",
        ):
            assert part in text
    assert "% of " not in (folder / "model-card.md").read_text().partition("Would lose")[2].partition("\n")[0]


def test_small_groups_and_withheld_sites_stay_hidden(first, tmp_path):
    table = shuffled(OLD, stays(400, 1, ["west", "east"]))
    new = run(table, tmp_path / "counts", first, {"privacy.min_count": 9}, groups=["sex"])
    for site, results in new["sites"].items():
        assert new["against_earlier"]["sites"][site]["withheld_groups"] == results["withheld_groups"] != []
    secure = {"privacy": {"secure_aggregation": True, "withhold_results": True}}
    new = run(table, tmp_path / "summed", first, secure, groups=["sex"])
    assert (new["against_earlier"]["verdict"], new["against_earlier"]["sites"]) == ("unknown", {})
    assert not list(new["folder"].rglob("roster*"))
    assert not any("records were in an earlier run" in note for note in new["notes"])
    assert "hmac" in json.loads((new["folder"] / "provenance.json").read_text())["data"]["north"]


def evaluate(summary, table, out, **settings):
    path = saved(table, out.with_suffix(".csv"))
    return fairfl_flower.evaluate(summary["folder"], settings={"dataset.path": path} | settings, out=out)


@pytest.mark.parametrize("renumbered", [False, True])
def test_evaluate_leaves_out_and_counts_whom_the_model_trained_on(first, tmp_path, renumbered):
    table = shuffled(OLD, stays(100, 1))
    summary = evaluate(first, table.assign(who="x" * renumbered + table.who), tmp_path / "later")
    for site, before in first["sites"].items():
        assert summary["sites"][site]["n"] == before["n"] + 50
        records = 200 - before["n"]
        assert summary["evaluation"]["left_out"][site] == {"records": records, "patients": records // 2}


def test_evaluate_tests_a_file_that_has_grown_in_place_or_all_if_told(tmp_path):
    old = run(OLD, tmp_path / "q1")
    saved(shuffled(OLD, stays(100, 1)), tmp_path / "q1.csv")
    assert (
        fairfl_flower.evaluate(old["folder"], out=tmp_path / "new")["overall"]["n"]
        == old["overall"]["n"] + 100
    )
    whole = fairfl_flower.evaluate(old["folder"], settings={"dataset.test_share": 1}, out=tmp_path / "all")
    assert whole["overall"]["n"] == 500
    assert "north, south helped to train this model" in whole["warnings"][0]


def test_evaluate_refuses_data_that_the_model_trained_on_whole(first, tmp_path):
    with pytest.raises(UserError, match="trained on every patient"):
        evaluate(first, OLD[OLD.stay.map(places_in(first)).str[1] == "train"], tmp_path / "seen")


def test_evaluate_shows_which_site_has_drifted(first, tmp_path):
    table = stays(600, 1)
    is_south = table.place == "south"
    table = table.assign(
        weight=table.weight - 14 * is_south, age=table.age.mask(is_south & (table.index % 3 == 0))
    )
    summary = evaluate(first, table, tmp_path / "later")
    north, south = (summary["evaluation"]["drift"][site] for site in ("north", "south"))
    assert not any(each["clear"] for each in north["inputs"])
    moved = {(each["input"], each["measure"]): each for each in south["inputs"] if each["clear"]}
    assert set(moved) == {("weight", "mean"), ("age", "missing")}
    assert moved["weight", "mean"]["now"] == pytest.approx(table.weight[is_south].mean())
    assert next(each for each in south["results"] if each["group"] == "ill")["ci"][1] < -0.2
    assert "Drift at south." in (tmp_path / "later" / "report.html").read_text()


def test_a_category_that_is_too_rare_to_tell_is_no_drift():
    then = Usual(categories={"ward": Categories(rare=0, shares={"east": 0.94, "west": 0.06})})

    def is_clear(rare):
        now = Usual(categories={"ward": Categories(rare=rare, shares={"east": 1 - rare})})
        return moves(then, now, (2000, 200), is_table=True)[0]["clear"]

    assert is_clear(rare=0)
    assert not is_clear(rare=0.05)


def test_results_of_a_sites_own_model_are_not_set_against_another_model(tmp_path):
    old = run(OLD, tmp_path / "old", settings={"strategy.name": "ditto", "training.rounds": 1})
    # As in a deployed run.
    (old["folder"] / "site-models" / "south.safetensors").unlink()
    summary = evaluate(old, stays(200, 1), tmp_path / "later")
    drift = summary["evaluation"]["drift"]
    assert drift["north"]["results"]
    assert drift["south"]["inputs"]
    assert not drift["south"]["results"]
    assert any("The shared model was tested at south," in each for each in summary["warnings"])


def test_a_released_run_is_continued_from_its_rebuilt_splits(tmp_path, caplog):
    released = shutil.copytree(ROOT / "tests" / "fixtures" / "run-v1" / "finished", tmp_path / "released")
    settings = {"model.continue_from": released, "training.rounds": 1, "seed": 5}
    new = fairfl_flower.run(released / "config.yaml", settings=settings, out=tmp_path / "new")
    before = json.loads((released / "summary.json").read_text())["sites"]["site-0"]["groups"]
    compared = new["against_earlier"]["sites"]["site-0"]["groups"]
    assert {name: cell["old"] for name, cell in compared.items()} == {
        k: cell["tpr"] for k, cell in before.items()
    }
    assert fairfl_flower.predict(released, np.zeros((1, 1, 8, 8), "f4"))[0]["flags"] == "mostly missing"
    assert "has no inputs.json" in caplog.text


def test_a_run_whose_splits_cannot_be_rebuilt_gets_no_verdict(tmp_path):
    old = run(OLD, tmp_path / "q1")
    for name in ("checkpoints/roster.safetensors", "provenance.json", "inputs.json"):
        (old["folder"] / name).unlink()
    saved(OLD.iloc[::-1], tmp_path / "q1.csv")
    second = run(OLD, tmp_path / "q2", old)
    # Nor does the next, although its own list is whole.
    for summary in (second, run(OLD, tmp_path / "q3", second)):
        assert summary["against_earlier"]["verdict"] == "unknown"
        assert any("north, south cannot tell which patients" in each for each in summary["warnings"])
