"""What `predict` says of inputs that are unlike those of training."""

import hashlib

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import kurtosis

from fairfl_flower.datasets.drift import shifts
from fairfl_flower.datasets.drift.checks import Checked
from fairfl_flower.datasets.drift.usual import Numbers, Usual, unknown_rows
from fairfl_flower.datasets.schema import agree, describe
from fairfl_flower.datasets.source import Source
from fairfl_flower.datasets.splitting.splits import split_into_sites
from fairfl_flower.datasets.spreads import Tails
from fairfl_flower.datasets.summaries import Moments
from fairfl_flower.runtime.experiments import load_experiment
from fairfl_flower.spreadsheet import read_csv
from tests.continuing.quarters import stays
from tests.tables.made import saved


def ward(rows, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "temperature": rng.normal(36.8, 0.7, rows),
            "creatinine": rng.lognormal(0, 0.8, rows),
            "glucose": np.where(rng.random(rows) < 0.1, np.nan, rng.normal(140, 30, rows)),
            "aids": (rng.random(rows) < 0.004) * 1,
            "unit": rng.choice(["MICU", "SICU"], rows),
        }
    )


def checker(inputs, sites=3):
    source = Source(inputs, np.arange(len(inputs)) % 2, ("a", "b"))
    dealt = split_into_sites(
        source, load_experiment(settings={"dataset.name": "adult", "clients.count": sites})
    )
    described = [describe(data) for data in dealt.values()]
    schema = agree(dict(zip(dealt, described, strict=True)))
    usual = Usual.of(schema, described, noised=False)
    if schema.features:
        told = [unknown_rows(schema, source, data.rows["train"], 0) for data in dealt.values()]
        usual = usual.with_unknown(told, sum(each.examples for each in described))
    return lambda raw: Checked.of(schema, usual, raw)


@pytest.fixture(scope="module")
def check():
    return checker(ward(1500, 0))


def test_ordinary_rows_raise_no_warning_in_a_batch_of_any_size(check):
    new = ward(2000, 1)
    assert np.mean([bool(each) for each in check(new).flags]) < 0.005
    batches = [new, *(new.iloc[k * 40 :][:size] for size in (1, 2, 3, 5, 10, 40) for k in range(8))]
    assert [text for batch in batches for text in check(batch).warnings] == []


@pytest.mark.parametrize(
    ("column", "spoil", "cause"),
    [
        ("temperature", lambda each: each * 1.8 + 32, "in Fahrenheit now, and was in Celsius"),
        ("temperature", lambda each: each.mask(each.index % 3 == 0, each * 1.8 + 32), "Fahrenheit"),
        ("glucose", lambda each: each / 18, "in mmol/L now, and in mg/dL in training"),
        ("creatinine", lambda each: each * 88.42, "in umol/L now"),
        ("creatinine", lambda each: each.mask(each.index % 8 == 0, -1), "list -1 in dataset.missing"),
        ("glucose", lambda each: each.fillna(0).mask(each.index % 5 == 0, 0), "list 0 in dataset.missing"),
        ("glucose", lambda each: each.mask(each.index % 5 > 0), "lost in the export"),
        ("glucose", lambda each: each * 0 + 140, "filled in"),
        ("unit", lambda each: each.replace("MICU", "Medical"), "has Medical in"),
    ],
)
def test_a_shifted_column_is_named_with_its_cause(check, column, spoil, cause):
    new = ward(120, 1)
    (warning,) = check(new.assign(**{column: spoil(new[column])})).warnings
    assert warning.startswith(f"'{column}'")
    assert cause in warning


def test_each_odd_row_is_flagged_and_no_other(check):
    new = ward(40, 1)
    new.loc[0, "temperature"], new.loc[1, "creatinine"], new.loc[2, "unit"] = 98.6, -1, "CCU"
    new.loc[3, new.columns[:4]], new.loc[4, "aids"] = np.nan, 1
    checked = check(new)
    odd = ["out of range: temperature", "out of range: creatinine", "unseen category: unit", "mostly missing"]
    assert (checked.flags, checked.warnings) == (odd + [""] * 36, [])


def test_one_empty_row_is_no_shift_of_its_columns(check):
    new = ward(3, 1)
    new.loc[0, new.columns[:4]] = np.nan
    assert (check(new).flags, check(new).warnings) == (["mostly missing", "", ""], [])


def test_a_category_that_each_small_site_holds_too_rarely_is_ordinary():
    table = ward(600, 0)
    table.loc[::12, "unit"] = [f"unit {k % 25}" for k in range(50)]
    checked = checker(table, sites=10)(table.iloc[:100])
    assert (any(checked.flags), checked.warnings) == (False, [])
    assert "'unit'" in checked.notes[0]


@given(st.integers(0, 1000), st.lists(st.integers(20, 60), min_size=1, max_size=4))
def test_the_sites_tails_add_up_to_the_kurtosis_of_all_their_values(seed, sizes):
    rng = np.random.default_rng(seed)
    parts = [rng.lognormal(k / 2, 0.7, size) for k, size in enumerate(sizes)]
    found = Numbers.of([(Moments.of(each), Tails.of(each, 5)) for each in parts])
    assert found.kurtosis == pytest.approx(kurtosis(np.concatenate(parts), fisher=False))


def test_few_values_tell_no_tails():
    assert Tails.of(np.arange(19.0), 5).kurtosis is Tails.of(np.arange(29.0), 30).kurtosis is None


def test_the_worst_distribution_for_a_mean_and_spread_raises_no_warning():
    """Two values reach Cantelli's bound."""
    rng, usual = (
        np.random.default_rng(0),
        Numbers(moments=Moments(count=999, mean=7.2, std=0.4), means=(7.2, 7.2)),
    )
    batches = (7.0 + (rng.random(size) < 0.2) for size in (5, 10, 30, 300) for _ in range(100))
    assert not any(any(shifts.of_columns({"x": batch}, {"x": usual}, False)) for batch in batches)


def scans(count, seed):
    rng, (down, across) = np.random.default_rng(seed), np.mgrid[-1:1:16j, -1:1:16j]
    glow = np.exp(-(down**2 + across**2) * rng.uniform(2, 3, (count, 1, 1, 1)))
    return (glow * rng.uniform(0.7, 0.9, (count, 1, 1, 1)) + rng.uniform(0, 0.02, glow.shape)).astype("f4")


def test_images_are_checked_by_their_traits():
    check, new = checker(scans(200, 0)), scans(40, 1)
    assert (any(check(new).flags), check(new).warnings) == (False, [])
    assert "probably inverted" in check(1 - new).warnings[0]
    noisy = new + np.random.default_rng(0).normal(0, 0.2, new.shape).astype("f4")
    assert any("noisier" in each for each in check(noisy).warnings)
    new[0], new[1] = 0, new[1] / 50
    assert [each.partition(":")[0] for each in check(new).flags[1:3]] == ["out of range", ""]
    assert "mostly missing" in check(new).flags[0]


def test_signals_are_checked_by_their_amplitude_and_flat_leads():
    signals = np.random.default_rng(0).normal(0, 0.2, (140, 3, 50)).astype("f4")
    check, new = checker(signals[:100]), signals[100:]
    assert (any(check(new).flags), check(new).warnings) == (False, [])
    assert any("times larger" in each and "uV against mV" in each for each in check(new * 1000).warnings)
    new[0, 1:] = 0
    assert "mostly missing" in check(new).flags[0]


def test_the_file_ends_in_the_model_and_the_flags(first, command, tmp_path):
    new = stays(30, 1)
    new.loc[0, "weight"] = 9000
    done = command("predict", first["folder"], saved(new, tmp_path / "new.csv"), "--out", "out.csv")
    rows = read_csv(tmp_path / "out.csv")
    assert list(rows[0])[-2:] == ["model", "flags"]
    assert [row["flags"] for row in rows] == ["out of range: weight"] + [""] * 29
    assert (
        rows[0]["model"][7:]
        == hashlib.sha256((first["folder"] / "model.safetensors").read_bytes()).hexdigest()[:12]
    )
    assert "not to be relied on: 1." in done.out
