"""`training.validate_every`."""

from collections import Counter

from fairfl_flower.spreadsheet import read_csv
from tests.support import assert_same_weights

FEW_TRAIN = {"clients.count": 6, "training.participation": 0.34, "training.rounds": 5, "strategy.name": "mwr"}


def test_in_between_only_the_sites_that_train_are_asked(quick_run):
    always, spaced = quick_run(FEW_TRAIN), quick_run(FEW_TRAIN | {"training.validate_every": 2})
    assert_same_weights(spaced, always)
    assert spaced["sites"] == always["sites"]
    assert spaced["events"] == always["events"]

    every, some = (
        {(row["round"], row["site"]): row for row in read_csv(run["folder"] / "history.csv") if row["n"]}
        for run in (always, spaced)
    )
    assert Counter(round for round, _ in some) == {"0": 2, "1": 2, "2": 6, "3": 2, "4": 6, "5": 6}
    assert some.items() <= every.items()
    assert spaced["cost"]["bytes_down"] < 0.8 * always["cost"]["bytes_down"]
