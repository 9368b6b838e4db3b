"""Settings and names at their extremes."""

import pytest

import fairfl_flower
from fairfl_flower.deploy.bundle import SiteFile
from tests.tables.made import clinic, saved


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["training.rounds=1000000000"], "training.rounds: should be less than or equal to 1000000,"),
        (["training.local_epochs=1000000000"], "training.local_epochs: should be less than or equal to"),
        (["training.rounds=100000", "training.local_epochs=100000"], "the limit is 1,000,000"),
        ([f"training.batch_size={10**20}"], "training.batch_size: should be less than or equal to"),
        (["runtime.threads=1000000000"], "runtime.threads: should be less than or equal to 1024,"),
    ],
)
def test_check_refuses_a_run_that_could_never_end(command, settings, message):
    done = command("check", "--set", *settings)
    assert done.status == 2
    assert message in done.err


def test_sites_with_long_names_get_their_own_models(quick_run, tmp_path):
    # The last just fits a file's name, but not with the marks of a file that is being written.
    names = ["ж" * 55 + "1", "ж" * 55 + "2", "x" * 243]
    table = saved(clinic(300).assign(ward=names * 100), tmp_path / "a.csv")
    dataset = {"name": "csv", "path": table, "label": "outcome", "site": "ward"}
    summary = quick_run({"dataset": dataset, "strategy.name": "reputation", "clients.count": None})
    assert len(list(summary["folder"].glob("site-models/*"))) == 3
    assert (summary["folder"] / "site-models" / f"{names[2]}.safetensors").exists()
    rows = [fairfl_flower.predict(summary["folder"], table, site=name)[0] for name in [*names, None]]
    assert len({row["p_ill"] for row in rows}) == 4


def test_a_sites_own_threads_have_the_same_limit():
    with pytest.raises(ValueError, match="less than or equal to 1024"):
        SiteFile(format_version=1, name="north", server="localhost", threads=10**9)
