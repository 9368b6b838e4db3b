"""What an experiment asks of a site, for the operator who must approve it. None of this is sent."""

import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from fairfl_flower.clients.local import Local
from fairfl_flower.config import Experiment
from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.config.targets import FINDINGS, MASKS
from fairfl_flower.datasets.names import some
from fairfl_flower.datasets.splitting.splits import SiteData
from fairfl_flower.deploy.bundle import Bundle, SiteFile
from fairfl_flower.deploy.oversight.approvals import Application
from fairfl_flower.deploy.own_terms_data import as_the_site_holds, narrowed
from fairfl_flower.deploy.snapshots import snapshot_of
from fairfl_flower.deploy.terms import on_own_terms
from fairfl_flower.errors import UserError
from fairfl_flower.privacy.accounting import epsilon_of, whole_budget
from fairfl_flower.privacy.exposure import patient_exposure
from fairfl_flower.privacy.ledger import LEDGER_FILE, Ledger
from fairfl_flower.strategies import composition_of, find_method

WIDTH, INDENT = 100, 13
Row = tuple[str, str]
# What the shipped methods' queries send.
QUERIES = {
    "likelihoods": "each group's share of the training records",
    "group_sizes": "the number of training records in each group",
    "profile": "the number of training records in each group, and images' mean brightness and sharpness",
    "imitations": "the noise or blur that makes this site's images look like another's",
    "scores": "how many validation records each of several models predicts right",
    "training_loss": "the mean loss of a model on the training records",
    "context": "the speed that the experiment gives this site",
}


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
    start = ", from weights trained elsewhere" if model.pretrained or model.weights else ""
    if model.continue_from and not experiment.only_evaluates:
        start = ", continued from an earlier run. Patients who were in that run keep their splits."
    yield "Model", model.name + start
    data = _as_the_run_reads(experiment.dataset, site, bundle.state)
    yield from _data(data, experiment.dataset)
    again = f" All of that {folds + 1} times, for {folds} folds and a last fit." if folds else ""
    rounds = f"{training.rounds:,}. Passes over the training records in each: {training.local_epochs:,}."
    tested = "all the records" if experiment.dataset.only_tests else "the test split"
    yield "Rounds", f"None. One test, on {tested}." if experiment.only_evaluates else rounds + again
    yield "Privacy", _privacy(experiment, site, Ledger(bundle.state / LEDGER_FILE))
    if epsilon := experiment.privacy.epsilon:
        exposure = patient_exposure(data, epsilon, experiment.privacy.delta, experiment.privacy.unit)
        yield from (("", text) for text in exposure)
    if experiment.privacy.secure_aggregation:
        yield "", _secure_aggregation(site)
    withholds = experiment.privacy.withhold_results or site.privacy.withhold_results
    leaves = _what_leaves(experiment, is_table=data.source.kind == "table", withholds=withholds)
    for place, text in enumerate(leaves):
        yield "" if place else "Leaves", text


def _as_the_run_reads(dataset: DatasetSettings, site: SiteFile, state: Path) -> SiteData:
    if not site.reads_on_own_terms:
        site = site.model_copy(update={"dataset": dataset})
    data = as_the_site_holds(snapshot_of(site.dataset, state, afresh=False).source, site)
    return narrowed(data, site.dataset, dataset) if site.reads_on_own_terms else data


def _data(data: SiteData, dataset: DatasetSettings) -> Iterator[Row]:
    source, where = data.source, dataset.path or dataset.name
    yield "Data", f"{len(data.pool):,} {'row' if source.kind == 'table' else source.kind}s from {where}"
    what, outcome = {FINDINGS: ("the findings", "finding"), MASKS: ("a mask", "lesion size")}.get(
        source.task, (dataset.label or "the class", dataset.label or "class")
    )
    yield "Predicts", f"{what}: {', '.join(source.classes)}"
    if source.kind == "table":
        yield "Columns", ", ".join(source.inputs)
    groups = (f"{each.name} ({some(each.titles, 20)})" for each, _ in data.layout.attributes)
    yield "Groups", " by ".join([outcome, *groups])


def _privacy(experiment: Experiment, site: SiteFile, ledger: Ledger) -> str:
    privacy, limits = experiment.privacy, site.privacy
    least = max(privacy.min_count, limits.min_count)
    small = f" Groups of under {least:,} {privacy.unit}s are not reported." if least > 1 else ""
    if privacy.epsilon is None:
        return (
            f"No differential privacy: the updates and counts can reveal things about single records.{small}"
        )
    runs = [run.charges for run in ledger.read().runs.values()]
    spent = epsilon_of(runs, limits.delta)
    after = epsilon_of([*runs, [whole_budget(privacy.epsilon, privacy.delta)]], limits.delta)
    budget = f", and it stops at its budget of {limits.epsilon:g}" if limits.epsilon else ""
    return (
        f"All figures and updates are noised: epsilon {privacy.epsilon:g} at delta {privacy.delta:g} for "
        f"each {privacy.unit}. The site has spent {spent:.3g}; this run would bring that to about {after:.3g}"
        f"{budget}. The names of the classes, groups and columns are sent as they are.{small}"
    )


def _secure_aggregation(site: SiteFile) -> str:
    if peers := site.privacy.peers:
        whom = f"The others must be among {', '.join(peers)}, and prove their keys."
    else:
        whom = "The site file has no privacy.peers, so a lying server could make up the other sites."
    return (
        "Secure aggregation: the server can read what leaves masked only in a sum over three or more sites. "
        f"For that, public keys and shares of random seeds leave too. {whom}"
    )


def _what_leaves(experiment: Experiment, *, is_table: bool, withholds: bool) -> Iterator[str]:
    halves = composition_of(experiment.strategy).halves
    yield (
        "Once: the names of the classes, groups and columns, a column's common categories, the number of "
        "records, and the inputs' means and spreads."
    )
    scores = ", with histograms of the model's scores"
    if experiment.privacy.epsilon:
        scores += " if there are two classes"
    else:
        scores += ", which are fine enough to show a single record's score and class"
    if not experiment.privacy.epsilon:
        yield "Once: a digest of the data, under a key that stays here. It shows if the data changes."
    if experiment.model.continue_from:
        known = ", and how many of them are still here" * (not (experiment.privacy.epsilon or withholds))
        yield f"Once: whether this site has its list of the earlier run's patients{known}. It stays here."
    if not (experiment.privacy.epsilon or withholds):
        yield (
            "Once, to check later inputs by: skew, kurtosis and any negative sign of each number, the rows "
            "of each category, and how empty the emptiest rows are; for images and signals, the same of "
            "their level, contrast and grain."
        )
        yield "Once: the reader's notes, such as how many records it left out."
        if is_table:
            yield "Once: the columns with gaps or rare categories, and how often each holds a mark like -1."
    if experiment.only_evaluates:
        yield f"Once: by group, the number of records tested, those predicted right, and their loss{scores}."
    else:
        yield from _of_training(experiment, [each.local for each in halves.members])
        if withholds:
            yield f"At the end, masked, if two more sites withhold theirs: the test records' counts{scores}."
            if _may_adapt(experiment):
                yield "In the same sum: whether the site fine-tuned the model for itself."
        else:
            unmasked = ", not masked" * experiment.privacy.secure_aggregation
            yield f"At the end{unmasked}: the same counts for the test records{scores}."
    if (decision := experiment.decision) and decision.is_fitted:
        summed = experiment.privacy.secure_aggregation and decision.by == "shared"
        if summed or not withholds:
            yield (
                f"At the end{', masked' * summed}, to fit the decision: histograms of the model's scores on "
                "the validation records."
            )
    if not withholds:
        yield from _beside_the_test(experiment)
    if any(":" in name for name in (experiment.model.name, *(each.name for each in halves.members))):
        yield "Whatever else the imported code sends. The site file allows it; read it before you approve."
    else:
        yield "No row, image, signal or patient id."


def _may_adapt(experiment: Experiment) -> bool:
    adapts = any(each.local.overrides("adapt") for each in composition_of(experiment.strategy).halves.members)
    return adapts and not (experiment.only_evaluates or experiment.privacy.epsilon)


def _beside_the_test(experiment: Experiment) -> Iterator[str]:
    if experiment.model.continue_from and not experiment.only_evaluates:
        yield "At the end: the earlier model's test results, and by group what each model alone gets right."
    if _may_adapt(experiment):
        yield "At the end: whether the site fine-tuned the model for itself. That model stays here."
    if experiment.training.site_offsets:
        yield "At the end: an offset for each class, fitted on the validation records."
    if audited := [name for name, _ in experiment.dataset.audit_columns]:
        yield f"The values of {', '.join(audited)} that occur, and the same test results for each of them."
    if experiment.dataset.comparator:
        yield f"By group, a fine histogram of the test records' {experiment.dataset.comparator}."


def _of_training(experiment: Experiment, hooks: list[type[Local]]) -> Iterator[str]:
    masked = ", masked" * experiment.privacy.secure_aggregation
    if topics := [QUERIES.get(topic, topic) for each in hooks for topic in each.queries]:
        yield f"When the method asks{masked}: {'; '.join(topics)}."
    splits = "training and validation" if any(each.measures_training for each in hooks) else "validation"
    yield (
        f"Each round{masked}: by group, the number of {splits} records, those predicted right, and their "
        "loss."
    )
    if experiment.strategy.name == "alone":
        yield "No weights: the model stays here."
        return
    figures = ", with the method's own figures" if any(each.overrides("finish") for each in hooks) else ""
    if find_method(experiment.strategy.name).grows_trees:
        yield f"Each round: the trees grown here, which split at values that records hold{figures}."
    else:
        yield f"Each round{masked}: the model as trained here{figures}."
    if "drfa" in (experiment.strategy.name, *experiment.strategy.parts):
        yield "Each round: also the model after a step that the server picks, which may follow one batch."


def _dotted(settings: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in settings.items():
        if isinstance(value, Mapping) and (value or not prefix):
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}={value}"
