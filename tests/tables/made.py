"""Made-up tables, and the federation that the product makes of them."""

import numpy as np
import pandas as pd
import torch

from fairfl_flower.config import Experiment
from fairfl_flower.datasets.examples import Examples
from fairfl_flower.datasets.schema import agree, describe
from fairfl_flower.datasets.simulated import simulated_sites


def clinic(rows=200, seed=0):
    """The ill are the heavy."""
    rng = np.random.default_rng(seed)
    weight = rng.normal(75, 12, rows).round(2)
    return pd.DataFrame(
        {
            "age": rng.integers(20, 90, rows),
            "weight": weight,
            "sex": rng.choice(["F", "M"], rows),
            "ward": rng.choice(["east", "west"], rows),
            "outcome": np.where(weight > 78, "ill", "well"),
        }
    )


def saved(frame, path):
    frame.to_csv(path, index=False)
    return path


def federation(path, clients=None, **dataset):
    """The sites of a CSV file, and their schema."""
    return federation_of({"name": "csv", "path": path, "label": "outcome"} | dataset, clients)


def federation_of(dataset, clients=None):
    sites = simulated_sites(Experiment(dataset=dataset, clients=clients or {}), fresh=True)
    return sites, agree({name: describe(data) for name, data in sites.items()})


def inputs_of(data, schema, split="train"):
    return torch.cat([batch.inputs for batch in Examples.of(data, split, schema).batches(64, seed=0)]).numpy()


def training_rows(sites):
    return np.concatenate([data.rows["train"] for data in sites.values()])
