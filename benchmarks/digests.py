"""A digest of every method's final weights, to show that a change to the code left them alone.

    python benchmarks/digests.py > after.txt
    PYTHONPATH=OTHER_CHECKOUT python benchmarks/digests.py > before.txt

Digests agree only on one machine. To check that stored runs resume, give the older checkout `--stop-in DIR`
and the newer `--resume DIR`: that prints the same lines again. Private runs never repeat, so none is here.
"""

import argparse
import hashlib
import logging
import re
import tempfile
from contextlib import suppress
from pathlib import Path

import safetensors.numpy
from sklearn.datasets import load_breast_cancer
from torch import nn

import fairfl_flower

SHARED = {
    "clients.count": 4,
    "clients.partition": {"kind": "alpha", "alpha": 0.7, "classes_per_site": 3},
    "clients.devices": {"site-3": {"noise_std": 0.3}},
    "model.name": "__main__:network",
    "training.rounds": 4,
    "training.local_epochs": 1,
    "training.batch_size": 50,
    "runtime.workers": 1,
    "runtime.device": "cpu",
}
TABLE = {
    "dataset": {"name": "csv", "label": "target", "groups": ["large"]},
    "clients.partition": {"kind": "iid"},
    "clients.devices": {},
    "model.name": "mlp",
}
TREES = TABLE | {"model.name": "xgboost", "training.lr": 0.3, "strategy.eta": 0.5}
PLAIN = "fedavg mwr mwr-plus afl fairfed fedminmax fedntd fedprox gifair incentive qfedavg term"
# Label -> the method, and its other settings.
CASES = {name: (name, {}) for name in PLAIN.split()} | {
    "bounded-group-loss": ("bounded-group-loss", {"strategy.zeta": 0.3}),
    "long-term-fairness": ("long-term-fairness", {"training.participation": 0.5}),
    "reputation": ("reputation", {"strategy.warm_up_rounds": 2}),
    "drfa": ("drfa", {"training.participation": 0.5}),
    "fedrobust": ("fedrobust", {}),
    "scaffold": ("scaffold", {}),
    "scaffold, uniform": (
        "scaffold",
        {"strategy.weighting": "uniform", "strategy.server_lr": 0.9, "training.participation": 0.5},
    ),
    "term over examples": ("term", {"strategy.over": "examples"}),
    "mwr, adam": ("mwr", {"training.optimizer": "adam", "training.output": "mean"}),
    "mwr, likelihood_epsilon 0": ("mwr", {"privacy.likelihood_epsilon": 0}),
    "mwr-plus, min_count": ("mwr-plus", {"privacy.min_count": 3}),
    "mwr-plus, attributes": ("mwr-plus", TABLE),
    "bounded-group-loss, attributes": ("bounded-group-loss", TABLE | {"strategy.zeta": 0.3}),
    "fairfed, attributes": ("fairfed", TABLE | {"strategy.positive_class": "1"}),
    "xgboost-bagging": ("xgboost-bagging", TREES),
    "xgboost-cyclic": ("xgboost-cyclic", TREES),
}


def network(shape: tuple[int, ...], classes: int) -> nn.Module:
    """With buffers and dropout, which a careless change upsets first."""
    layers = [nn.Conv2d(shape[0], 8, 4, stride=2), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten()]
    return nn.Sequential(*layers, nn.Dropout(0.1), nn.Linear(72, classes))


def write_table(path: Path) -> None:
    table = load_breast_cancer(as_frame=True).frame
    table["large"] = table.pop("mean radius") > 14
    path.parent.mkdir(parents=True, exist_ok=True)
    table.to_csv(path, index=False)


def digest(run: Path) -> str:
    found = hashlib.sha256()
    for file in [run / "model.safetensors", *sorted(run.glob("site-models/*"))]:
        for name, array in sorted(safetensors.numpy.load_file(file).items()):
            found.update(name.encode() + array.tobytes())
    return found.hexdigest()[:16]


def stop_halfway(finished: int, planned: int) -> None:
    if finished == planned // 2:
        raise KeyboardInterrupt


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", default="", help="a pattern for the lines' labels")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--stop-in", type=Path, help="leave the runs in this folder, stopped halfway")
    mode.add_argument("--resume", type=Path, help="finish the runs in this folder")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.stop_in or arguments.resume or Path(scratch)
        write_table(folder / "table.csv")
        for label, (name, own) in CASES.items():
            if not re.search(arguments.only, label):
                continue
            run, settings = folder / label, SHARED | {"strategy.name": name} | own
            if "dataset" in settings:
                settings["dataset.path"] = folder / "table.csv"
            if arguments.stop_in:
                with suppress(KeyboardInterrupt):
                    fairfl_flower.run(settings=settings, out=run, on_round=stop_halfway)
                continue
            if arguments.resume:
                fairfl_flower.resume(run)
            else:
                fairfl_flower.run(settings=settings, out=run)
            print(f"{digest(run)}  {label}", flush=True)


if __name__ == "__main__":
    main()
