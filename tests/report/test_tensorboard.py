import pytest

from fairfl_flower import UserError
from fairfl_flower.report.tensorboard import log_to_tensorboard
from tests.report.pages import make_run

reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
SITES = {"north": {"flu": (75, 100), "cold": (25, 100)}, "south": {"flu": (0, 0), "cold": (0, 0)}}


def scalars(folder):
    events = reader.EventAccumulator(str(folder)).Reload()
    return {
        tag: [(each.step, each.value) for each in events.Scalars(tag)] for tag in events.Tags()["scalars"]
    }


def test_tensorboard_reads_back_curves_traces_and_results_once(tmp_path):
    traces = [
        (1, "weight", "north", "flu", 2),
        (2, "weight", "north", "flu", 3),
        (1, "budget", None, None, 9),
    ]
    run = make_run(tmp_path / "run", SITES, traces=traces, history=[(0, "north", 0.25), (1, "north", 0.5)])
    log_to_tensorboard(run, tmp_path / "logs")
    assert log_to_tensorboard(run, tmp_path / "logs") == tmp_path / "logs" / "run"
    logged = scalars(tmp_path / "logs" / "run")
    assert logged["validation wtpr/north"] == [(0, 0.25), (1, 0.5)]
    assert logged["weight/north/flu"] == [(1, 2), (2, 3)]
    assert logged["budget"] == [(1, 9)]
    assert logged["test btpr/north"] == [(4, 0.75)]
    assert not [tag for tag in logged if "south" in tag]


def test_two_runs_of_one_name_do_not_overwrite_each_other(tmp_path):
    for parent in "ab":
        log_to_tensorboard(make_run(tmp_path / parent / "run", SITES), tmp_path / "logs")
    assert len(list((tmp_path / "logs" / "run").iterdir())) == 2


def test_wrong_folders_are_refused(tmp_path):
    run = make_run(tmp_path / "run", SITES)
    with pytest.raises(UserError, match="is a file"):
        log_to_tensorboard(run, run / "config.yaml" / "logs")
    with pytest.raises(UserError, match="not a run folder"):
        log_to_tensorboard(tmp_path, tmp_path / "logs")
