"""What a fair or federated method has to beat."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import fairfl_flower
from tests.methods.bench import close, round_of, server
from tests.methods.runs import strategy

# Full batches, so that federated training is gradient descent on all the training rows.
CONVEX = {
    "model.name": "linear",
    "training.rounds": 30,
    "training.batch_size": 1000,
    "training.lr": 1.5,
    "clients.count": None,
}


@pytest.fixture
def table(tmp_path):
    """Two sites of unequal size with one rare class, and given splits."""
    rng = np.random.default_rng(0)
    ill = rng.random(300) < 0.2
    rows = pd.DataFrame({"x": rng.normal(ill, 1), "z": rng.normal(size=300), "ill": ill.astype(int)})
    rows["ward"] = np.repeat(["a", "b"], [100, 200])
    rows["part"] = np.tile(["train", "train", "train", "validation", "test"], 60)
    rows.to_csv(path := tmp_path / "t.csv", index=False)
    rows[["x", "z"]].to_csv(tmp_path / "new.csv", index=False)
    dataset = {"name": "csv", "path": path, "label": "ill", "site": "ward", "split": "part"}
    return rows, CONVEX | {"dataset": dataset}


def assert_is_logistic_regression(summary, rows, train, site=None, **options):
    fitted = LogisticRegression(C=np.inf, tol=1e-8, **options).fit(train[["x", "z"]], train["ill"])
    predicted = fairfl_flower.predict(summary["folder"], summary["folder"].parent / "new.csv", site=site)
    expected = fitted.predict_proba(rows[["x", "z"]])[:, 1]
    assert [row["p_1"] for row in predicted] == pytest.approx(expected, abs=0.01)


def test_balanced_worked_example():
    method = server("balanced", classes="abc")
    method.prepare(round_of(method, 0, answers=[{"sizes": [8, 2, 0]}, {"sizes": [72, 18, 0]}]))
    # 80 * 0.625 = 20 * 2.5.
    close(method.instruct(None, "site-0")["weights"], [0.625, 2.5, 1])


@pytest.mark.parametrize(("name", "class_weight"), [("fedavg", None), ("balanced", "balanced")])
def test_linear_converges_to_scikit_learns_logistic_regression(quick_run, table, name, class_weight):
    rows, settings = table
    summary = quick_run(settings | strategy(name))
    assert_is_logistic_regression(summary, rows, rows[rows["part"] == "train"], class_weight=class_weight)
