"""The tables of docs/reference/paper-tables.md. Each stands between <!-- its name --> and <!-- end -->."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import pandas as pd

from reproduce import group_bias
from reproduce.findings import METHODS, printed, results, setting
from reproduce.healthcare import ADVERSARY, EVIDENCE_RULE, SCHEMES

Rows = Iterator[Sequence[str]]
TUNED_ETA = group_bias.METHODS["mwr"]["eta"]
PRINTED_DIGITS = {"wtpr": 0, "btpr": 0, "tprd": 0, "tprsd": 1}
# Tables 3 and 4 of the paper: the clean and the noisy sites' WTPR.
PRINTED_BY_ETA = {
    (0.3, 0.003): "61 / 68",
    (0.3, 0.009): "61 / 66",
    (0.4, 0.003): "59 / 63",
    (0.4, 0.009): "59 / 62",
    (0.8, 0.001): "99 / 80",
    (0.8, 0.002): "99 / 80",
    (1.1, 0.001): "98 / 60",
    (1.1, 0.002): "98 / 60",
}


def by_sensor(rows: pd.DataFrame, figure: str, digits: int = 1) -> str:
    """'clean / noisy', each the mean over its sites and the seeds."""
    return " / ".join(f"{each:.{digits}f}" for each in rows.groupby("sensor")[figure].mean())


def listed(values: Iterable[float], form: str = ".1f") -> str:
    return ", ".join(format(each, form) for each in values)


def beside_the_paper(name: str) -> Rows:
    yield ["Data and noise", "Method", "Accuracy", *map(str.upper, PRINTED_DIGITS), "Noisy WTPR by seed"]
    paper = dict(iter(printed().groupby(["dataset", "noise", "method"])))
    for key, rows in results(name).groupby(["dataset", "noise", "method"], sort=False):
        cells = [
            by_sensor(rows, figure) + (f" ({by_sensor(paper[key], figure, digits)})" if key in paper else "")
            for figure, digits in PRINTED_DIGITS.items()
        ]
        seeds = listed(rows[rows.sensor == "noisy"].groupby("seed").wtpr.mean(), ".0f")
        first = setting(*key[:2]) * (key[2] == "fedavg")
        yield [first, METHODS[key[2]], by_sensor(rows, "accuracy"), *cells, seeds]


def standings() -> Rows:
    ours = results("table-1", "table-2")
    worst = worst_site(ours).unstack("method", sort=False)
    paper = worst_site(printed().assign(seed=0)).unstack("method")
    yield ["Data and noise", *METHODS.values(), "MWR − FedAvg", "As printed"]  # noqa: RUF001
    for key, row in worst.iterrows():
        cells = [f"**{row[name]:.1f}**" if row[name] == row.max() else f"{row[name]:.1f}" for name in METHODS]
        gain, printed_gain = (each.mwr - each.fedavg for each in (row, paper.loc[key]))
        yield [setting(*key), *cells, f"{gain:+.1f}", f"{printed_gain:+.0f}"]


def worst_site(rows: pd.DataFrame) -> pd.Series:
    """The lowest WTPR of any site, as the mean over the seeds."""
    keys = ["dataset", "noise", "method"]
    return rows.groupby([*keys, "seed"], sort=False).wtpr.min().groupby(keys, sort=False).mean()


def tuning() -> Rows:
    yield ["Method", "Key", "Values", "Validation WTPR", "Chosen"]
    for (name, key), rows in results("tuning").groupby(["method", "key"], sort=False):
        chosen = rows.value[rows.validation_wtpr.idxmax()]
        yield [
            METHODS[name],
            f"`{key}`",
            listed(rows.value, "g"),
            listed(rows.validation_wtpr),
            f"{chosen:g}",
        ]


def eta() -> Rows:
    yield ["Data and noise", "`eta`", "WTPR", "TPRD", "TPRSD", "BTPR"]
    for (dataset, noise, each), rows in results("tables-3-4").groupby(["dataset", "noise", "eta"]):
        wtpr, *others = (by_sensor(rows, figure) for figure in ("wtpr", "tprd", "tprsd", "btpr"))
        paper = PRINTED_BY_ETA.get((noise, each))
        yield [setting(dataset, noise), f"{each:g}", f"{wtpr} ({paper})" if paper else wtpr, *others]


def readings() -> Rows:
    """Each run with a uniform target, under the same seed's with the observed one."""
    digits = results("table-1").query("method == 'mwr' and dataset == 'digits' and seed == 0")
    observed = pd.concat([results("tables-3-4"), digits.assign(eta=TUNED_ETA)])
    keys, figures = ["dataset", "noise", "eta"], ("accuracy", *PRINTED_DIGITS)
    yield ["Data and noise", "`eta`", "`target`", "Accuracy", *map(str.upper, PRINTED_DIGITS)]
    for key, uniform in results("uniform-tables").groupby(keys, sort=False):
        same, (dataset, noise, each) = observed.groupby(keys).get_group(key), key
        yield [setting(dataset, noise), f"{each:g}", "observed", *(by_sensor(same, one) for one in figures)]
        yield ["", "", "uniform", *(by_sensor(uniform, one) for one in figures)]


def rare_groups() -> Rows:
    worst = results("rare-groups").groupby(["target", "epsilon", "seed"]).wtpr.mean().unstack("epsilon")
    yield ["`likelihood_epsilon`", *("not set" if each == math.inf else f"{each:g}" for each in worst)]
    for target, seeds in worst.groupby("target"):
        cells = (f"{each.mean():.1f} ({each.min():.0f} to {each.max():.0f})" for _, each in seeds.items())
        yield [f"`target: {target}`", *cells]


def rivals() -> Rows:
    known = results("table-1").query(
        "dataset == 'fashion-mnist' and seed == 0 and method in ('fedavg', 'mwr')"
    )
    known = known.assign(value=TUNED_ETA)
    names, grids = METHODS | {"drfa": "DRFA", "fedrobust": "FedRobust"}, group_bias.GRIDS | group_bias.RIVALS
    yield ["Method", "Chosen", "Accuracy", "WTPR", "BTPR"]
    for name, rows in pd.concat([known, results("rivals")]).groupby("method", sort=False):
        key, values = grids.get(name, ("", ()))
        chosen = key and f"`{key}` {rows.value.iloc[0]:g}, of {listed(values, 'g')}"
        cells = (by_sensor(rows, figure) for figure in ("accuracy", "wtpr", "btpr"))
        yield [names[name], chosen, *cells]


def gradients() -> Rows:
    rows = results("figure-3")
    yield ["Noise", *(f"{each:g}" for each in rows.noise)]
    yield ["With another clean site", *(f"{each:.2f}" for each in rows.with_clean_site)]
    yield ["With a noisy site", *(f"{each:.2f}" for each in rows.with_noisy_site)]


def healthcare() -> Rows:
    yield [
        "Scheme",
        "Accuracy",
        "Balanced accuracy",
        "MB sent",
        "Encryption, kB",
        "Seconds",
        "Encryption, ms",
    ]
    for scheme, rows in results("healthcare").groupby("scheme", sort=False):
        mean = rows.mean(numeric_only=True)
        costs = (mean.bytes_down + mean.bytes_up) / 1e6, mean.sealing_bytes / 1e3, mean.seconds
        cells = [f"{each:.1f}" for each in (mean.accuracy, mean.balanced_accuracy, *costs)]
        yield [scheme, *cells, f"{1e3 * mean.sealing_seconds:.0f}"]


def removals() -> Rows:
    schemes = SCHEMES | EVIDENCE_RULE
    yield ["`rule`", "Adversary", "Accuracy", "Honest sites removed", "Adversaries removed"]
    for scheme, rows in results("healthcare", "healthcare-our-rule").groupby("scheme", sort=False):
        if rule := schemes[scheme]["strategy"].get("rule"):
            removed, cheats = (
                " ".join(rows.removed.dropna()).split(),
                "clients.adversaries" in schemes[scheme],
            )
            caught = removed.count(ADVERSARY) * cheats
            counts = [str(len(removed) - caught), f"{caught} of {len(rows)}" * cheats]
            yield [rule, "one" if cheats else "none", f"{rows.accuracy.mean():.1f}", *counts]


TABLES: dict[str, Callable[[], Rows]] = {
    "standings": standings,
    "table-1": partial(beside_the_paper, "table-1"),
    "table-2": partial(beside_the_paper, "table-2"),
    "tuning": tuning,
    "tables-3-4": eta,
    "readings": readings,
    "rare-groups": rare_groups,
    "rivals": rivals,
    "figure-3": gradients,
    "healthcare": healthcare,
    "removals": removals,
}


def markdown(rows: Rows) -> str:
    head = next(rows)
    return "".join(f"| {' | '.join(row)} |\n" for row in (head, ["---"] * len(head), *rows))


def filled(page: str) -> str:
    def table(found: re.Match[str]) -> str:
        return f"<!-- {found[1]} -->\n{markdown(TABLES[found[1]]())}<!-- end -->"

    return re.sub(r"<!-- (\S+) -->.*?<!-- end -->", table, page, flags=re.S)
