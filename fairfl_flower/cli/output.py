"""Tables and progress in the terminal."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn
from rich.table import Column, Table

if TYPE_CHECKING:
    from fairfl_flower.report.statement import Statement
    from fairfl_flower.report.summary import Site, Summary

# Without markup, so that a group named "[red]" stays text.
stdout = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
stderr = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)

MAX_ROWS, MAX_ABSENCES = 30, 3
HEADINGS = {"accuracy": "Accuracy", "wtpr": "WTPR", "btpr": "BTPR", "tprd": "TPRD", "tprsd": "TPRSD"}
# Heading -> the entry of summary.json.
OF_A_FINDING = {"AUC": "auc", "Sensitivity": "sensitivity", "Specificity": "specificity"}
TASK_COLUMNS = {
    "findings": (
        OF_A_FINDING | {"Under-diagnosis": "underdiagnosis.rate", "Worst group": "worst_group"},
        "A site's figures are means over the findings. Under-diagnosis: the ill who are called free of all.",
    ),
    "masks": (
        {
            "Dice": "dice",
            "With a lesion": "with_lesion",
            "Without": "empty.n",
            "Left unmarked": "empty.left_clear",
            "Worst group": "worst_group",
        },
        "Dice is the mean over the images with a lesion. Those without one are counted apart.",
    ),
}


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None]]:
    """Gives a function of (finished, planned). A log file gets a line for each step instead of a bar."""
    columns = (label, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(elapsed_when_finished=True))
    # No refresh thread and no redirection: workers are forked while the bar is up.
    bar = Progress(
        *columns,
        console=stderr,
        auto_refresh=False,
        redirect_stdout=False,
        redirect_stderr=False,
        speed_estimate_period=3600,
    )

    def advance(finished: int, planned: int) -> None:
        if not stderr.is_terminal:
            stderr.print(f"{label}: {finished}/{planned}")
            return
        if not bar.task_ids:
            bar.add_task(label, total=planned, completed=finished)
            bar.start()
        bar.update(bar.task_ids[0], completed=finished, refresh=True)

    try:
        yield advance
    except KeyboardInterrupt as interrupt:
        stderr.print("\nStopped.", *getattr(interrupt, "__notes__", []))
        raise
    finally:
        if bar.task_ids:
            bar.stop()


def tensorboard_logger(logdir: Path | None) -> Callable[[Path], None]:
    """Checks now, before any training, that it can log. Gives a function of the finished folder."""
    if logdir is None:
        return lambda folder: None
    from fairfl_flower.report.tensorboard import log_to_tensorboard, require_tensorboard

    require_tensorboard(logdir)
    return lambda folder: stdout.print(f"TensorBoard logs: {log_to_tensorboard(folder, logdir)}")


def print_table(title: str, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """At its full width, because a cut figure misleads."""
    first, *others = headings
    table = Table(
        first, *(Column(each, justify="right") for each in others), box=box.SIMPLE_HEAD, show_edge=False
    )
    for row in rows:
        table.add_row(*row)
    stdout.print(f"\n{title}\n")
    Console(markup=False, emoji=False, highlight=False, width=10_000).print(table)


def percent(rate: float | None) -> str:
    return "n/a" if rate is None else f"{100 * rate:.1f}"


def print_results(summary: dict[str, Any]) -> None:
    from fairfl_flower.report.breakdown import Breakdown
    from fairfl_flower.report.findings import absences
    from fairfl_flower.report.lead import lead
    from fairfl_flower.report.naming import Naming
    from fairfl_flower.report.overall import how_tested
    from fairfl_flower.report.summary import Summary

    run = Summary.model_validate(summary)
    sites = list(run.sites.items())
    results = Breakdown.of(run, Naming.read(summary["folder"], run))
    rounds = f", {run.rounds_completed} rounds" * (not run.evaluation)
    title = f"{run.method} on {run.dataset}{rounds}: {how_tested(results)}, in %"
    if len(sites) > MAX_ROWS:
        title += f" (the {MAX_ROWS} worst served of {len(sites)} sites)"
        sites = [(name, run.sites[name]) for name in run.sites_worst_first()[:MAX_ROWS]]
    if run.only_in_overall and run.overall:
        sites = [*(each for each in sites if each[0] not in run.only_in_overall), ("All sites", run.overall)]
        summary = summary | {"sites": summary["sites"] | {"All sites": summary["overall"]}}
    if run.task == "label":
        rows = (
            [name, *(_figure(site, key) for key in HEADINGS), site.worst_group or "n/a"]
            for name, site in sites
        )
        print_table(title, ["Site", *HEADINGS.values(), "Worst group"], rows)
        stdout.print(
            "\nWTPR, BTPR: the worst and best group's true-positive rate. TPRD: their gap. TPRSD: the spread."
        )
    else:
        _print_task_results(title, summary, [name for name, _ in sites])
    print_statements([*_since(run, results.naming.group_names), *lead(results)])
    _print_privacy(run)
    for note in summary["notes"]:
        stdout.print(f"Note: {note}")
    for kind, count in Counter(event["kind"] for event in summary["events"]).items():
        first = next(event for event in summary["events"] if event["kind"] == kind)
        more = f" ({count - 1} more like it in the report)" if count > 1 else ""
        stdout.print(f"Round {first['round']}, {first['site'] or 'server'}: {first['text']}{more}.")
    for warning in run.warnings:
        stdout.print(f"Warning: {warning}")
    stdout.print(f"Report: {summary['folder'] / 'report.html'}")
    if absent := absences(run):
        rest = [f"The report has {len(absent) - MAX_ABSENCES:,} more."] * (len(absent) > MAX_ABSENCES)
        stdout.print("Warning:", *absent[:MAX_ABSENCES], *rest)


def _print_task_results(title: str, summary: dict[str, Any], sites: Sequence[str]) -> None:
    def rows(entries: dict[str, Any], paths: Iterable[str]) -> Iterator[list[str]]:
        for name, entry in entries.items():
            values = (
                reduce(lambda node, key: (node or {}).get(key), path.split("."), entry) for path in paths
            )
            yield [name, *(str(each) if isinstance(each, int | str) else percent(each) for each in values)]

    columns, legend = TASK_COLUMNS[summary["task"]]
    print_table(
        title, ["Site", *columns], rows({name: summary["sites"][name] for name in sites}, columns.values())
    )
    if findings := (summary["overall"] or {}).get("findings"):
        print_table(
            "Each finding over all sites, in %",
            ["Finding", *OF_A_FINDING],
            rows(findings, OF_A_FINDING.values()),
        )
    stdout.print(f"\n{legend}")


def print_statements(statements: Sequence["Statement"]) -> None:
    """In ASCII, which every terminal has."""
    if statements:
        plain = str.maketrans({"“": '"', "”": '"', "≤": "<=", "≥": ">="})
        lines = (f"- {each.headline} {each.detail}".strip().translate(plain) for each in statements)
        stdout.print("", *lines, "", sep="\n")


def _figure(site: "Site", metric: str) -> str:
    bound = site.bound(metric)
    return f"{bound[0]} {percent(bound[1])}" if bound else percent(getattr(site, metric))


def _since(run: "Summary", names: dict[str, str]) -> list["Statement"]:
    from fairfl_flower.report.lead import Statement
    from fairfl_flower.report.since import drifted

    if against := run.against_earlier:
        return [Statement("finding", against.headline, " ".join(against.sentences(run.task, names)))]
    if not (run.evaluation and run.evaluation.drift):
        return []
    sentences = drifted(run.evaluation.drift, names) or ["No site's inputs or results have clearly drifted."]
    return [Statement("fact", each) for each in sentences]


def _print_privacy(summary: "Summary") -> None:
    from fairfl_flower.report import privacy

    for sentence in filter(
        None, [privacy.incomplete(summary), privacy.headline(summary), *privacy.terms(summary)]
    ):
        # Not every terminal's encoding has Greek letters.
        stdout.print(sentence.replace("ε", "epsilon").replace("δ", "delta"))


def print_findings(findings: dict[str, Any]) -> None:
    for split, sites in findings["counts"].items():
        shown = list(sites)[:MAX_ROWS]
        rows = [[group, *(str(sites[site][group]) for site in shown)] for group in sites[shown[0]]]
        # An example may have several findings, or none.
        if findings.get("task") != "findings":
            rows.append(["(all)", *(str(sum(sites[site].values())) for site in shown)])
        cut = f" (the first {MAX_ROWS} of {len(sites)} sites)" if len(sites) > MAX_ROWS else ""
        print_table(f"{split.capitalize()} examples{cut}", ["Group", *shown], rows)
    stdout.print()
    for warning in findings["warnings"]:
        stdout.print(f"Warning: {warning}")
    stdout.print("Ready to run.")
