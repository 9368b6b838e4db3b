import json
import subprocess
import sys

import pytest
import torch

from fairfl_flower.spreadsheet import read_csv, write_csv
from tests.support import QUICK, ROOT, as_flags, write_idx_folder

FLAGS = as_flags(QUICK)


def test_run_prints_each_site_and_writes_the_run_folder(command, tmp_path):
    done = command("run", *FLAGS)
    (folder,) = (tmp_path / "runs").iterdir()
    summary = json.loads((folder / "summary.json").read_text())
    assert done.status == 0
    assert "Rounds: 3/3" in done.err
    for name, site in summary["sites"].items():
        figures = [f"{100 * site[key]:.1f}" for key in ("accuracy", "wtpr", "btpr", "tprd", "tprsd")]
        assert [name, *figures, site["worst_group"]] in [line.split() for line in done.out.splitlines()]
    promised = {
        "config.yaml",
        "summary.json",
        "groups.csv",
        "history.csv",
        "model.safetensors",
        "report.html",
        "checkpoints",
    }
    assert promised <= {file.name for file in folder.iterdir()}
    assert (summary["format_version"], summary["strategy"], summary["seed"], summary["rounds_completed"]) == (
        1,
        "mwr",
        0,
        3,
    )
    cells = {(row["site"], row["group"]): int(row["correct"]) for row in read_csv(folder / "groups.csv")}
    assert cells["site-2", "5"] == summary["sites"]["site-2"]["groups"]["5"]["correct"]

    (folder / "report.html").unlink()
    assert command("report", folder).status == 0
    assert (folder / "report.html").exists()
    assert command("run", folder / "config.yaml", "--out", "again").status == 0
    assert (tmp_path / "again" / "model.safetensors").read_bytes() == (
        folder / "model.safetensors"
    ).read_bytes()


def test_check_prints_counts_and_writes_nothing(command, tmp_path):
    done = command(
        "check", "--set", "clients.count=2", "clients.partition={kind: alpha, alpha: 1, classes_per_site: 5}"
    )
    assert done.status == 0
    assert ["(all)", "539", "539"] in [line.split() for line in done.out.splitlines()]
    assert "No training examples of 5 at site-0" in done.out
    assert not list(tmp_path.iterdir())


def test_run_warns_of_a_privacy_setting_that_does_nothing(quick_run, caplog):
    quick_run({"strategy.name": "fedavg", "privacy.likelihood_epsilon": 1, "training.rounds": 1})
    assert "likelihood_epsilon does nothing" in caplog.text


def wrong_width(shape, classes):
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, 3))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--set", "training.round=3"], "Did you mean 'rounds'"),
        (["--set", "rounds"], "write KEY=VALUE"),
        (["absent.yaml"], "absent.yaml"),
        (["--set", "dataset.name=mnist", "--set", "dataset.path=absent"], "there is no folder"),
        (["--set", "dataset.name=mnist", "--set", "dataset.path=."], "has no train-images-idx3-ubyte.gz"),
        (
            ["--set", "dataset.name=mnist", "--set", "dataset.path=cut"],
            "t10k-labels-idx1-ubyte.gz is truncated",
        ),
        (["--set", "model.name=lenet5"], "at least 12x12"),
        (["--set", f"model.name={__name__}:wrong_width"], "one logit for each class"),
        (["--set", "clients.devices.site-9.blur=1"], "there is no site 'site-9'"),
        (["--set", "clients.adversaries.site-0={kind: label-flip, to_class: x}"], "'x' is not a class"),
        (["--engine", "rey"], "Did you mean 'ray'"),
        (["--out", "cut"], "already exists"),
    ],
)
def test_a_mistake_gives_one_message_and_exit_2(command, tmp_path, arguments, message):
    file = write_idx_folder(tmp_path / "cut") / "t10k-labels-idx1-ubyte.gz"
    file.write_bytes(file.read_bytes()[:20])
    before = set(tmp_path.rglob("*"))
    done = command("run", *arguments)
    assert done.status == 2
    (line,) = done.err.splitlines()
    assert message in line
    assert set(tmp_path.rglob("*")) == before


def test_the_ray_engine_without_ray_says_so(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    done = command("run", "--engine", "ray")
    assert (done.status, "Ray is not installed" in done.err) == (2, True)


def test_a_failed_run_exits_1_without_a_traceback(command):
    done = command("run", *FLAGS, "--set", "training.lr=1e12")
    assert done.status == 1
    assert "is not finite" in done.err
    assert "Traceback" not in done.err


def test_help_loads_no_heavy_library():
    script = "import sys, fairfl_flower.cli; print({'torch', 'flwr', 'numpy', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True) == "set()\n"


def test_users_text_stays_text_in_a_spreadsheet(tmp_path):
    names = ["=SUM(A1)", "+1", "-2+3", "@x", "'quoted", "-1", "plain, with comma"]
    write_csv(tmp_path / "a.csv", ["=name", "value"], [{"=name": name, "value": -0.5} for name in names])
    first_cells = [line.split(",")[0] for line in (tmp_path / "a.csv").read_text().splitlines()]
    assert first_cells[:7] == ["'=name", "'=SUM(A1)", "'+1", "'-2+3", "'@x", "''quoted", "-1"]
    assert [row["=name"] for row in read_csv(tmp_path / "a.csv")] == names


def test_settings_apply_in_the_order_typed_with_or_without_their_own_flag(command, tmp_path):
    long = "clients.devices={" + " " * 300 + "}"
    done = command("run", *FLAGS, "seed=1", long, "--out", "lr=1", "training.rounds=1", "--set", "seed=2")
    assert done.status == 0, done.err
    summary = json.loads((tmp_path / "lr=1" / "summary.json").read_text())
    assert (summary["seed"], summary["rounds_completed"]) == (2, 1)


def test_a_second_axis_needs_no_flag_of_its_own(command):
    done = command("compare", *FLAGS, "--vary", "training.lr=1,2", "training.roundz=1,2", "--out", "out")
    assert "--vary: training.roundz: unknown key" in done.err


def test_a_run_prints_what_the_sites_say_of_their_data(command, tmp_path):
    rows = [f"{k % 17},{'ab'[k % 2]}" for k in range(120)]
    (tmp_path / "stays.csv").write_text("\n".join(["age,died", *rows]))
    table = ["dataset.name=csv", "dataset.path=stays.csv", "dataset.label=died", "model.name=mlp"]
    done = command("run", *FLAGS, *table, "--out", "out")
    notes = json.loads((tmp_path / "out" / "summary.json").read_text())["notes"]
    assert notes
    assert all(f"Note: {note}" in done.out for note in notes)


def test_help_shows_defaults_without_escapes(command):
    assert " [default: 5]" in " ".join(command("compare", "--help").out.split())
