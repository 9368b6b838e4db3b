"""What users stored with a released version must keep opening. Never regenerate these fixtures.

tests/fixtures/run-v1 holds a finished run, and the same run stopped after round 2.
"""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

import fairfl_flower
from fairfl_flower import UserError, storage
from fairfl_flower.comparison.plan import make_plan
from fairfl_flower.runtime.run_folder import IDENTITY, RunFolder
from fairfl_flower.spreadsheet import read_csv
from fairfl_flower.strategies import method_and_settings
from tests.support import ROOT, assert_same_weights


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(ROOT / "tests" / "fixtures" / "run-v1", tmp_path / "stored")


def test_a_version_1_run_resumes_from_its_checkpoint_and_site_state(stored):
    rounds = []
    resumed = fairfl_flower.resume(stored / "stopped", on_round=lambda finished, _: rounds.append(finished))
    assert rounds == [2, 3]
    # Another processor rounds differently. Without the sites' stored weights the gap is far larger.
    assert_same_weights(resumed, {"folder": stored / "finished"}, atol=1e-5)
    assert len(read_csv(stored / "stopped" / "traces.csv")) == len(
        read_csv(stored / "finished" / "traces.csv")
    )


def test_a_stored_run_gains_no_key_since_sites_hold_digests_of_its_settings(stored):
    began_with = storage.load_state(stored / "stopped" / IDENTITY, "experiment")["experiment"]["strategy"]
    assert RunFolder.open(stored / "stopped").experiment.strategy.model_dump() == began_with


def test_a_stored_comparison_goes_on_with_the_method_as_it_was(stored, tmp_path):
    shutil.copytree(stored / "finished", tmp_path / "mwr" / "seed-0")

    def targets(out, settings):
        plan = make_plan([], settings, ["mwr"], 2, {}, out)
        return [method_and_settings(each.strategy)[1].target for each in plan.experiments.values()]

    assert targets(tmp_path, {}) == ["observed"] * 2
    assert (
        targets(tmp_path, {"strategy.target": "uniform"}) == targets(tmp_path / "new", {}) == ["uniform"] * 2
    )


def test_a_version_1_run_reports_and_predicts(stored):
    folder = stored / "finished"
    summary = json.loads((folder / "summary.json").read_text())
    assert (
        f"{100 * summary['sites']['site-1']['accuracy']:.1f}"
        in fairfl_flower.write_report(folder).read_text()
    )
    one = np.zeros((8, 8), np.uint8)
    one[:, 3:5] = 255
    Image.fromarray(one).save(stored / "one.png")
    assert fairfl_flower.predict(folder, stored / "one.png")[0]["prediction"] == "1"


def test_a_version_1_comparison_reports(stored):
    assert "fedavg" in fairfl_flower.write_report(stored / "comparison").read_text()
    assert {row["strategy"] for row in read_csv(stored / "comparison" / "comparison.csv")} == {"fedavg"}


def test_a_file_from_a_later_release_says_to_upgrade(tmp_path, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(storage, "STATE_VERSION", 2)
        storage.save_state(tmp_path / "state", "checkpoint", {})
    with pytest.raises(UserError, match="Upgrade"):
        storage.load_state(tmp_path / "state", "checkpoint")


@pytest.mark.parametrize(("name", "accuracy"), [("cross-validation", 0.849), ("evaluation", 0.895)])
def test_a_stopped_cross_validation_and_a_stopped_evaluation_resume(tmp_path, name, accuracy):
    folder = shutil.copytree(ROOT / "tests" / "fixtures" / "stages-v1" / name, tmp_path / name)
    overall = fairfl_flower.resume(folder)["overall"]
    assert (overall["n"], overall["accuracy"]) == (1797, pytest.approx(accuracy, abs=0.005))
