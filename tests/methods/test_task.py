"""Nothing outside a task takes an example to have one class: another task runs through every method."""

import numpy as np
import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

import fairfl_flower
from fairfl_flower import UserError, tasks
from fairfl_flower.tasks.classification import Classification
from fairfl_flower.tasks.task import Task
from tests.methods.runs import NETWORK_METHODS, strategy


class Flags(Task):
    """A yes or no for each class. An example is in the group of each flag that it has."""

    loss_cap = 5
    most_groups = 2

    def targets(self, own, places):
        return self.blank_targets(places[own], ())

    def blank_targets(self, outcomes, input_shape):
        # Every example also has the first flag.
        flags = np.eye(len(self.classes), dtype=np.float32)
        return np.maximum(flags[outcomes], flags[0])

    def groups_of(self, targets, strata):
        return np.where(targets > 0, np.arange(len(self.classes)) * len(self.strata) + strata[:, None], -1)

    def losses(self, outputs, targets):
        return binary_cross_entropy_with_logits(outputs, targets, reduction="none").mean(dim=1)

    def scores(self, outputs, targets):
        return outputs > 0

    def probabilities(self, outputs):
        return outputs.sigmoid()

    def predictions(self, probabilities):
        return [dict(zip(self.classes, row, strict=True)) for row in probabilities.tolist()]


@pytest.fixture
def flagged(table, monkeypatch):
    monkeypatch.setitem(tasks.BUILT_IN, tasks.CLASSIFICATION, f"{__name__}:Flags")
    tasks.find_task.cache_clear()
    yield table[0], table[1] | {"training.rounds": 3, "training.lr": 0.5}
    tasks.find_task.cache_clear()


@pytest.mark.parametrize("name", sorted({*NETWORK_METHODS} - {"fedntd", "fedbn", "trimmed-mean"}))
def test_an_example_counts_in_each_of_its_groups(quick_run, flagged, name):
    rows, settings = flagged
    summary, test = quick_run(settings | strategy(name)), rows[rows["part"] == "test"]
    assert not [event for event in summary["events"] if event["kind"] in ("failed", "rejected")]
    assert [cell["n"] for cell in summary["overall"]["groups"].values()] == [len(test), test["ill"].sum()]


def test_it_learns_and_predicts_by_the_tasks_own_loss(quick_run, flagged, tmp_path):
    rows, settings = flagged
    summary = quick_run(settings | strategy("fedavg") | {"training.rounds": 10, "training.lr": 3})
    predicted = fairfl_flower.predict(summary["folder"], tmp_path / "new.csv")
    assert min(row["0"] for row in predicted) > 0.8
    assert np.corrcoef([row["1"] for row in predicted], rows["x"])[0, 1] > 0.7


def test_it_trains_under_privacy(quick_run, flagged):
    summary = quick_run(flagged[1] | {"privacy.epsilon": 8, "training.rounds": 1})
    assert not [event for event in summary["events"] if event["kind"] in ("failed", "rejected")]
    assert summary["privacy"]["b"]["training"]["steps"] == 1


@pytest.mark.parametrize("more", [strategy("fedntd"), {"training.site_offsets": True}])
def test_what_needs_one_class_says_so(flagged, more):
    with pytest.raises(UserError, match="needs one class for each example"):
        fairfl_flower.check(settings=flagged[1] | more)


def test_classification_worked_example():
    task = Classification(("well", "ill"), ("F", "M"))
    outputs, targets = torch.tensor([[2.0, 0], [2, 0], [0, 1]]), np.array([0, 1, 1])
    groups = task.groups_of(targets, np.array([1, 0, 0]))
    assert [task.groups[group] for group in groups] == ["well/M", "ill/F", "ill/F"]
    counts, losses = (
        task.tally(outputs, targets, groups),
        cross_entropy(outputs, torch.tensor(targets), reduction="none"),
    )
    assert (counts.n.tolist(), counts.correct.tolist()) == ([0, 1, 2, 0], [0, 1, 1, 0])
    assert counts.loss == pytest.approx([0, losses[0].item(), losses[1:].sum().item(), 0])
