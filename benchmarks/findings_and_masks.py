"""The results in docs/results.md: a federation beside `alone` and `pooled`, over three seeds.

python benchmarks/findings_and_masks.py DATA [ptb-xl] [nih] [polyps] [lgg] [--minutes 5]
python benchmarks/findings_and_masks.py DATA ptb-xl --tune '{training.lr: 0.01}' ...

DATA holds the unpacked folders ptb-xl/, nih/, polyps/ and kaggle_3m/. Each run is added to a CSV file in
benchmarks/results as it ends, and is not made again. --tune records validation figures alone, with seed 0.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from itertools import product
from operator import add
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import yaml

import fairfl_flower
from fairfl_flower.clients.closing import tested
from fairfl_flower.clients.evaluation import predict_logits
from fairfl_flower.datasets import read_source
from fairfl_flower.datasets.cache import cache_root
from fairfl_flower.datasets.examples import Examples
from fairfl_flower.datasets.schema import agree, describe
from fairfl_flower.datasets.simulated import simulated_sites
from fairfl_flower.datasets.source import Source
from fairfl_flower.inference.trained import TrainedModel
from fairfl_flower.models import build_model
from fairfl_flower.models.expectations import expected_scaling
from fairfl_flower.runtime.experiments import load_experiment
from fairfl_flower.tasks import task_of

ROOT = Path(__file__).parents[1]
RESULTS, TUNING = (
    ROOT / "benchmarks" / "results" / f"findings-and-masks{end}.csv" for end in ("", "-tuning")
)
SEEDS, METHODS, REGRESSION = (0, 1, 2), ("fedavg", "alone", "pooled"), "logistic regression"
# Name -> experiment file, folder, and what changes here.
SETS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "ptb-xl": ("ptb-xl-findings.yaml", "ptb-xl", {"training.precision": "bfloat16"}),
    "nih": (
        "nih-chest-xray-findings.yaml",
        "nih",
        {
            "dataset": {"name": "findings_and_masks:nih_features", "groups": ["sex"]},
            "model": {"name": "linear", "pretrained": False, "freeze": False},
            "training": {"optimizer": "sgd", "lr": 0.01},
        },
    ),
    "polyps": ("polyps.yaml", "polyps", {"training.precision": "bfloat16"}),
    "lgg": ("lgg-masks.yaml", "kaggle_3m", {"training.precision": "bfloat16"}),
}
# Of NIH, only the findings with so many test cases count. Validation has a third as many examples.
FEWEST_CASES = {"test": 30, "validation": 10}
STRENGTHS = (0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 1)


def nih_features(path: Path) -> Source:
    """What the frozen encoder gives for each image. It never changes, so it is computed once for all runs."""
    experiment = load_experiment([ROOT / "datasets" / SETS["nih"][0]], {"dataset.path": path})
    source = read_source(experiment.dataset)
    file = cache_root() / f"nih-features-{len(source.labels)}-{experiment.dataset.image_size}.npy"
    if not file.exists():
        encoder = build_model(experiment.model, source.inputs.shape[1:], 2, 0, starting=True).eval()
        encoder.fc, ((mean,), (std,)) = torch.nn.Identity(), expected_scaling(experiment.model, 1)
        with torch.no_grad():
            batches = torch.tensor(np.array(source.inputs)).split(32)
            np.save(file, torch.cat([encoder((each / 255 - mean) / std) for each in batches]).numpy())
    return replace(source, inputs=pd.DataFrame(np.load(file), dtype=float).add_prefix("feature "))


def figures(name: str, overall: dict[str, Any], sites: dict[str, Any], split: str) -> dict[str, float]:
    if "findings" not in overall:
        empty = {"empty left unmarked": overall["empty"]["left_clear"]}
        return {
            "Dice": overall["dice"],
            **empty,
            **{f"Dice at {site}": each["dice"] for site, each in sites.items()},
        }
    fewest = FEWEST_CASES[split] if name == "nih" else 1
    aucs = {
        key: each["auc"]
        for key, each in overall["findings"].items()
        if each["confusion"]["tp"] + each["confusion"]["fn"] >= fewest
    }
    rates = {"under-diagnosis": overall["underdiagnosis"]["rate"], "findings counted": len(aucs)}
    return {
        "mean AUC": np.mean(list(aucs.values())),
        **rates,
        **{f"AUC of {key}": auc for key, auc in aucs.items()},
    }


def on_validation(folder: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    results = {}
    for site, data in simulated_sites(load_experiment([folder / "config.yaml"])).items():
        trained = TrainedModel.load(folder, site)
        examples = Examples.of(data, "validation", trained.schema)
        results[site] = tested(
            examples, predict_logits(trained.model, examples, torch.device("cpu"), 32), None, 0
        )
    task = task_of(trained.schema)
    attributes = {each.name: each.titles for each in trained.schema.attributes}
    by_site = {site: task.summary(each, attributes, None) for site, each in results.items()}
    return task.summary(reduce(add, results.values()), attributes, None), by_site


def regression(file: Path, settings: dict[str, Any]) -> dict[str, float]:
    """scikit-learn's, on the pooled training rows, with the one penalty that is best on validation."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import roc_auc_score

    sites = simulated_sites(load_experiment([file], settings))
    schema = agree({site: describe(data) for site, data in sites.items()})
    rows = {}
    for split in ("train", *FEWEST_CASES):
        batches = [
            batch for data in sites.values() for batch in Examples.of(data, split, schema).batches(4096, 0)
        ]
        rows[split] = [np.concatenate(part) for part in zip(*batches, strict=True)]

    def aucs(split: str, strength: float) -> list[float]:
        (inputs, truth, _), (new, new_truth, _) = rows["train"], rows[split]
        return [
            roc_auc_score(
                new_truth[:, k],
                LogisticRegression(C=strength, max_iter=500).fit(inputs, truth[:, k]).decision_function(new),
            )
            for k in np.flatnonzero(new_truth.sum(axis=0) >= FEWEST_CASES[split])
        ]

    best = max(STRENGTHS, key=lambda strength: np.mean(aucs("validation", strength)))
    return {"mean AUC": np.mean(found := aucs("test", best)), "findings counted": len(found), "C": best}


def measure(data: Path, name: str, method: str, seed: int, tuned: dict[str, Any] | None) -> dict[str, float]:
    recipe, folder, changes = SETS[name]
    file = ROOT / "datasets" / recipe
    settings = changes | {
        "dataset.path": data / folder,
        "runtime.workers": 1,
        "runtime.device": "cpu",
        "seed": seed,
    }
    if method == REGRESSION:
        return regression(file, settings)
    with tempfile.TemporaryDirectory() as scratch:
        run = fairfl_flower.run(
            file, settings=settings | {"strategy.name": method} | (tuned or {}), out=Path(scratch) / "run"
        )
        if tuned is None:
            return figures(name, run["overall"], run["sites"], "test")
        return figures(name, *on_validation(run["folder"]), "validation")


def recipe_of(name: str, tuned: dict[str, Any] | None) -> str:
    """So that results of other settings are never taken for these."""
    recipe, _, changes = SETS[name]
    experiment = load_experiment([ROOT / "datasets" / recipe], changes | (tuned or {}))
    chosen = {"model": True, "training": True, "dataset": {"image_size"}}
    return json.dumps(experiment.model_dump(mode="json", include=chosen, exclude_defaults=True)).replace(
        '"', ""
    )


def tables(names: list[str]) -> Iterator[str]:
    rows = pd.read_csv(RESULTS)
    for name in names:
        own = rows[(rows["set"] == name) & (rows["recipe"] == recipe_of(name, None))]
        cells = own.groupby(["figure", "method"], sort=False)["value"].agg(
            lambda values: f"{values.mean():.3f} ({values.min():.3f}-{values.max():.3f}) of {len(values)}"
        )
        yield (
            f"\n{name}: mean (least-most) of the seeds\n{cells.unstack(sort=False).to_string()}"
            if len(own)
            else ""
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("sets", nargs="*", default=list(SETS))
    parser.add_argument("--tune", nargs="+", type=yaml.safe_load, help="settings to try, each in YAML")
    parser.add_argument("--minutes", type=float, default=np.inf, help="start no run after so long")
    arguments, start = parser.parse_args(), time.monotonic()
    torch.set_num_threads(1)
    file = TUNING if arguments.tune else RESULTS
    for name in arguments.sets:
        runs = [(each.pop("method", "fedavg"), 0, each) for each in map(dict, arguments.tune or ())] or [
            (method, seed, None)
            for seed, method in product(SEEDS, (*METHODS, *[REGRESSION] * (name == "nih")))
        ]
        for method, seed, tuned in runs:
            key = {"set": name, "recipe": recipe_of(name, tuned), "method": method, "seed": seed}
            if file.exists() and (pd.read_csv(file)[list(key)] == pd.Series(key)).all(axis=1).any():
                continue
            if time.monotonic() - start > 60 * arguments.minutes:
                return
            before = time.process_time()
            found = measure(arguments.data.absolute(), name, method, seed, tuned)
            found = {figure: round(float(value), 4) for figure, value in found.items() if value is not None}
            found["CPU seconds"] = round(time.process_time() - before)
            print(key, found, flush=True)
            rows = [key | {"figure": figure, "value": value} for figure, value in found.items()]
            pd.DataFrame(rows).to_csv(file, mode="a", header=not file.exists(), index=False)
    if not arguments.tune:
        print(*tables(arguments.sets), sep="\n")


if __name__ == "__main__":
    main()
