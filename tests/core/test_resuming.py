"""What `resume` checks and clears before it trains."""

import gzip
import shutil

import numpy as np
import pytest

import fairfl_flower
from fairfl_flower import UserError
from fairfl_flower.clients.state import SiteState
from tests.core.test_rounds import stop_after
from tests.support import ROOT, assert_same_weights, write_idx_folder
from tests.tables.made import clinic, saved


@pytest.fixture
def stop(quick_run, tmp_path):
    def stop(settings=None, after=2):
        with pytest.raises(KeyboardInterrupt):
            quick_run(settings, out=tmp_path / "run", on_round=stop_after(after))
        return tmp_path / "run"

    return stop


def refusal(folder):
    """Why the run does not resume, which must come out before any round."""
    with pytest.raises(UserError) as refused:
        fairfl_flower.resume(folder, on_round=lambda *_: pytest.fail("It went on to train."))
    return str(refused.value)


def test_every_stored_file_that_is_cut_short_is_named(stop):
    folder = stop()
    files = list((folder / "checkpoints").rglob("*.safetensors"))
    assert {"1.safetensors", "memory-2.safetensors"} < {file.name for file in files}
    for file in files:
        whole = file.read_bytes()
        file.write_bytes(whole[:-9])
        assert f"{file} is damaged" in refusal(folder)
        file.write_bytes(whole)
    assert fairfl_flower.resume(folder)["events"] == []


@pytest.mark.parametrize(
    "pattern",
    [
        "rounds/1.safetensors",
        "rounds/2.safetensors",
        "server.safetensors",
        "constants.safetensors",
        "sites/1/*/memory-2.safetensors",
        "sites/data.safetensors",
    ],
)
def test_a_missing_file_is_named(stop, pattern):
    folder = stop()
    (file,) = (folder / "checkpoints").glob(pattern)
    file.unlink()
    assert f"{file} is missing" in refusal(folder)


def test_a_damaged_or_missing_ledger_is_named(stop):
    folder = stop({"privacy.epsilon": 8, "strategy.name": "fedavg", "model.name": "tests.support:linear"}, 0)
    ledger = folder / "checkpoints" / "sites" / "1" / "privacy-ledger.json"
    ledger.write_bytes(ledger.read_bytes()[:-9])
    assert f"{ledger.parent}: {ledger.name} is damaged" in refusal(folder)
    ledger.unlink()
    assert f"{ledger} is missing" in refusal(folder)


def test_sites_that_sat_rounds_out_owe_no_files_for_them(stop, quick_run):
    settings = {"training.participation": 0.3, "training.rounds": 4}
    assert_same_weights(fairfl_flower.resume(stop(settings)), quick_run(settings))


@pytest.mark.parametrize(
    ("column", "value", "part"),
    [("weight", 71.5, "inputs"), ("outcome", "ill", "labels"), ("sex", "F", "groups")],
)
def test_one_changed_test_row_is_named(stop, tmp_path, column, value, part):
    table = clinic().assign(part=["train"] * 150 + ["test"] * 50)
    table.loc[199, ["outcome", "sex", "ward"]] = ["well", "M", "west"]
    path = saved(table, tmp_path / "a.csv")
    roles = {"label": "outcome", "split": "part", "site": "ward", "groups": ["sex"]}
    folder = stop({"dataset": {"name": "csv", "path": path, **roles}, "clients.count": None})
    changed = table.copy()
    changed.loc[199, column] = value
    saved(changed, path)
    reason = refusal(folder)
    assert part in reason
    assert "of west have changed since the run began" in reason
    saved(table, path)
    assert fairfl_flower.resume(folder)["status"] == "completed"
    assert not list(folder.rglob("data.safetensors"))


def test_one_changed_pixel_of_a_test_image_is_named(stop, tmp_path):
    file = write_idx_folder(tmp_path / "idx") / "t10k-images-idx3-ubyte.gz"
    folder = stop({"dataset": {"name": "mnist", "path": file.parent}, "model.name": "tests.support:linear"})
    pixels = np.frombuffer(gzip.decompress(file.read_bytes()), np.uint8).copy()
    pixels[-1] ^= 1
    file.write_bytes(gzip.compress(pixels.tobytes()))
    assert "The inputs of site-0, site-1" in refusal(folder)


def test_a_run_without_digests_says_what_was_not_checked(tmp_path, caplog):
    folder = shutil.copytree(ROOT / "tests" / "fixtures" / "run-v1" / "stopped", tmp_path / "run")
    assert fairfl_flower.resume(folder)["status"] == "completed"
    assert "kept no digest of its data" in caplog.text


def test_a_refused_resume_leaves_a_failed_runs_results(quick_run, tmp_path):
    path = saved(clinic(), tmp_path / "a.csv")
    with pytest.raises(fairfl_flower.RunFailed):
        quick_run(
            {"dataset": {"name": "csv", "path": path, "label": "outcome"}, "training.lr": 1e30},
            out=tmp_path / "run",
        )
    saved(clinic(seed=1), path)
    refusal(tmp_path / "run")
    assert len(fairfl_flower.predict(tmp_path / "run", path)) == 200


def test_what_a_killed_process_was_writing_is_cleared(stop):
    folder = stop()
    leftovers = [".summary.json.7.partial", "checkpoints/rounds/.3.safetensors.7.partial"]
    # Killed in a round, and then after the summary was written.
    for more in ([], ["checkpoints/sites/0/left"]):
        for name in leftovers + more:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).touch()
        fairfl_flower.resume(folder)
        assert not [name for name in leftovers + more if (folder / name).exists()]


def test_a_site_clears_what_it_was_writing_but_not_a_later_rounds(tmp_path):
    names = [f".memory-{round}.safetensors.7.partial" for round in (1, 2, 3)]
    for name in names:
        (tmp_path / name).touch()
    SiteState(tmp_path).once(2, "train", dict)
    assert [path.name for path in tmp_path.glob("*.partial")] == names[2:]


def test_a_damaged_summary_is_named(quick_run):
    file = quick_run({"training.rounds": 1})["folder"] / "summary.json"
    file.write_bytes(file.read_bytes()[:-9])
    assert f"{file} is damaged" in refusal(file.parent)
