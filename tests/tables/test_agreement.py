"""What sites tell the server, and the inputs that follow from it."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from fairfl_flower.datasets.examples import Examples
from fairfl_flower.datasets.inputs import model_inputs
from fairfl_flower.datasets.schema import Description, Schema, describe
from fairfl_flower.datasets.summaries import Moments, pooled
from fairfl_flower.errors import UserError
from tests.tables.made import clinic, federation, inputs_of, saved, training_rows


@pytest.fixture
def two_files(tmp_path):
    def federate(north, south, **dataset):
        saved(north, tmp_path / "north.csv")
        saved(south, tmp_path / "south.csv")
        return federation(tmp_path, sites={"north": "north.csv", "south": "south.csv"}, **dataset)

    return federate


@given(st.lists(st.lists(st.floats(-1e3, 1e3), min_size=1), min_size=1), st.sampled_from([0, 1e9]))
def test_pooled_moments_are_those_of_all_the_values(parts, offset):
    whole = np.concatenate(parts) + offset
    moments = pooled([Moments.of(np.array(part) + offset) for part in parts])
    assert (moments.count, moments.mean, moments.std) == pytest.approx(
        (len(whole), whole.mean(), whole.std()), abs=1e-4
    )


def test_inputs_match_scikit_learn_fitted_on_the_pooled_training_rows(tmp_path):
    frame = clinic()
    frame.loc[::7, "weight"] = np.nan
    sites, schema = federation(saved(frame, tmp_path / "t.csv"))
    train = frame.iloc[training_rows(sites)]
    test = frame.iloc[sites["site-0"].rows["test"]]
    numbers, words = ["age", "weight"], ["sex", "ward"]
    expected = np.column_stack(
        [
            np.nan_to_num(StandardScaler().fit(train[numbers]).transform(test[numbers])),
            test["weight"].isna(),
            OneHotEncoder(sparse_output=False).fit(train[words]).transform(test[words]),
        ]
    )
    np.testing.assert_allclose(inputs_of(sites["site-0"], schema, "test"), expected, atol=1e-5)
    np.testing.assert_allclose(model_inputs(schema, test.iloc[:, ::-1]), expected, atol=1e-5)


def test_held_out_feature_values_change_nothing_that_is_told(tmp_path):
    frame = clinic()
    sites, _ = federation(saved(frame, tmp_path / "t.csv"))
    frame.loc[~frame.index.isin(training_rows(sites)), ["weight", "ward", "age"]] = [1e6, "secret", np.nan]
    changed, _ = federation(saved(frame, tmp_path / "t.csv"))
    assert [describe(data) for data in changed.values()] == [describe(data) for data in sites.values()]


def test_rare_values_and_patient_ids_stay_at_the_site(tmp_path):
    frame = clinic().assign(who=[f"person-{k}" for k in range(200)], rare=np.nan)
    frame.loc[:3, ["ward", "rare"]] = ["secret", 31337.0]
    sites, schema = federation(saved(frame, tmp_path / "t.csv"), {"count": 1}, patient="who")
    told = describe(sites["site-0"]).model_dump_json()
    assert "east" in told
    assert not any(word in told for word in ("secret", "31337", "person-"))
    assert [feature.name for feature in schema.features] == ["age", "weight", "sex", "ward"]
    assert "in rare. A column is left out" in told


def test_sites_agree_though_one_lacks_a_class_a_category_and_a_columns_values(two_files):
    north, south = clinic(), clinic(seed=1)
    south = south.assign(outcome="WELL", sex="m", ward=None, age=None).iloc[:, ::-1].rename(columns=str.upper)
    sites, schema = two_files(north, south, groups=["sex"])
    assert schema.groups == ("ill/F", "ill/M", "well/F", "well/M")
    assert Examples.of(sites["south"], "train", schema).group_sizes.tolist() == [0, 0, 0, 144]
    # age and its flag, weight, F, M, east, west and their flag
    inputs = np.delete(inputs_of(sites["south"], schema), 2, axis=1)
    np.testing.assert_allclose(np.unique(inputs, axis=0), [[0, 1, 0, 1, 0, 0, 1]], atol=1e-6)
    for data in sites.values():
        description = describe(data)
        assert not description.shares_test_set
        assert Description(**json.loads(json.dumps(description.model_dump(), allow_nan=False))) == description
    assert Schema.model_validate_json(schema.model_dump_json()) == schema


def test_sites_that_differ_are_all_named(two_files):
    with pytest.raises(UserError) as error:
        two_files(clinic(), clinic().assign(age=["old", "young"] * 100, sex=[0, 1] * 100))
    age, sex = str(error.value).splitlines()
    assert "'age' holds numbers at north, but text at south" in age
    assert "'sex' holds numbers at south, but text at north" in sex


def test_a_code_is_one_category_however_a_site_writes_it(two_files):
    north, south = clinic().assign(ward=[1.0, 2.0] * 100), clinic().assign(ward=["1", "V3"] * 100)
    _, schema = two_files(north, south, categorical=["ward"])
    assert schema.features[-1].categories == ("1", "2", "V3")


def test_a_patient_in_two_sites_files_is_refused(two_files):
    with pytest.raises(UserError, match="2 patients of south are also at another site"):
        two_files(clinic().assign(who=range(200)), clinic().assign(who=range(198, 398)), patient="who")


@pytest.mark.parametrize("field", [{"mean": float("nan")}, {"std": -1}, {"mean": 1e300}, {"count": -1}])
def test_the_server_refuses_impossible_moments(field):
    with pytest.raises(ValueError, match=next(iter(field))):
        Moments(**field)


def test_noise_adds_to_scaled_values_without_clipping(tmp_path):
    path = saved(clinic(1000), tmp_path / "t.csv")
    clean, schema = federation(path, {"count": 1})
    noisy, _ = federation(path, {"count": 1, "devices": {"site-0": {"noise_std": 2}}})
    noise = inputs_of(noisy["site-0"], schema) - inputs_of(clean["site-0"], schema)
    np.testing.assert_allclose(noise.std(axis=0), 2, rtol=0.1)
    with pytest.raises(UserError, match=r"site-0\.blur is for images"):
        federation(path, {"devices": {"site-0": {"blur": 1}}})


def test_an_unseen_category_is_all_zeros(tmp_path):
    _, schema = federation(saved(clinic(), tmp_path / "t.csv"))
    new = pd.DataFrame({"age": [30], "weight": [70], "sex": [" f"], "ward": ["annex"]})
    assert model_inputs(schema, new)[0, 2:].tolist() == [1, 0, 0, 0]
