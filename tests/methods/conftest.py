import numpy as np
import pandas as pd
import pytest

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
