"""A record with several findings, or a mask, moves no release by more than its noise is set for."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from fairfl_flower.clients.private_release import Guarded, PrivateRelease
from fairfl_flower.clients.stand_ins import only
from fairfl_flower.datasets.examples import Examples
from fairfl_flower.datasets.schema import agree, describe
from fairfl_flower.datasets.simulated import simulated_sites
from fairfl_flower.runtime.experiments import load_experiment
from fairfl_flower.tasks import task_of
from tests.tasks.made import findings_settings, masks_settings, patients, scans


@pytest.fixture
def findings(tmp_path):
    patients(1500).to_csv(tmp_path / "rows.csv", index=False)
    return findings_settings(tmp_path / "rows.csv")


@pytest.fixture
def masks(tmp_path):
    scans(tmp_path / "scans")
    return masks_settings(tmp_path / "scans")


def released(examples, logits):
    """Each release's sums before noise, and the sensitivity that it claims."""
    seen = []

    def noised(what, sums, sensitivity, coarser=1):
        seen.append((np.array(sums, float), sensitivity))
        return sums, 1.0

    takes = {
        "validation": lambda release, guarded: release.counts(guarded, logits),
        "test": lambda release, guarded: release.test_results(guarded, logits),
        "train": lambda release, guarded: release.group_sizes(guarded),
    }
    scores = [("validation", lambda release, guarded: release.finding_scores(guarded, logits))]
    for split, take in [*takes.items(), *scores * (examples.schema.task == "findings")]:
        planned = SimpleNamespace(split=split)
        curator = SimpleNamespace(noised=noised, allows=lambda *_, **__: True, planned=lambda _, p=planned: p)
        curator.unit = "record"
        take(PrivateRelease(curator=curator, splits={split: examples}), Guarded(split, examples.schema))
    return seen


@pytest.mark.parametrize("output", [-1e9, 3.0, float("nan")])
@pytest.mark.parametrize("task", ["findings", "masks"])
def test_no_record_exceeds_the_claimed_sensitivity(task, output, request):
    sites = simulated_sites(load_experiment([], request.getfixturevalue(task)), fresh=True)
    schema = agree({site: describe(data) for site, data in sites.items()})
    examples = Examples.of(next(iter(sites.values())), "train", schema)

    def logits(part):
        found = torch.zeros(len(part), *task_of(schema).output_shape(schema.shape))
        found[:, task == "masks" :] = output
        return found

    # One record of each kind.
    kinds = np.unique(examples.labels.reshape(len(examples), -1), axis=0, return_index=True)[1]
    without = released(only(examples, kinds[:0]), logits)
    moves = [
        [
            np.linalg.norm(sums - nothing) / claimed
            for (sums, claimed), (nothing, _) in zip(
                released(only(examples, np.array([k])), logits), without, strict=True
            )
        ]
        for k in kinds
    ]
    assert np.max(moves) <= 1 + 1e-9
    # And the noise is no larger than it need be.
    assert np.max(moves, axis=0).min() > (0.99 if task == "findings" and output < 0 else 0.5)


def test_findings_are_learned_and_ranked_under_epsilon(quick_run, findings):
    summary = quick_run(
        findings
        | {
            "privacy.epsilon": 30,
            "training.batch_size": 128,
            "strategy.name": "mwr",
            "decision.specificity": 0.8,
        }
    )
    assert not [event for event in summary["events"] if event["kind"] in ("failed", "rejected")]
    assert summary["overall"]["auc"] > 0.65
    assert summary["sites"]["a"]["count_noise"] > 0
    assert summary["privacy"]["a"]["epsilon"] <= 30


def test_masks_train_under_epsilon_with_augmentation(quick_run, masks):
    more = {"training.rounds": 1, "training.augment": ["flip", "shift"]}
    summary = quick_run(masks | more | {"privacy.epsilon": 8})
    assert not [event for event in summary["events"] if event["kind"] in ("failed", "rejected")]
    assert summary["privacy"]["north"]["training"]["steps"] > 0
