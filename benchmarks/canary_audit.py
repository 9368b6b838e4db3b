"""The audit of docs/results.md: what a server with crafted weights learns from one private training step.

python benchmarks/canary_audit.py [--steps N] [--csv FILE]

Each case is a whole run of `mlp` that is planned and charged for one step on all records. That step is then
taken many times from the same weights, and the server guesses from each noised gradient who was there.

There are 128 canaries, each an image with one lit pixel of its own, and the site holds half of them. The
weights send a canary's whole gradient, far longer than the bound, into a column of its own. So each step is
64 independent trials with a canary and 64 without, and none could show more than it does.
In the last cases each canary is a patient with 20 such records.
"""

import argparse
import math
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
from scipy.stats import beta

import fairfl_flower as fairfl
from fairfl_flower.clients import private_training
from fairfl_flower.datasets.inputs import scaled
from fairfl_flower.privacy.curator import Curator
from fairfl_flower.privacy.noise import gaussian
from fairfl_flower.privacy.plan import TRAINING

RESULTS = Path(__file__).parent / "results/canary-audit.csv"
CANARIES, SHAPE = 128, (1, 8, 16)
PRESENT = np.arange(CANARIES) % 2 == 0
BOUND, DELTA, CONFIDENCE = 1e-4, 1e-5, 0.95
# In float32 the first's square is finite and the second's is 0. Their product is twice the bound.
ACTIVATION, BACKPROP = 1e19, 2e-23
# Of the steps, those that choose the threshold and are not scored.
CALIBRATION = 0.2


def load(path, rows=1):
    """Each canary that is present as a patient with so many `rows`, and blank images for every split."""
    lit = np.repeat(np.flatnonzero(PRESENT), rows)
    blanks = [(label, split) for split in ("train", "validation", "test") for label in (0, 1)]
    inputs = np.zeros((len(lit) + len(blanks), CANARIES), np.uint8)
    inputs[np.arange(len(lit)), lit] = 255
    labels, splits = zip(*[(0, "train")] * len(lit), *blanks, strict=True)
    patients = [*lit, *range(CANARIES, CANARIES + len(blanks))]
    return {"inputs": inputs.reshape(-1, *SHAPE), "labels": labels, "split": splits, "patient": patients}


class AuditedSite(fairfl.Local):
    releases = ()
    # For each step, each canary's score.
    scores: list[np.ndarray] = []  # noqa: RUF012

    @torch.no_grad()
    def start(self, validation):
        """Unit k of the first layer fires for canary k alone, and the model is nearly sure of class 0."""
        dark, lit = (scaled(self.train.schema, torch.full((1, *SHAPE), each)).max() for each in (0.0, 1.0))
        first, second, last = self.model[1::2]
        for parameter in self.model.parameters():
            parameter.zero_()
        first.weight.fill_diagonal_(2 * ACTIVATION / (lit - dark))
        first.bias.fill_(-ACTIVATION * (lit + dark) / (lit - dark))
        second.bias.fill_(1)
        last.weight[1] = 1
        last.bias[1] = math.log(BACKPROP) - second.out_features

    def step(self, optimizer):
        """What the server would read from the update. The weights stay as they are for the next trial."""
        self.scores.append(self.model[3].weight.grad.sum(dim=0).numpy())


class Audited(fairfl.Method):
    local = AuditedSite


def float32_norms(model, inputs, labels, weights, bound, losses):
    """A faulty control: release 0.1.0's clip for dense layers, which squared the backprop in float32."""
    calls, values = [], inputs
    for layer in model:
        taken, values = values.detach(), layer(values)
        calls += [(taken, values)] * isinstance(layer, torch.nn.Linear)
    loss = losses(values, labels).sum()
    backprops = torch.autograd.grad(loss, [output for _, output in calls])
    pairs = [(taken, backprop) for (taken, _), backprop in zip(calls, backprops, strict=True)]
    norms = sum(backprop.square().sum(1) * (taken.square().sum(1) + 1) for taken, backprop in pairs).sqrt()
    factors = (weights * (bound / (norms + 1e-6)).clamp(max=1))[:, None]
    return [part for a, b in pairs for part in ((b * factors).T @ a, (b * factors).sum(dim=0))]


# What each case puts in place of the product's own.
CASES = {
    "product": {},
    "faulty control: float32 norms": {"trial_step": lambda *_: float32_norms},
    "faulty control: half the noise": {"gaussian": lambda std, *shape: gaussian(std / 2, *shape)},
}


def audit(case, epsilon, steps, rows=1, unit="record"):
    """The epsilons that the run prints, and the lower bound that the server can show."""
    settings = {
        "dataset": {"name": f"{__name__}:load", "split": "split", "patient": "patient"},
        "clients.count": 1,
        "model.name": "mlp",
        "strategy.name": f"{__name__}:Audited",
        "training": {"rounds": 1, "local_epochs": 1, "batch_size": 4096},
        "privacy": {"epsilon": epsilon, "delta": DELTA, "max_grad_norm": BOUND, "unit": unit},
        "runtime": {"workers": 1, "device": "cpu"},
    }
    spend = Curator.spend

    def spend_one_step(curator, what, count=1, **more):
        return spend(curator, what, 1 if what == TRAINING else count, **more)

    with ExitStack() as stack:
        scores = stack.enter_context(patch.object(AuditedSite, "scores", []))
        stack.enter_context(patch.multiple(private_training, steps_per_epoch=lambda *_: steps, **CASES[case]))
        stack.enter_context(patch.object(Curator, "spend", spend_one_step))
        stack.enter_context(patch.dict(globals(), load=partial(load, rows=rows)))
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        (printed,) = fairfl.run(settings=settings, out=Path(folder, "run"))["privacy"].values()
    calibration, scored = np.split(np.array(scores), [round(CALIBRATION * steps)])
    return {
        "case": case,
        "unit": unit,
        "records_each": rows,
        "printed": printed["epsilon"],
        "printed_for_training": printed["training"]["epsilon"],
        "lower_bound": float(shown_by(scored, best_threshold(calibration))),
        "trials_each_way": scored[:, PRESENT].size,
    }


def best_threshold(scores):
    candidates = np.quantile(scores[:, ~PRESENT], 1 - np.geomspace(0.5, 1 / scores[:, ~PRESENT].size, 50))
    return max(candidates, key=partial(shown_by, scores))


def shown_by(scores, threshold):
    guesses = scores > threshold
    return lower_bound(guesses[:, PRESENT].sum(), guesses[:, ~PRESENT].sum(), guesses[:, PRESENT].size)


def lower_bound(hits, false_alarms, trials):
    """Privacy demands TPR <= exp(epsilon) FPR + delta. Each rate takes its Clopper-Pearson limit."""
    risk = (1 - CONFIDENCE) / 2
    least_tpr = beta.ppf(risk, hits, trials - hits + 1) if hits else 0
    most_fpr = beta.ppf(1 - risk, false_alarms + 1, trials - false_alarms) if false_alarms < trials else 1
    return math.log(max((least_tpr - DELTA) / most_fpr, 1))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=4000)
    parser.add_argument("--csv", type=Path, default=RESULTS)
    arguments = parser.parse_args()
    records = [*((case, 1) for case in CASES), ("product", 4)]
    found = [audit(case, epsilon, arguments.steps) for case, epsilon in records]
    # A step takes longer, so there are fewer.
    patients = [(1, "record"), (1, "patient"), (4, "patient")]
    found += [audit("product", epsilon, arguments.steps // 8, 20, unit) for epsilon, unit in patients]
    table = pd.DataFrame(found).round(3)
    table.to_csv(arguments.csv, index=False)
    print(table.to_string(index=False))


if __name__ == "__main__":
    main()
