"""Made-up hospitals whose patients' true risks are known."""

import numpy as np
import pandas as pd
from scipy.special import expit

import fairfl_flower
from tests.tables.made import saved

SETTINGS = {
    "model.name": "linear",
    "strategy.name": "balanced",
    "training": {"rounds": 2, "batch_size": 256, "lr": 0.1},
    "runtime.workers": 1,
}


def patients(rows=4000, seed=0):
    """South's patients are the more likely to die, for a reason that no feature holds."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "lactate": rng.normal(0, 1, rows).round(4),
            "age": rng.integers(20, 90, rows),
            "sex": rng.choice(["F", "M"], rows),
            "origin": rng.choice(["a", "b", "c", None], rows, p=[0.6, 0.3, 0.05, 0.05]),
            "hospital": rng.choice(["north", "south"], rows),
            "part": rng.choice(["train", "validation", "test"], rows, p=[0.3, 0.35, 0.35]),
        }
    )
    odds = 1.5 * frame.lactate + (frame.age - 55) / 40 + 1.2 * (frame.hospital == "south") - 2.5
    score = (60 + 10 * (frame.lactate + rng.normal(0, 1, rows))).round().mask(rng.random(rows) < 0.2)
    return frame.assign(apache=score, died=(rng.random(rows) < expit(odds)).astype(int))


def study(frame, folder, **keys):
    roles = {"label": "died", "site": "hospital", "split": "part", "groups": ["sex"], "drop": ["apache"]}
    return SETTINGS | {"dataset": {"name": "csv", "path": saved(frame, folder / "all.csv")} | roles | keys}


def predicted(run, rows, **options):
    found = pd.DataFrame(fairfl_flower.predict(run["folder"], rows, **options), index=rows.index)
    return found.p_1, (found.prediction == "1").astype(int)
