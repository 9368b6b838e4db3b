"""How often each of `reputation`'s rules removes an honest site, and how often it catches each cheat.

python benchmarks/reputation.py HEART_DISEASE_FOLDER --out DIR

Every scenario runs once for each seed without a cheat, and once with each kind. The seed says which site
cheats. Started again, it keeps the runs in DIR. The seeds were first run once the rule was fixed.
"""

import argparse
import logging
from itertools import product
from pathlib import Path
from statistics import mean
from typing import get_args

import pandas as pd

import fairfl_flower as fairfl
from fairfl_flower.config.clients import Adversary

RESULTS = Path(__file__).parent / "results" / "reputation.csv"
FIRST_SEED = 1000
KINDS = ("none", *get_args(Adversary.model_fields["kind"].annotation))
HOSPITALS, SIMULATED = ["cleveland", "hungarian", "switzerland", "va"], [f"site-{k}" for k in range(6)]
SHARED = {"training.rounds": 15, "training.local_epochs": 1, "training.batch_size": 32, "runtime.workers": 1}
DIGITS = {"clients.count": 6, "clients.devices": {"site-4": {"noise_std": 0.3}, "site-5": {"noise_std": 0.6}}}
SCENARIOS = {
    "digits, alike": DIGITS,
    "digits, two classes a site": DIGITS
    | {"clients.partition": {"kind": "alpha", "alpha": 0.7, "classes_per_site": 2}},
    "digits, Dirichlet 0.3": DIGITS | {"clients.partition": {"kind": "dirichlet", "alpha": 0.3}},
    "heart disease": {"dataset.name": "heart-disease", "training.lr": 0.03},
}


def row(scenario, rule, kind, seed, options):
    settings = SHARED | SCENARIOS[scenario] | {"seed": seed, "strategy": {"name": "reputation", "rule": rule}}
    sites, flipped = SIMULATED, {}
    if scenario == "heart disease":
        sites, flipped = HOSPITALS, {"from_class": "ill", "to_class": "well"}
        settings["dataset.path"] = options.heart
    cheat = None if kind == "none" else sites[seed % len(sites)]
    settings["clients.adversaries"] = {cheat: {"kind": kind, **flipped}} if cheat else {}
    out = options.out / scenario / rule / kind / str(seed)
    summary = fairfl.resume(out) if out.exists() else fairfl.run(settings=settings, out=out)
    removed = {event["site"] for event in summary["events"] if event["kind"] == "removed"}
    honest = [100 * each["accuracy"] for site, each in summary["sites"].items() if site != cheat]
    found = {"honest_removed": len(removed - {cheat}), "caught": cheat in removed, "accuracy": mean(honest)}
    return {"scenario": scenario, "rule": rule, "cheat": kind, "seed": seed} | found


def of_runs(flags):
    return f"{flags.sum()} of {len(flags)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("heart", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--published-seeds", type=int, default=1)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    seeds = {"evidence": options.seeds, "published": options.published_seeds}
    rows = pd.DataFrame(
        row(scenario, rule, kind, FIRST_SEED + number, options)
        for number, scenario, rule, kind in product(range(max(seeds.values())), SCENARIOS, seeds, KINDS)
        if number < seeds[rule]
    )
    rows.round(1).to_csv(RESULTS, index=False)
    kept = rows.assign(all_kept=rows.honest_removed == 0)
    paired = rows[rows.seed < FIRST_SEED + min(seeds.values())]
    for title, table in {
        "Runs that kept every honest site": kept.groupby(["scenario", "rule"]).all_kept.agg(of_runs),
        "Cheats caught": rows.query("cheat != 'none'").groupby(["cheat", "rule"]).caught.agg(of_runs),
        "Honest sites' accuracy, in the shared seeds": paired.groupby(["scenario", "rule"]).accuracy.mean(),
    }.items():
        print(title, table.unstack().round(1).to_string(), "", sep="\n")


if __name__ == "__main__":
    main()
