"""Patients, sites and groups."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, reject
from hypothesis import strategies as st

from fairfl_flower.config import Experiment
from fairfl_flower.datasets.examples import Examples
from fairfl_flower.datasets.source import Source
from fairfl_flower.datasets.splitting.splits import split_into_sites
from fairfl_flower.errors import UserError
from tests.tables.made import clinic, federation, saved


def split(details, labels=None, clients=None, test=None, validation=None, **dataset):
    rows = len(details)
    labels = np.arange(rows) % 2 if labels is None else labels
    inputs = np.zeros((rows, 1, 4), np.float32)
    source = Source(inputs, labels, ("a", "b"), test=test, validation=validation, details=details)
    return split_into_sites(source, Experiment(dataset=dataset, clients=clients or {}))


@given(
    seed=st.integers(0, 1000),
    patients=st.integers(60, 200),
    named_sites=st.booleans(),
    given_splits=st.sets(st.sampled_from(["test", "validation"])),
    partition=st.sampled_from([{}, {"kind": "dirichlet", "alpha": 1}, {"kind": "alpha", "alpha": 0.5}]),
)
def test_no_patient_crosses_a_split_or_a_site(seed, patients, named_sites, given_splits, partition):
    rng = np.random.default_rng(seed)
    who = rng.integers(patients, size=300)
    # Sites and given splits ignore the patients, and an id's spelling varies.
    ids = [f"{rng.choice(['p', 'P', ' p'])}{each}" for each in who]
    details = pd.DataFrame(
        {"who": ids, "where": rng.choice(list("xyz"), 300), "sex": rng.choice([0, 1], 300)}
    )
    marks = {name: rng.random(300) < 0.1 for name in sorted(given_splits)}
    options = {"patient": "who", "groups": ["sex"], "site": "where" if named_sites else None}
    try:
        sites = split(
            details, rng.integers(2, size=300), {"count": 3, "partition": partition}, **marks, **options
        )
    except UserError:
        reject()
    cells = [rows for data in sites.values() for rows in data.rows.values()]
    assert max(Counter(patient for rows in cells for patient in set(who[rows])).values()) == 1
    used = np.concatenate(cells)
    assert len(used) == len(set(used))
    assert set(who[used]) == set(who)
    assert given_splits or len(used) == 300
    assert not any(data.shares_test_set for data in sites.values())
    if "test" in marks:
        tested = np.concatenate([data.rows["test"] for data in sites.values()])
        assert sorted(tested) == np.flatnonzero(marks["test"]).tolist()


def test_a_patient_in_two_places_is_resolved_by_the_stated_rules_and_counted():
    details = pd.DataFrame(
        {"who": [f"id{k}" for k in range(40)], "where": ["x"] * 20 + ["y"] * 20, "part": "train"}
    )
    details.loc[[0, 20, 21], "who"] = "id-mover"
    details.loc[[1, 2, 3], "who"] = "id-tested"
    details.loc[[1, 30], "part"] = "Test"
    sites = split(details, patient="who", site="where", split="part")
    assert {0, 20, 21} <= {*sites["y"].rows["train"], *sites["y"].rows["validation"]}
    assert sites["x"].rows["test"].tolist() == [1]
    assert not {2, 3} & {*np.concatenate(list(sites["x"].rows.values()))}
    leaks, moves = sites["x"].notes
    assert "their 2 other examples are left out" in leaks
    assert "moves 1 examples" in moves
    assert "id-" not in leaks + moves


def test_the_test_set_is_shared_only_without_patients_and_sites():
    details = pd.DataFrame({"who": range(200), "where": ["x", "x", "y", "y"] * 50})
    first, second, *_ = split(details).values()
    assert first.shares_test_set
    assert first.rows["test"].tolist() == second.rows["test"].tolist()
    for option in ({"patient": "who"}, {"site": "where"}):
        first, second, *_ = split(details, **option).values()
        assert not first.shares_test_set
        assert not set(first.rows["test"]) & set(second.rows["test"])


def test_the_publishers_validation_split_is_used_and_idle_keys_are_named():
    details, marked = pd.DataFrame({"where": ["x"] * 100}), np.arange(100) < 30
    (site,) = split(
        details, None, {"count": 9}, validation=marked, site="where", validation_share=0.5
    ).values()
    assert site.rows["validation"].tolist() == list(range(30))
    assert [note.split()[0] for note in site.notes] == ["dataset.validation_share", "clients.count"]


def test_hold_outs_take_their_share_of_every_group():
    sex = np.array(["F"] * 20 + ["M"] * 180)
    (site,) = split(pd.DataFrame({"sex": sex}), clients={"count": 1}, groups=["sex"]).values()
    held = Counter((sex[row], row % 2) for row in site.rows["test"])
    assert held == {("F", 0): 2, ("F", 1): 2, ("M", 0): 18, ("M", 1): 18}


def test_groups_are_the_full_cross_with_bins_and_a_level_for_missing(tmp_path):
    frame = clinic()
    frame.loc[:9, "sex"] = None
    frame.loc[10:11, "age"] = [40, 65]
    sites, schema = federation(saved(frame, tmp_path / "t.csv"), groups=["Sex", {"age": [40, 65]}])
    ages = ["age<40", "40<=age<65", "age>=65"]
    assert schema.strata == tuple(f"{sex}/{age}" for sex in ("F", "M", "sex missing") for age in ages)
    bins = pd.cut(frame["age"], [0, 40, 65, 200], right=False, labels=ages).astype(str)
    expected = frame["outcome"] + "/" + frame["sex"].fillna("sex missing") + "/" + bins
    for data in sites.values():
        for name in data.rows:
            examples = Examples.of(data, name, schema)
            assert [schema.groups[group] for group in examples.groups] == expected[examples.rows].tolist()
            assert (examples.groups // len(schema.strata) == examples.labels).all()


@pytest.mark.parametrize(
    ("dataset", "cause"),
    [
        ({"groups": ["n"]}, "'n' has 200 values.*Give bins"),
        ({"groups": ["a", "b"]}, "2 classes x 50 x 40 values make 4,000 groups"),
        ({"groups": ["a", "A"]}, "twice"),
        ({"groups": [{"word": [1]}]}, "'word' should hold numbers"),
        ({"patient": "gap"}, "'gap' is empty in row 7"),
        ({"site": "n"}, "Fewer than 2 training examples are left at 0, 1"),
        ({"split": "word"}, "has 'later' in row 0.*Write train"),
        ({"patient": "word"}, "each patient counts as one"),
    ],
)
def test_a_bad_column_is_named(dataset, cause):
    n = np.arange(200)
    details = pd.DataFrame(
        {"n": n, "a": n % 50, "b": n % 40, "word": "later", "gap": np.where(n == 7, np.nan, n)}
    )
    with pytest.raises(UserError, match=cause):
        split(details, **dataset)
