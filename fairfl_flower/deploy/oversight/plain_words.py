"""What an experiment asks of a site, for the operator who must approve it. None of this is sent."""

import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

from fairfl_flower.clients.local import Local
from fairfl_flower.config import Experiment
from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.datasets.names import fold
from fairfl_flower.datasets.source import Source
from fairfl_flower.deploy.bundle import Bundle, SiteFile
from fairfl_flower.deploy.oversight.approvals import Application
from fairfl_flower.deploy.snapshots import snapshot_of
from fairfl_flower.deploy.terms import on_own_terms
from fairfl_flower.errors import UserError
from fairfl_flower.privacy.accounting import epsilon_of, whole_budget
from fairfl_flower.privacy.ledger import LEDGER_FILE, Ledger
from fairfl_flower.strategies import composition_of

WIDTH, INDENT = 100, 13
Row = tuple[str, str]


def in_plain_words(application: Application, bundle: Bundle) -> str:
    try:
        rows = list(_rows(application, bundle))
    except UserError as error:
        rows = [("Problem", f"As things stand the site could not take part: {error}")]
    rows.append(("Settings", ", ".join(_dotted(application.settings)) or "the defaults"))
    wrapper = textwrap.TextWrapper(WIDTH - INDENT, break_long_words=False, break_on_hyphens=False)
    lines = (
        f"  {'' if place else title}".ljust(INDENT) + line
        for title, text in rows
        for place, line in enumerate(wrapper.wrap(printable(text)))
    )
    return "\n".join(
        [f"Run {application.short_id}, asked on {application.asked:%Y-%m-%d at %H:%M} UTC", *lines]
    )


def printable(text: str) -> str:
    """A server's text must not steer the terminal, or pass for a line of ours."""
    return "".join(each if each.isprintable() else " " for each in text)


def _rows(application: Application, bundle: Bundle) -> Iterator[Row]:
    site = bundle.terms_for(application.experiment.dataset)
    experiment = on_own_terms(application.experiment, site)
    bundle.offer_modules()
    model, training, folds = experiment.model, experiment.training, experiment.dataset.folds
    method = " with ".join([experiment.strategy.name, *experiment.strategy.parts])
    yield "Method", "None: a finished model is tested here." if experiment.only_evaluates else method
    yield (
        "Model",
        model.name + (", from weights trained elsewhere" if model.pretrained or model.weights else ""),
    )
    yield from _data(snapshot_of(site.dataset, bundle.state, afresh=False).source, site, experiment.dataset)
    again = f" All of that {folds + 1} times, for {folds} folds and a last fit." if folds else ""
    rounds = f"{training.rounds:,}. Passes over the training records in each: {training.local_epochs:,}."
    tested = "all the records" if experiment.dataset.only_tests else "the test split"
    yield "Rounds", f"None. One test, on {tested}." if experiment.only_evaluates else rounds + again
    yield "Privacy", _privacy(experiment, site, Ledger(bundle.state / LEDGER_FILE))
    for place, text in enumerate(_what_leaves(experiment)):
        yield "" if place else "Leaves", text


def _data(source: Source, site: SiteFile, dataset: DatasetSettings) -> Iterator[Row]:
    where = site.dataset.path or site.dataset.name
    yield "Data", f"{len(source.labels):,} {'row' if source.kind == 'table' else source.kind}s from {where}"
    yield "Predicts", f"{dataset.label or 'the class'}: {', '.join(source.classes)}"
    if source.kind == "table":
        unseen = {
            fold(name) for name in (*dataset.drop, dataset.patient, dataset.site, dataset.split) if name
        }
        chosen = set(map(fold, dataset.features or source.inputs)) - unseen
        yield "Columns", ", ".join(name for name in source.inputs if fold(name) in chosen)
    groups = (
        f"{name} (cut at {', '.join(f'{edge:g}' for edge in edges)})" if edges else name
        for name, edges in dataset.group_columns
    )
    yield "Groups", " by ".join([dataset.label or "class", *groups])


def _privacy(experiment: Experiment, site: SiteFile, ledger: Ledger) -> str:
    privacy, limits = experiment.privacy, site.privacy
    least = max(privacy.min_count, limits.min_count)
    small = f" Groups of under {least:,} records are not reported." if least > 1 else ""
    if privacy.epsilon is None:
        if limits.epsilon:
            return "None. This site has a privacy budget, so it will refuse the run even if you approve."
        return (
            f"No differential privacy: the updates and counts can reveal things about single records.{small}"
        )
    runs = [run.charges for run in ledger.read().runs.values()]
    spent = epsilon_of(runs, limits.delta) if runs else 0
    after = epsilon_of([*runs, [whole_budget(privacy.epsilon, privacy.delta)]], limits.delta)
    budget = f", and it stops at its budget of {limits.epsilon:g}" if limits.epsilon else ""
    return (
        f"All figures and updates are noised: epsilon {privacy.epsilon:g} at delta {privacy.delta:g} for "
        f"each record. The site has spent {spent:.3g}; this run would bring that to about {after:.3g}"
        f"{budget}.{small}"
    )


def _what_leaves(experiment: Experiment) -> Iterator[str]:
    halves = composition_of(experiment.strategy).halves
    yield (
        "Once: the names of the classes, groups and columns, a column's common categories, the number of "
        "records, and the inputs' means and spreads."
    )
    scores = ", with histograms of the model's scores" + " if there are two classes" * bool(
        experiment.privacy.epsilon
    )
    if experiment.only_evaluates:
        yield f"Once: by group, the number of records tested, those predicted right, and their loss{scores}."
    else:
        yield from _of_training(experiment, [each.local for each in halves.members])
        yield f"At the end: the same counts for the test records{scores}."
    if experiment.decision and experiment.decision.is_fitted:
        yield "At the end, to fit the decision: histograms of the model's scores on the validation records."
    if audited := [name for name, _ in experiment.dataset.audit_columns]:
        yield f"The values of {', '.join(audited)} that occur, and the same test results for each of them."
    if experiment.dataset.comparator:
        yield f"By group, a fine histogram of the test records' {experiment.dataset.comparator}."
    if any(":" in name for name in (experiment.model.name, *(each.name for each in halves.members))):
        yield "Whatever else the imported code sends. The site file allows it; read it before you approve."
    else:
        yield "No row, image, signal or patient id."


def _of_training(experiment: Experiment, hooks: list[type[Local]]) -> Iterator[str]:
    if topics := [topic.replace("_", " ") for each in hooks for topic in each.queries]:
        yield f"When the method asks: {', '.join(topics)}."
    splits = "training and validation" if any(each.measures_training for each in hooks) else "validation"
    yield f"Each round: by group, the number of {splits} records, those predicted right, and their loss."
    if experiment.strategy.name == "alone":
        yield "No weights: the model stays here."
    else:
        figures = ", with the method's own figures" if any(each.overrides("finish") for each in hooks) else ""
        yield f"Each round: the model as trained here{figures}."


def _dotted(settings: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in settings.items():
        if isinstance(value, Mapping) and (value or not prefix):
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}={value}"
