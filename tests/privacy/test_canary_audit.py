"""A small version of the canary audit."""

import math
from importlib import import_module

import pytest
from scipy.stats import binomtest

from tests.support import ROOT


@pytest.fixture
def canary(monkeypatch):
    # Not as `benchmarks.canary_audit`: Opacus installs a package named benchmarks.
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return import_module("canary_audit")


def test_the_lower_bound_is_that_of_scipys_exact_intervals(canary):
    tpr, fpr = (binomtest(count, 1000).proportion_ci(0.95) for count in (300, 20))
    assert canary.lower_bound(300, 20, 1000) == pytest.approx(math.log((tpr.low - canary.DELTA) / fpr.high))
    assert canary.lower_bound(0, 0, 1000) == canary.lower_bound(1000, 1000, 1000) == 0


def test_crafted_weights_show_a_canary_but_by_less_than_the_printed_epsilon(canary):
    found = canary.audit("product", epsilon=4, steps=150)
    assert 0.5 < found["lower_bound"] < found["printed_for_training"] <= found["printed"] <= 4


def test_the_audit_catches_norms_that_underflow(canary):
    found = canary.audit("faulty control: float32 norms", epsilon=1, steps=150)
    assert found["lower_bound"] > 2 * found["printed"]


def test_a_patient_with_many_records_is_covered_by_a_patients_epsilon_and_not_by_a_records(canary):
    record, patient = (canary.audit("product", 1, 20, rows=20, unit=unit) for unit in ("record", "patient"))
    assert patient["lower_bound"] < patient["printed"] <= 1 < record["lower_bound"]
