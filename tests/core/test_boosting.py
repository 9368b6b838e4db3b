import numpy as np
import pandas as pd
import pytest
import torch
import xgboost

import fairfl_flower
from fairfl_flower import UserError
from fairfl_flower.datasets.examples import Examples
from fairfl_flower.datasets.simulated import simulated_sites
from fairfl_flower.inference.trained import TrainedModel
from fairfl_flower.models import get_weights, set_weights
from fairfl_flower.models.trees import BoostedTrees, _forest, _parse, trees_of, with_trees
from fairfl_flower.strategies.boosting import Bagging
from tests.support import assert_same_weights, weights_of


@pytest.fixture
def trees(tmp_path):
    """Settings for a table of three overlapping classes, one of them rare."""
    rng = np.random.default_rng(0)
    labels = rng.choice(3, 1500, p=[0.6, 0.33, 0.07])
    frame = pd.DataFrame(rng.normal(size=(1500, 3)) + 1.5 * np.eye(3)[labels], columns=[*"xyz"])
    frame.assign(label=np.array([*"abc"])[labels]).to_csv(tmp_path / "rows.csv", index=False)
    dataset = {"name": "csv", "path": tmp_path / "rows.csv", "label": "label"}
    return {
        "dataset": dataset,
        "model.name": "xgboost",
        "strategy.name": "xgboost-bagging",
        "training.lr": 0.3,
    }


def test_one_site_equals_central_xgboost(quick_run, trees):
    summary = quick_run(trees | {"clients.count": 1, "training.rounds": 2, "training.local_epochs": 2})
    trained = TrainedModel.load(summary["folder"])
    data = simulated_sites(trained.experiment)["site-0"]
    inputs, labels, _ = next(Examples.of(data, "train", trained.schema).batches(9999, seed=0))
    settings = {
        "objective": "multi:softprob",
        "num_class": 3,
        "eta": 0.3,
        "max_depth": 4,
        "base_score": 0.5,
        "nthread": 1,
    }
    central = xgboost.train(settings, xgboost.DMatrix(inputs.numpy(), labels.numpy()), 4)
    np.testing.assert_allclose(
        trained.model(inputs).softmax(1), central.inplace_predict(inputs.numpy()), atol=1e-6
    )


def test_the_merged_margin_is_the_old_one_plus_what_each_site_added():
    inputs = torch.randn(90, 4, generator=torch.Generator().manual_seed(0))

    def grown(start, seed):
        set_weights(model := BoostedTrees(3), start)
        model.grow(inputs, np.random.default_rng(seed).integers(3, size=90), np.ones(90), rounds=2, eta=0.3)
        return model

    old = grown(get_weights(BoostedTrees(3)), 0)
    sites = [grown(get_weights(old), seed) for seed in (1, 2)]
    added = [tree for site in sites for tree in trees_of(get_weights(site))[6:]]
    set_weights(merged := BoostedTrees(3), with_trees(get_weights(old), trees_of(get_weights(old)) + added))
    torch.testing.assert_close(merged(inputs), sites[0](inputs) + sites[1](inputs) - old(inputs))


def test_bagging_worked_example(quick_run, trees):
    forest = _forest(_parse(weights_of(quick_run(trees | {"training.rounds": 1}))))
    assert (len(forest["trees"]), forest["tree_info"], forest["iteration_indptr"]) == (
        9,
        [0, 1, 2] * 3,
        [0, 3, 6, 9],
    )


def test_cyclic_takes_the_sites_in_turn(quick_run, trees):
    summary = quick_run(trees | {"strategy.name": "xgboost-cyclic", "training.rounds": 4})
    history = pd.read_csv(summary["folder"] / "history.csv")
    assert history[history.trained == 1].site.tolist() == ["site-0", "site-1", "site-2", "site-0"]
    assert len(trees_of(weights_of(summary))) == 12


def test_mwr_weights_lift_the_rare_class(quick_run, trees):
    plain, weighted = (quick_run(trees | {"training.rounds": 12, "strategy.eta": eta}) for eta in (0, 0.5))
    assert (
        weighted["sites"]["site-0"]["groups"]["c"]["tpr"]
        > plain["sites"]["site-0"]["groups"]["c"]["tpr"] + 0.1
    )


def test_a_resumed_run_in_worker_processes_grows_the_same_trees(quick_run, trees, tmp_path):
    def stop(finished, planned):
        if finished == 2:
            raise KeyboardInterrupt

    whole = quick_run(trees | {"strategy.eta": 0.2})
    with pytest.raises(KeyboardInterrupt):
        quick_run(trees | {"strategy.eta": 0.2, "runtime.workers": 2}, out=tmp_path / "cut", on_round=stop)
    assert_same_weights(fairfl_flower.resume(tmp_path / "cut"), whole)


def test_broken_trees_are_found(quick_run, trees):
    summary = quick_run(trees | {"training.rounds": 1})
    trained, model = TrainedModel.load(summary["folder"]), weights_of(summary)
    method = Bagging.__new__(Bagging)
    method.federation = trained
    sound = trees_of(model)
    assert method.fault_in(model, model) is None
    assert "whole rounds" in method.fault_in(with_trees(model, sound[:2]), model)
    poisoned = [sound[0] | {"split_conditions": [float("nan")]}, *sound[1:]]
    assert "not finite" in method.fault_in(with_trees(model, poisoned), model)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"strategy.name": "mwr"}, "does not suit"),
        ({"model.name": "mlp"}, "does not suit"),
        ({"training.output": "mean"}, "cannot be averaged"),
    ],
)
def test_impossible_settings_are_refused(quick_run, trees, change, message):
    with pytest.raises(UserError, match=message):
        quick_run(trees | change)
