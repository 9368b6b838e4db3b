"""`reputation`'s grounds for removal: signs that a site's updates do not come from training.

Disagreeing with the others is no ground, since a site with other classes or a poor sensor does so too. Over
a site's last rounds, and only where most sites do not show the same, these are:

- Noise. Gradients have correlated rows, and bear on the other sites' gradients, one way or the other. Updates
  with random signs do neither, and have a known distribution to be tested against.
- Length. The updates are far longer than the site's size explains.
- Ascent. The site's own model has become worse on its own data. And its updates grow along the path that the
  model took, where descent would shrink them, or they oppose sites that agree with each other.

A site that trains properly on wrong labels shows none of these, unless the labels are wrong throughout. Nor
does a cheat who imitates gradients, or who ascends but reports a falling loss.
"""

from collections.abc import Iterable
from dataclasses import astuple, dataclass

import numpy as np

from fairfl_flower.trees import Tree

# A verdict rests on so many of a site's latest updates.
FEWEST_ROUNDS, MOST_ROUNDS = 5, 10
# Of each array, the rows that are compared in pairs.
ROWS = 16
# In standard deviations above what random signs give.
LIKE_NOISE, UNLIKE_NOISE = 3, 9
# Times the median site's.
TOO_LONG = 30
# Cosines with the other sites' updates.
OPPOSED, AGREED = -0.25, 0.5


def observe(
    record: Tree, update: np.ndarray, arrays: Iterable[np.ndarray], others: np.ndarray, loss: float | None
) -> None:
    """Adds a round to a site's record.

    `update` is its change for each unit of step size, and `arrays` the same in the model's shapes. `others`
    sums the other sites' directions. `loss` is that of the site's own model on its validation split.
    """
    if loss is not None:
        record.setdefault("first_loss", loss)
    length = float(np.linalg.norm(update))
    pairs = np.concatenate([np.zeros(0), *(_row_pairs(array) for array in arrays if array.ndim > 1)])
    seen = {
        "rows": _above_chance(pairs),
        "others": _above_chance(_squared_z(update @ others, update**2 @ others**2)),
        "length": length,
        "cosine": float(unit(update) @ unit(others)),
        "growth": float(update @ record["path"] - record["along"]) / (length or 1) if "path" in record else 0,
        "rise": 0 if loss is None else loss - record["first_loss"],
    }
    record["rounds"] = [*record.get("rounds", []), seen][-MOST_ROUNDS:]


def follow(record: Tree, update: np.ndarray, move: np.ndarray) -> None:
    """Notes how the site's model moved after that update."""
    record["path"] = unit(move).astype(np.float32)
    record["along"] = float(update @ record["path"])


@dataclass(frozen=True)
class Conduct:
    structure: float
    length: float
    cosine: float
    growth: float
    # The least by which its loss has lately stood above the first.
    rise: float

    @classmethod
    def of(cls, rounds: list[Tree]) -> "Conduct":
        seen = {key: np.array([each[key] for each in rounds], float) for key in rounds[0]}
        return cls(
            structure=max(seen["rows"].sum(), seen["others"].sum()) / np.sqrt(len(rounds)),
            length=float(np.median(seen["length"])),
            cosine=seen["cosine"].mean(),
            growth=seen["growth"].mean(),
            rise=seen["rise"][1 - FEWEST_ROUNDS :].min(),
        )


def verdicts(records: dict[str, Tree], sizes: dict[str, int], *, noised: bool) -> dict[str, str]:
    """The sites that are not training, and why. `noised` updates are mostly noise at honest sites too."""
    judged = {
        site: Conduct.of(record["rounds"])
        for site, record in records.items()
        if len(record.get("rounds", ())) >= FEWEST_ROUNDS
    }
    # Of two sites, neither is the usual one.
    if len(judged) < 3:
        return {}
    usual = Conduct(*np.median([astuple(each) for each in judged.values()], axis=0))
    usual_size, found = np.median([sizes[site] for site in judged]), {}
    for site, own in judged.items():
        opposed = own.cosine < OPPOSED and usual.cosine > AGREED
        if own.length > TOO_LONG * usual.length * max(sizes[site] / usual_size, 1) > 0:
            found[site] = f"its updates were {own.length / usual.length:,.0f} times as long as most sites'"
        elif own.structure < LIKE_NOISE and usual.structure > UNLIKE_NOISE and not noised:
            found[site] = "its updates could not be told from noise, unlike most sites'"
        elif own.rise > 0 > usual.rise and (own.growth > 0 or opposed):
            found[site] = "its updates made its own model worse on its own data"
    return found if len(found) < len(judged) else {}


def unit(vector: np.ndarray) -> np.ndarray:
    return vector / (np.linalg.norm(vector) or 1)


def _row_pairs(array: np.ndarray) -> np.ndarray:
    rows = array[:ROWS].reshape(min(len(array), ROWS), -1)
    pairs = np.triu_indices(len(rows), 1)
    return _squared_z((rows @ rows.T)[pairs], (rows**2 @ rows.T**2)[pairs])


def _squared_z(products: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Of inner products. With random signs each has a mean of 1, and a variance of 2 at most."""
    products, variances = np.atleast_1d(products, variances)
    return products[variances > 0] ** 2 / variances[variances > 0]


def _above_chance(squared_z: np.ndarray) -> float:
    return float((squared_z - 1).sum() / np.sqrt(2 * len(squared_z) or 1))
