"""The group methods on a table whose groups are classes crossed with an attribute."""

import numpy as np
import pandas as pd
import pytest

from tests.methods.runs import last_round, strategy


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """Clinic c misses most illness in women. Nobody of the third sex is ill, so that group is empty."""
    rng, rows = np.random.default_rng(0), 3000
    frame = pd.DataFrame(
        {
            "marker": rng.normal(size=rows),
            "sex": rng.choice(["f", "m", "x"], rows, p=[0.48, 0.48, 0.04]),
            "clinic": rng.choice(["a", "b", "c"], rows),
        }
    )
    frame["height"] = (frame["sex"] == "m") + rng.normal(0, 0.1, rows)
    frame.loc[frame["sex"] == "x", "marker"] = -2
    missed = (frame["clinic"] == "c") & (frame["sex"] == "f")
    frame["state"] = np.where(frame["marker"] > np.where(missed, 1.5, 0), "ill", "well")
    frame.to_csv(path := tmp_path_factory.mktemp("table") / "patients.csv", index=False)
    columns = {"label": "state", "groups": ["sex"], "site": "clinic", "validation_share": 0.3}
    return {
        "dataset": {"name": "csv", "path": path, **columns},
        "model.name": "mlp",
        "training.rounds": 6,
        "training.lr": 0.05,
    }


def test_fairfed_narrows_the_gap_that_one_site_causes(quick_run, table):
    runs = [
        quick_run(table | each) for each in (strategy("fairfed", positive_class="ill"), strategy("fedavg"))
    ]
    ours, fedavg = (last_round(run)["tprd"][["a", "b"]].mean() for run in runs)
    assert ours < fedavg / 2


@pytest.mark.parametrize(
    ("settings", "entry", "names"),
    [
        (strategy("bounded-group-loss"), "multiplier", "f m x"),
        (strategy("bounded-group-loss", conditional=True), "multiplier", "ill/f ill/m well/f well/m well/x"),
        (strategy("fedminmax"), "mixture_weight", "ill/f ill/m well/f well/m well/x"),
    ],
)
def test_a_group_that_nobody_has_gets_no_weight(quick_run, table, settings, entry, names):
    weights = quick_run(table | settings | {"training.rounds": 2})["outcome"][entry]
    assert sorted(weights) == names.split()
    assert all(weight > 0 for weight in weights.values())
