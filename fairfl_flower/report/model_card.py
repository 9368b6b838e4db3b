"""model-card.md: what travels with a model. Its counts are those of the shareable report."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from fairfl_flower.config.targets import FINDINGS, MASKS
from fairfl_flower.metrics.gaps import Tally
from fairfl_flower.provenance import read_provenance
from fairfl_flower.report import privacy
from fairfl_flower.report.breakdown import Breakdown, Row
from fairfl_flower.report.formats import counted, interval, listed, percent, score
from fairfl_flower.report.layout import MAX_LISTED
from fairfl_flower.report.lead import lead
from fairfl_flower.report.overall import how_decided, how_tested
from fairfl_flower.report.summary import reading
from fairfl_flower.spreadsheet import read_csv

INFLUENCE = "influence.csv"
MAX_INPUTS, MAX_CLASSES = 15, 12
OUTCOMES = {FINDINGS: "finding", MASKS: "lesion size"}
_MARKUP = re.compile(r"[\\`*\[\]<>|#&~$@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")


def model_card(folder: Path, results: Breakdown, min_count: int) -> str:
    summary = results.summary
    blocks = [
        f"# Model card: {_text(summary.model)} on {_text(summary.dataset)}",
        _table(["", ""], _facts(results)),
        *_against_earlier(results, min_count),
        "## What testing found",
        _bullets(f"**{_text(each.headline)}** {_text(each.detail)}".strip() for each in lead(results)),
        *_by_group(results),
        f"Cells of under {min_count} test examples are left out, with those that would give them away."
        + " So are their gaps: report.html may state findings that this card does not." * results.is_partial,
        *_influence(folder / INFLUENCE, results),
        "## Privacy",
        _bullets(map(_text, privacy.statements(summary))),
        "## Limits",
        _bullets(_limits(results)),
        "## Provenance",
        _table(["", ""], [*found.facts, *found.digests[:MAX_LISTED]])
        if (found := read_provenance(folder))
        else "This run kept no record of its date, its software or its data.",
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _facts(results: Breakdown) -> Iterator[list[str]]:
    summary, naming = results.summary, results.naming
    what = {FINDINGS: "findings", MASKS: "a mask"}.get(summary.task, naming.label)
    yield ["Predicts", f"{what}: " * bool(what) + listed(naming.outputs or naming.classes, MAX_CLASSES)]
    yield ["Takes", f"{naming.takes}; schema.json has the details"]
    rounds, sites = counted(summary.rounds_completed, "round"), counted(len(summary.sites), "site")
    yield ["Trained", f"by {summary.method}, for {rounds} at {sites}, with seed {summary.seed}"]
    if naming.attributes:
        yield ["Groups", f"each {OUTCOMES.get(summary.task, 'class')} by {listed(naming.attributes, 20)}"]
    yield ["Tested", how_tested(results)]
    usual = "for each finding with a probability over 50%" if results.findings else "for the likeliest class"
    yield ["Decides", how_decided(results) or usual]
    if summary.personal:
        yield ["Weights", "each site ends with its own, and the results are of those"]
    elif adapted := summary.adapted_sites:
        yield ["Weights", f"{adapted} of the sites fine-tuned their own, and their results are of those"]


def _against_earlier(results: Breakdown, min_count: int) -> Iterator[str]:
    if against := results.summary.against_earlier:
        sentences = against.sentences(results.summary.task, results.naming.group_names, min_count)
        yield "## Against the earlier model"
        yield f"**{against.headline}** {_text(' '.join(sentences))}"


def _by_group(results: Breakdown) -> Iterator[str]:
    def cell(tally: Tally | None) -> str:
        if not tally:
            return "not shown"
        return f"{percent(tally.rate, 0)}% of {tally.n:,} ({interval(tally.interval(), 0)})"

    def cells(name: str, row: Row) -> list[str]:
        auc = row.figures.auc if row.figures else None
        return [name, *(cell(row.tallies.get(each)) for each in classes), "" if auc is None else score(auc)]

    classes = results.naming.classes[:MAX_CLASSES]
    rows = (
        [("Everyone", results.overall)] if results.overall else list(results.sites.rows.items())[:MAX_INPUTS]
    )
    rows += [each for table in results.attributes for each in table.rows.items()]
    for table in results.findings[:1]:
        yield "Each finding, with the 95% intervals:"
        yield _table(
            [table.title, "Specificity", "Sensitivity", "AUC"], [cells(*each) for each in table.rows.items()]
        )
    has_auc = results.summary.task != MASKS
    what = "The share of each class that it gets right" if has_auc else "The mean Dice"
    yield f"{what}, with the 95% interval:"
    headings = ["Group", *map(results.naming.outcome, classes), *["AUC"] * has_auc]
    yield _table(headings, [cells(*each)[: len(headings)] for each in rows])


def _influence(path: Path, results: Breakdown) -> Iterator[str]:
    if not path.exists():
        return
    with reading(path):
        rows = read_csv(path)
        shown = [
            [row["input"], f"{percent(float(row['share']), 0)}%", _towards(row, results)]
            for row in rows[:MAX_INPUTS]
        ]
    yield "## The inputs that matter most"
    yield _table(["Input", "Share", "Direction"], shown)
    yield (
        "The share is of how far the model's log-odds move when one input changes: a number by a standard "
        "deviation either way, a category over all its values alike, or a value to a missing one. It is "
        "measured on made-up rows, so it describes the model and shows no cause. Rare categories and rare "
        f"blanks look weightier than they are. {INFLUENCE} has all {len(rows):,}."
    )


def _towards(row: dict[str, str], results: Breakdown) -> str:
    return f"{row['change']} favours “{results.naming.outcome(row['favours'])}”" if row["favours"] else ""


def _limits(results: Breakdown) -> Iterator[str]:
    summary = results.summary
    yield (
        "It was tested only on data from the sites that trained it. Before it is used elsewhere, or on later "
        "patients, test it there with `fairfl evaluate`."
    )
    if summary.folds:
        yield (
            "This model trained on all the records, so none was left to test it. The figures are of the "
            "folds' models, which were made the same way."
        )
    yield "Groups that are not named here were not looked at. No clinical benefit has been shown."
    if not summary.is_calibrated:
        yield "Its probabilities are not calibrated, and methods that reweight groups shift them."
    if lacking := summary.lacking:
        yield f"The figures lack some or all test examples of {counted(lacking, 'site')}."
    if summary.warnings:
        yield f"report.html has {counted(len(summary.warnings), 'warning')} about this run."


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [map(_text, headings), ["---"] * len(headings), *(map(_text, row) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)


def _text(text: str) -> str:
    """Users' names stay text in Markdown."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))
