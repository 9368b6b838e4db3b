"""What MWR+ could reach without federation: the ceiling in docs/results.md.

python benchmarks/ceiling.py DATA [--seed N]

The same network trains on all sites' examples for as many epochs, with one optimiser. It is told the true
noise, and its weights over (sensor, class) cells move five times an epoch. DATA is as for noisy_sites.py.
"""

import argparse
import itertools
from pathlib import Path

import numpy as np
import torch
from noisy_sites import NOISY, experiment
from torch.nn.functional import cross_entropy

from fairfl_flower.clients.evaluation import count_results, predict_logits
from fairfl_flower.config.clients import Sensor
from fairfl_flower.datasets.examples import Examples
from fairfl_flower.datasets.inputs import scaled
from fairfl_flower.datasets.schema import agree, describe
from fairfl_flower.datasets.sensors import sense
from fairfl_flower.datasets.simulated import simulated_sites
from fairfl_flower.models import build_model
from fairfl_flower.runtime.experiments import load_experiment
from fairfl_flower.strategies import cells

# Set for the worst cell alone: it may pay more of the clean sites' accuracy than MWR+, and no group is held.
ETA, MIN_WEIGHT, MAX_WEIGHT, MATCHED_SHARE, UPDATES_PER_EPOCH = 0.25, 0.3, 20, 0.7, 5


def pooled_batches(sites, noisy, size):
    """One epoch of inputs, labels, and 1 for an example with noise. Each batch draws on all sites."""
    orders = [torch.randperm(len(site)).numpy() for site in sites]
    steps = -(-sum(map(len, sites)) // size)
    for chosen in zip(*(np.array_split(order, steps) for order in orders), strict=True):
        pixels = torch.cat(
            [site.sensed(rows, torch.default_generator) for site, rows in zip(sites, chosen, strict=True)]
        )
        labels = np.concatenate([site.labels[rows] for site, rows in zip(sites, chosen, strict=True)])
        was_noisy = torch.from_numpy(
            np.repeat([s.data.sensor != Sensor() for s in sites], list(map(len, chosen)))
        )
        matched = ~was_noisy & (torch.rand(len(pixels)) < MATCHED_SHARE)
        pixels[matched] = sense(pixels[matched], noisy)
        yield scaled(sites[0].schema, pixels), torch.from_numpy(labels), (was_noisy | matched).long()


def train(model, sites, recipe):
    noisy = max((site.data.sensor for site in sites), key=lambda sensor: sensor.noise_std)
    steps = -(-sum(map(len, sites)) // recipe.batch_size)
    optimizer = torch.optim.SGD(model.parameters(), recipe.lr, recipe.momentum)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, recipe.rounds * steps)
    weights = np.ones((2, len(sites[0].schema.classes)))
    tally = np.zeros((2, *weights.shape))
    epochs = (pooled_batches(sites, noisy, recipe.batch_size) for _ in range(recipe.rounds))
    for step, (inputs, labels, sensors) in enumerate(itertools.chain.from_iterable(epochs), start=1):
        cell = sensors.numpy(), labels.numpy()
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=recipe.precision == "bfloat16"):
            logits = model(inputs)
            losses = cross_entropy(logits, labels, reduction="none")
        (torch.from_numpy(weights[cell]).float() * losses).mean().backward()
        optimizer.step()
        schedule.step()
        np.add.at(tally[0], cell, 1)
        np.add.at(tally[1], cell, (logits.argmax(dim=1) != labels).numpy())
        if step % (steps // UPDATES_PER_EPOCH) == 0:
            moved = cells.multiplied(weights, tally[0], cells.error_rates(tally, tally, 0 * tally), ETA)
            weights, tally = cells.normalised(moved, tally[0], MIN_WEIGHT, MAX_WEIGHT), 0 * tally


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    torch.set_num_threads(1)
    print("| Scenario | Worst site's WTPR | Accuracy |\n" + "| --- " * 3 + "|")
    for name, scenario in NOISY.items():
        file, settings = experiment(options.data, scenario, options.seed)
        setup = load_experiment([file], settings)
        sites = simulated_sites(setup)
        schema = agree({site: describe(data) for site, data in sites.items()})
        model = build_model(setup.model, schema.shape, len(schema.classes), setup.seed, starting=True)
        torch.manual_seed(setup.seed)
        train(model, [Examples.of(data, "train", schema) for data in sites.values()], setup.training)
        tests = (Examples.of(data, "test", schema) for data in sites.values())
        counts = [
            count_results(predict_logits(model, test, torch.device("cpu"), 128), test) for test in tests
        ]
        worst, accuracy = min(each.tpr.min() for each in counts), np.mean([each.accuracy for each in counts])
        print(f"| {name} | {100 * worst:.1f} | {100 * accuracy:.1f} |", flush=True)


if __name__ == "__main__":
    main()
