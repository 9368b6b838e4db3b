"""`model.continue_from`: the model goes on where it was, and each patient stays in their split."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import fairfl_flower
from fairfl_flower import UserError
from fairfl_flower.datasets.splitting.rosters import in_run_folder
from fairfl_flower.models import get_weights
from fairfl_flower.models.growth import Growth
from fairfl_flower.models.unet import unet
from fairfl_flower.runtime.lineage import LEDGERS
from fairfl_flower.storage import load_state
from tests.continuing.quarters import STILL, places_in, places_of, risks, run, settings_for, shuffled, stays
from tests.support import ROOT, assert_same_weights
from tests.tables.made import saved
from tests.tasks.made import findings_settings, patients

OLD, ADDED = stays(400, 0), stays(120, 1, places=("south", "west"))
PRIVATE = {"privacy.epsilon": 40, "training.rounds": 1, "strategy.name": "fedavg", "training.batch_size": 500}


def changed(table):
    """Another scaling, a new column, category and class, and gaps where there were none."""
    every = np.arange(len(table))
    return table.assign(
        age=table.age.mask(every % 9 == 0),
        weight=table.weight + 5,
        pulse=60 + every % 41,
        sex=table.sex.mask(every % 7 == 0, "Another"),
        outcome=table.outcome.mask(every % 5 == 0, "dead"),
    )


@pytest.mark.parametrize(
    "recipe",
    [
        {"model.name": "mlp"},
        {"model.name": "xgboost", "strategy.name": "xgboost-bagging"},
        {"strategy.name": "alone"},
        {"strategy": {"name": "fedavg", "with": ["ditto"]}},
    ],
    ids=["mlp", "xgboost", "alone", "ditto"],
)
def test_before_any_training_it_predicts_as_the_old_model_did(recipe, tmp_path):
    old, table = run(OLD, tmp_path / "q1", settings=recipe), changed(shuffled(OLD, ADDED))
    if recipe.get("model.name") == "xgboost":
        table = table.replace({"dead": "ill"})
    new = run(table, tmp_path / "q2", old, recipe | STILL | {"model.name": None})
    site = "north" if old["personal"] else None
    before, after = risks(old, table, site=site), risks(new, table, site=site)
    assert before.p_ill.std() > 0.1
    np.testing.assert_allclose(after[before.columns], before, atol=1e-3)
    assert new["against_earlier"]["sites"]["north"]["overall"]["change"] == 0
    assert "the column pulse, Another in 'sex'. Joined: west." in new["notes"][0]


def test_a_column_that_is_gone_counts_as_missing(first, tmp_path):
    new = run(OLD.drop(columns="age"), tmp_path / "q2", first, STILL)
    np.testing.assert_allclose(risks(new, OLD), risks(first, OLD.assign(age=np.nan)), atol=1e-6)
    assert any("earlier model's columns age" in each for each in new["warnings"])


@pytest.mark.parametrize("compete", [True, False], ids=["masks", "findings"])
def test_a_network_of_images_takes_a_further_class(compete):
    def build(shape, classes):
        return unet(shape, classes, draws_masks=compete)

    old, new, images = build((1, 8, 8), 2).eval(), build((1, 8, 8), 3).eval(), torch.rand(3, 1, 8, 8)
    grown = Growth(build, (1, 8, 8), 2, 3, compete).of(get_weights(old))
    new.load_state_dict({name: torch.from_numpy(array) for name, array in grown.items()})
    torch.testing.assert_close(new(images)[:, :2], old(images))
    assert (new(images).softmax(1) if compete else new(images).sigmoid())[:, 2].max() < 1e-3


def test_a_model_that_mixes_its_inputs_before_weighing_them_is_refused():
    def build(shape, classes):
        return nn.Sequential(nn.LayerNorm(shape), nn.Linear(shape[0], classes))

    growth = Growth(build, (3,), 2, 2, True, np.array([0, 1, -1, 2]), np.zeros(3, "f4"))
    with pytest.raises(UserError, match="cannot be widened"):
        growth.of(get_weights(build((3,), 2)))


@pytest.mark.parametrize(
    "roles",
    [
        {},
        {"patient": None, "drop": ["stay", "who"]},
        {"patient": None, "site": None, "drop": ["stay", "who", "place"]},
        {"site": None, "drop": ["stay", "place"]},
    ],
    ids=["patients", "rows", "dealt rows", "dealt patients"],
)
def test_everyone_keeps_their_site_and_split(roles, tmp_path):
    old = run(OLD, tmp_path / "q1", settings=STILL, **roles)
    # Some outcomes are corrected, and one patient comes back.
    corrected = OLD.assign(outcome=OLD.outcome.mask(OLD.index % 50 == 0, "well"))
    table = shuffled(corrected, ADDED, stays(1, 5).assign(who="p0-7", place="south"))
    settings = settings_for(table, tmp_path / "q2.csv", **roles) | {"seed": 3}
    before, after = places_in(old), places_of(settings | {"model.continue_from": old["folder"]})
    assert {stay: after[stay] for stay in before} == before
    assert np.mean([after[stay][1] == "test" for stay in ADDED.stay]) == pytest.approx(0.2, abs=0.04)
    if "patient" not in roles:
        assert after["s5-0"] == before["s0-14"]


def test_rows_that_are_all_alike_keep_the_sizes_of_their_splits(tmp_path):
    roles = {"patient": None, "features": ["sex", "ward"], "drop": []}
    old = run(OLD, tmp_path / "q1", settings=STILL, **roles)
    after = places_of(
        settings_for(shuffled(OLD), tmp_path / "q2.csv", **roles) | {"model.continue_from": old["folder"]}
    )

    def sizes(places):
        return OLD.groupby(["sex", "ward", "outcome", OLD.stay.map(places)]).size().to_dict()

    assert sizes(after) == sizes(places_in(old))
    # A new patient's row is then like an old one's, so it is not taken for one.
    other = {"dataset.path": settings_for(stays(200, 9), tmp_path / "new.csv")["dataset"]["path"]}
    tested = fairfl_flower.evaluate(old["folder"], settings=other, out=tmp_path / "tested")
    assert (tested["overall"]["n"], tested["evaluation"]["unchecked"]) == (200, ["north", "south"])


def test_a_site_that_was_away_for_a_run_comes_back_to_its_splits(first, tmp_path):
    second = run(shuffled(OLD.query("place == 'south'"), ADDED), tmp_path / "q2", first, {"seed": 1})
    assert "Joined: west. Left: north." in second["notes"][0]
    again = fairfl_flower.evaluate(second["folder"], out=tmp_path / "again")
    assert again["overall"] == second["overall"]
    settings = settings_for(shuffled(OLD, ADDED), tmp_path / "q3.csv") | {"seed": 2}
    third = places_of(settings | {"model.continue_from": second["folder"]})
    assert third == places_in(first) | places_in(second)


def test_the_list_holds_no_id_and_differs_between_runs(first, tmp_path):
    again = run(OLD, tmp_path / "again", groups=["sex"])
    assert_same_weights(again, first)
    lists = [in_run_folder(each["folder"]).read_bytes() for each in (first, again)]
    assert b"p0-" not in lists[0]
    assert np.mean(np.frombuffer(lists[0][-2000:], "u1") == np.frombuffer(lists[1][-2000:], "u1")) < 0.3
    digests = [
        json.loads((each["folder"] / "provenance.json").read_text())["data"] for each in (first, again)
    ]
    assert digests[0] == digests[1]


def test_a_stopped_run_resumes_to_the_same_model_and_verdict(first, tmp_path):
    def stop(finished, _):
        if finished == 1:
            raise KeyboardInterrupt

    whole = run(shuffled(OLD, ADDED), tmp_path / "whole", first)
    with pytest.raises(KeyboardInterrupt):
        fairfl_flower.run(whole["folder"] / "config.yaml", out=tmp_path / "stopped", on_round=stop)
    resumed = fairfl_flower.resume(tmp_path / "stopped")
    assert_same_weights(resumed, whole)
    assert resumed["against_earlier"] == whole["against_earlier"]


@pytest.mark.parametrize(
    ("table", "settings", "message"),
    [
        (OLD, {"model.name": "mlp"}, "trained 'linear', and model.name is 'mlp'"),
        (OLD, {"dataset.folds": 2}, "cannot go with dataset.folds"),
        (OLD, {"model.continue_from": "nowhere"}, "nowhere is not a run folder"),
        (OLD.replace({"ill": "sick", "well": "fine"}), {}, "knows the classes ill, well"),
        (OLD.assign(ward=OLD.index % 3), {}, "'ward' held text in the earlier run"),
    ],
    ids=["model", "folds", "folder", "classes", "column"],
)
def test_what_cannot_be_continued_is_refused(first, tmp_path, table, settings, message):
    given = settings_for(table, tmp_path / "q2.csv") | {"model.continue_from": first["folder"]} | settings
    with pytest.raises(UserError, match=message):
        fairfl_flower.check(settings=given)


def test_model_weights_warns_of_overlap_and_refuses_other_columns(first, tmp_path):
    def warnings(table, file=first["folder"] / "model.safetensors"):
        settings = settings_for(table, tmp_path / "q2.csv") | {"model.weights": file}
        found = [
            each for each in fairfl_flower.check(settings=settings)["warnings"] if "model.weights" in each
        ]
        return found, settings

    (warning,), settings = warnings(pd.concat([ADDED, OLD]))
    tested = [stay for stay, (_, split) in places_of(settings).items() if split == "test"]
    trained_on = {stay for stay, (_, split) in places_in(first).items() if split != "test"}
    assert f"trained on {len(trained_on.intersection(tested))} of the {len(tested)} test records" in warning
    assert warnings(ADDED)[0] == []
    copy = shutil.copy(first["folder"] / "model.safetensors", tmp_path / "copy.safetensors")
    assert "nothing shows" in warnings(ADDED, copy)[0][0]
    with pytest.raises(UserError, match="in another order"):
        warnings(shuffled(OLD))


def test_a_private_run_keeps_its_secret_splits_and_its_ledger(tmp_path, monkeypatch):
    from fairfl_flower.clients import gate

    drawn, listings_of = [], gate.listings_of
    monkeypatch.setattr(
        gate, "listings_of", lambda sites, run: listings_of(drawn.extend(sites) or sites, run)
    )
    table, more = stays(900, 0, ["north"]), stays(100, 1, ["north"])
    old = run(table, tmp_path / "q1", settings=PRIVATE)
    new = run(shuffled(table, more), tmp_path / "q2", old, PRIVATE)
    before, after = (
        {k: set(data.source.details.stay.iloc[v]) for k, v in data.rows.items()} for data in drawn
    )
    assert {split: each - set(more.stay) for split, each in after.items()} == before
    spent = new["privacy"]["north"]
    assert spent["all_runs"]["runs"] == 2
    assert spent["all_runs"]["epsilon"] > 1.2 * spent["epsilon"]
    assert "changes from the earlier model" in spent["covered"]
    assert new["against_earlier"]["overall"]["n"] == pytest.approx(len(after["test"]), abs=15)
    # Nothing in the folder lets a guess at a record be tested.
    assert not list(new["folder"].rglob("roster*"))
    assert json.loads((new["folder"] / "provenance.json").read_text())["data"] == {"north": None}
    assert not any("records were in an earlier run" in note for note in new["notes"])
    card = (new["folder"] / "model-card.md").read_text()
    assert f"at most ε = {spent['all_runs']['epsilon']:.3g}" in card
    assert "No ε protects" not in card
    # Nor does the list reach the folder of a later run that promises nothing.
    assert not list(run(table, tmp_path / "q3", new)["folder"].rglob("roster*"))


def test_no_later_epsilon_protects_whom_an_exact_run_trained_on(first, tmp_path):
    table, summary = stays(900, 1, ["north"]), first
    for name in ("q2", "q3"):
        summary = run(table, tmp_path / name, summary, PRIVATE)
    assert any("has trained without privacy.epsilon" in each for each in summary["warnings"])
    assert "No ε protects" in (summary["folder"] / "model-card.md").read_text()


def test_a_table_that_has_changed_its_unit_everywhere_gets_one_warning(first, tmp_path):
    table = stays(400, 1, ["north", "south", "west", "east"])
    for heavier in (table.place != "", table.place == "west"):
        changed = table.assign(weight=table.weight.mask(heavier, table.weight * 1000))
        settings = settings_for(changed, tmp_path / "q2.csv") | {"model.continue_from": first["folder"]}
        warnings = fairfl_flower.check(settings=settings)["warnings"]
        assert sum(each.startswith("'weight' has mean") for each in warnings) == 1


def test_findings_go_by_name_and_may_come_and_go(tmp_path):
    table = patients()
    settings = findings_settings(saved(table, tmp_path / "chest.csv")) | {"training.rounds": 1}
    before = {"dataset.findings": ["oedema", "mass"], "dataset.drop": ["effusion"]}
    after = {"dataset.findings": ["effusion", "mass"], "dataset.drop": ["oedema"]}
    old = fairfl_flower.run(settings=settings | before, out=tmp_path / "q1")
    settings |= after | STILL | {"model.continue_from": old["folder"]}
    new = fairfl_flower.run(settings=settings, out=tmp_path / "q2")
    np.testing.assert_allclose(risks(new, table), risks(old, table).assign(p_effusion=0), atol=1e-3)
    assert any("earlier model's classes oedema" in each for each in new["warnings"])


def test_the_first_version_of_a_runs_records_still_opens(tmp_path):
    """Never regenerate the fixture. Its data has moved, so only the stored list can give the splits."""
    stored = ROOT / "tests" / "fixtures" / "lineage-v1"
    table, then = pd.read_csv(stored / "stays.csv"), json.loads((stored / "provenance.json").read_text())
    new = run(shuffled(table), tmp_path / "q2", {"folder": stored}, STILL | {"seed": 7})
    tested = json.loads((stored / "summary.json").read_text())["sites"]["north"]
    assert "60 records were in an earlier run" in new["notes"][1]
    assert new["sites"]["north"]["brier"] == pytest.approx(tested["brier"])
    now = json.loads((new["folder"] / "provenance.json").read_text())
    assert (now["data"], now["continues"]["date"]) == (then["data"], then["date"])
    ledgers = [load_state(each / "checkpoints" / LEDGERS, "ledgers") for each in (stored, new["folder"])]
    assert ledgers[0]["north"] == ledgers[1]["north"]
    # The scaling alone would not flag it.
    assert fairfl_flower.predict(stored, table.head(1).assign(age=-1))[0]["flags"] == "out of range: age"
