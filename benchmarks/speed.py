"""Five kinds of work, each timed beside its yardstick: whole processes, in turn, on an idle machine.

python benchmarks/speed.py DATA --peers FOLDER --pfl-python PATH --before COMMIT [--only NAME ...]

DATA holds office_caltech_10/, eicu_demo/ and heart_disease/. The peers' FOLDER, which is not part of this
project, holds job.py, pfl_research.py and the app stock-flower/ for the reference job: FedAvg with LeNet-5 on
Fashion-MNIST, five sites, 12 rounds.
"""

import argparse
import json
import math
import os
import re
import shutil
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import timing
import torch
from timing import ROOT, accuracy_of, largest_difference, run, summary_of, timed
from torch.nn.functional import cross_entropy

from fairfl_flower.datasets.examples import Examples
from fairfl_flower.datasets.schema import agree, describe
from fairfl_flower.datasets.simulated import simulated_sites
from fairfl_flower.models import small
from fairfl_flower.runtime.flower_app import app_files
from fairfl_flower.runtime.local_engine import usable_cores
from fairfl_flower.runtime.ray_engine import private_home
from fairfl_flower.runtime.run_folder import RunFolder

METHODS = "fedavg,mwr,fedprox,afl"


def reference(options, scratch):
    rounds = options.reference_rounds
    job = timing.reference(options.fashion_mnist).rounds(rounds)
    peers = shutil.copytree(options.peers, scratch / "peers")
    variables = {"PYTHONPATH": str(peers), "FASHION_MNIST": str(options.fashion_mnist), "ROUNDS": str(rounds)}
    pfl = timed([options.pfl_python, "pfl_research.py"], peers, os.environ | variables)
    ours = run(ROOT, job, scratch / "ours")
    stock = flwr_run(peers / "stock-flower", 5, variables)
    steps = (
        rounds
        * 5
        * math.ceil(12_000 / 128)
        * step_seconds(small.lenet5, (1, 28, 28), 10, 128)
        / usable_cores()
    )
    yield f"{rounds} rounds, accuracy {accuracy_of(scratch / 'ours'):.1%}", ours.seconds
    for name, peer in (("pfl-research", pfl), ("stock Flower", stock)):
        accuracy = float(re.findall(r"accuracy ([0-9.]+)", peer.output)[-1])
        yield f"{name}, accuracy {accuracy:.1%}", peer.seconds, ours.seconds
    yield "its training steps alone, shared evenly by the cores", steps, ours.seconds


def office(options, scratch):
    job, few = timing.office(options.data), options.slow_rounds
    with timing.checkout(options.before) as earlier:
        before = run(earlier, job.rounds(few), scratch / "before")
    cold = run(ROOT, job.rounds(20), scratch / "cold", cache=scratch / "cache")
    warm = run(ROOT, job.rounds(20), scratch / "warm", cache=scratch / "cache")
    run(ROOT, job.rounds(few), scratch / "short", cache=scratch / "cache")
    sent = [summary_of(scratch / name)["cost"] for name in ("before", "short")]
    then, now = ((cost["bytes_down"] + cost["bytes_up"]) / 1e6 for cost in sent)
    difference = largest_difference(scratch / "before", scratch / "short")
    change = f"{then:,.0f} MB sent, now {now:,.0f} MB; weights within {difference:.1g}"
    yield f"before, {few} rounds, {change}", before.seconds
    yield "20 rounds, on first use", cold.seconds
    yield "20 rounds, with the features of an earlier run", warm.seconds
    for name, ours in (("first use", cold), ("a later run", warm)):
        yield f"before, carried to 20 rounds, against {name}", before.carried_to(20), ours.seconds


def eicu(options, scratch):
    job, few = timing.eicu(options.data), options.slow_rounds
    whole = run(ROOT, job.rounds(50), scratch / "whole")
    sites = encoded_sites(RunFolder.open(scratch / "whole").experiment)
    torch.save(sites, scratch / "sites.pt")
    (app := scratch / "app").mkdir()
    shutil.copy(Path(__file__).with_name("stock_table_app.py"), app / "stock.py")
    project = app_files(rounds=str(few), ends=scratch / "ends.json", sites=scratch / "sites.pt")[
        "pyproject.toml"
    ]
    (app / "pyproject.toml").write_text(
        re.sub(r"fairfl_flower\.(server|client)_app:app", r"stock:\1", project)
    )
    stock = replace(flwr_run(app, len(sites), {}), ends=json.loads((scratch / "ends.json").read_text()))
    yield f"50 rounds at {len(sites)} sites", whole.seconds
    yield f"stock Flower, {few} rounds", stock.seconds
    yield "stock Flower, carried to 50 rounds", stock.carried_to(50), whole.seconds
    yield "one round", whole.round_seconds
    yield "stock Flower, one round", stock.round_seconds, whole.round_seconds


def compare(options, scratch):
    arguments, out = timing.heart(options.data).arguments, scratch / "comparison"
    start = timing.fairfl(ROOT, "check", *arguments, cache=scratch)
    flags = ["--strategies", METHODS, "--seeds", "1", "--out", out]
    program = ("timed_training.py", scratch / "loops")
    ours = timing.fairfl(ROOT, "compare", *arguments, *flags, cache=scratch, program=program)
    loops = sum(map(float, (scratch / "loops").read_text().split()))
    # A lone last example joins the batch before it.
    count = sum(
        (summary := summary_of(file.parent))["rounds_completed"]
        * sum(math.ceil((site["training_examples"] - 1) / 16) for site in summary["sites"].values())
        for file in out.rglob("summary.json")
    )
    shape = tuple(json.loads(next(out.rglob("schema.json")).read_text())["shape"])
    steps = count * step_seconds(small.linear, shape, 2, 16)
    yield f"{METHODS} by 5 folds, {ours.cpu_seconds:.1f} CPU seconds", ours.seconds
    yield "one start-up (`fairfl check`)", start.seconds
    for name, total in (("training loops as they ran", loops), (f"{count:,} steps in bare PyTorch", steps)):
        yield f"the sum of its {name}", total
        yield "1.5 times that, and the start-up", 1.5 * total + start.seconds, ours.seconds


def many_sites(options, scratch):
    for sites in (1000, 10_000):
        spaced = {"training.participation": 100 / sites, "training.validate_every": 20, "model.name": "mlp"}
        job = timing.made_up(sites, 20 * sites, side=8).rounds(20).but(spaced)
        ours = run(ROOT, job, scratch / str(sites), memory=True)
        yield f"{sites:,} sites, 100 a round, 20 rounds, {ours.megabytes:,.0f} MB", ours.seconds
        yield "one round of those", ours.round_seconds


def flwr_run(app, nodes, variables):
    resources = f"num-supernodes={nodes} client-resources-num-cpus=1"
    with private_home() as (_, environment):
        command = ["flwr", "run", app, "--stream", "--federation-config", resources]
        return timed(command, app.parent, environment | variables)


def step_seconds(build, shape, classes, batch):
    """A bare PyTorch step of our model, on one core, with the batch at hand."""
    torch.set_num_threads(1)
    model, inputs, labels = (
        build(shape, classes),
        torch.randn(batch, *shape),
        torch.randint(classes, (batch,)),
    )
    optimizer, ends = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9), []
    while len(ends) < 20 or ends[-1] < ends[10] + 2:
        optimizer.zero_grad()
        cross_entropy(model(inputs), labels).backward()
        optimizer.step()
        ends.append(time.perf_counter())
    return (ends[-1] - ends[10]) / (len(ends) - 11)


def encoded_sites(experiment):
    sites = simulated_sites(experiment)
    schema = agree({name: describe(data) for name, data in sites.items()})

    def tensors(data, split):
        nothing = torch.empty(0, *schema.shape), torch.empty(0, dtype=torch.int64)
        return tuple(next(Examples.of(data, split, schema).batches(10**6, seed=0), nothing)[:2])

    return [{split: tensors(data, split) for split in ("train", "validation")} for data in sites.values()]


WORK = {each.__name__.replace("_", "-"): each for each in (reference, office, eicu, compare, many_sites)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=lambda path: Path(path).resolve())
    parser.add_argument("--peers", type=Path)
    parser.add_argument("--pfl-python", help="the Python of an environment with pfl")
    parser.add_argument("--before", help="the commit that `office` is timed against")
    parser.add_argument("--fashion-mnist", type=Path, default=timing.FASHION_MNIST)
    parser.add_argument("--reference-rounds", type=int, default=12)
    parser.add_argument(
        "--slow-rounds", type=int, default=3, help="for the yardsticks of `office` and `eicu`"
    )
    parser.add_argument("--only", nargs="+", choices=WORK, default=list(WORK))
    options = parser.parse_args()
    if "reference" in options.only and not (options.peers and options.pfl_python):
        parser.error("reference needs --peers and --pfl-python")
    if "office" in options.only and not options.before:
        parser.error("office needs --before")
    if options.slow_rounds < 2:
        parser.error("--slow-rounds must be 2 or more, to give a round's time")
    timing.compile_package(ROOT)
    print(f"{usable_cores()} cores, load {os.getloadavg()[0]:.1f}", file=sys.stderr)
    print("| Work | What | Seconds | Times ours |\n" + "| --- " * 4 + "|")
    for name in options.only:
        with tempfile.TemporaryDirectory() as scratch:
            for what, seconds, *ours in WORK[name](options, Path(scratch)):
                ratio = f"{seconds / ours[0]:.2f}" if ours else ""
                print(f"| {name} | {what} | {seconds:.{2 if seconds < 10 else 1}f} | {ratio} |", flush=True)


if __name__ == "__main__":
    main()
