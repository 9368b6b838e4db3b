"""Impossible settings stop a run before it makes a folder."""

import pytest

from fairfl_flower import UserError
from tests.methods.bench import server
from tests.methods.runs import strategy


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (strategy("scaffold") | {"training.optimizer": "adam"}, "scaffold needs sgd"),
        (strategy("gifair") | {"training.optimizer": "adam"}, "gifair needs sgd"),
        (strategy("gifair", strength=1), "strategy.strength: should be less than 1"),
        (strategy("gifair", cohorts=[["site0"]]), "no site 'site0'. Did you mean 'site-0'"),
        (strategy("gifair", cohorts=[["site-0"], ["site-0", "site-1"]]), "'site-0' is listed twice"),
        (strategy("long-term-fairness", beta=0.4) | {"training.participation": 0.3}, "at most 0.333"),
        (strategy("reputation") | {"training.participation": 0.5}, "training.participation must be 1"),
        (strategy("reputation") | {"training.output": "mean"}, "training.output must be last"),
        ({"strategy.name": "bounded-group-loss"}, "strategy.zeta is missing"),
        (strategy("bounded-group-loss", class_zeta={"cat": 1}), "no class 'cat'"),
        (strategy("incentive", costs={"site-9": 1}), "no site 'site-9'"),
        (strategy("incentive", budget=0), "strategy.budget: should be greater than 0"),
        (strategy("fedminmax", floor=0.1), "must be under 0.1"),
        (strategy("fairfed", positive_class="cat"), "no class 'cat'"),
        (strategy("fairfed", positive_class=1), "Set dataset.groups too"),
        (strategy("fedntd", tau=0), "strategy.tau: should be greater than 0"),
        (strategy("fedrobust", penalty=10), "shift_lr must be under 1 / penalty"),
        (strategy("afl", gama=1), "Did you mean 'gamma'"),
    ],
)
def test_a_refusal_names_the_cause(quick_run, tmp_path, settings, message):
    with pytest.raises(UserError, match=message):
        quick_run(settings, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_bound_for_a_class_needs_the_conditional_form():
    with pytest.raises(UserError, match="needs conditional: true"):
        server("bounded-group-loss", strata=("f", "m"), zeta=1, class_zeta={"a": 2})
