"""An experiment, as a deployed site is willing to run it."""

import logging
from collections.abc import Iterator
from pathlib import Path

from fairfl_flower.config import Experiment
from fairfl_flower.config.clients import Sensor
from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.config.targets import MASKS
from fairfl_flower.datasets.names import columns_named, fold, some
from fairfl_flower.deploy.bundle import SiteFile
from fairfl_flower.deploy.own_reading import READING, own_reading, passed_over, reading_objections
from fairfl_flower.security.disclosure import Declined
from fairfl_flower.storage import write_atomically

# They choose files, so only the site gives them.
LOCATIONS = ("path", "table", "file", "images", "masks", "mask_pattern")
# They say how the site has labelled its data, so its own hold if the experiment has a place for them.
OWN_TARGETS = ("findings", "mask_classes")
# The site's own names for these columns, where it gives them, replace the experiment's.
OWN_COLUMNS = ("patient", "split", "site")
# A site with a privacy budget takes these from its own file alone, where they may keep their defaults.
SPLITTING = (*OWN_COLUMNS, "categorical", "test_share", "validation_share", "rare_classes")
# They only choose among what the site offers.
NARROWING = ("offered_as", "groups", "audit", "comparator", "drop", "sites")

logger = logging.getLogger(__name__)


def on_own_terms(asked: Experiment, site: SiteFile) -> Experiment:
    """Raises Declined where the experiment asks for what the site's file does not allow."""
    if objections := list(_objections(asked, site)):
        raise Declined("; ".join(objections))
    own = site.dataset
    dataset = asked.dataset.model_copy(
        update={
            **{key: getattr(own, key) for key in (*LOCATIONS, *OWN_TARGETS)},
            **{key: getattr(own, key) or getattr(asked.dataset, key) for key in OWN_COLUMNS},
            **{key: getattr(own, key) for key in SPLITTING if site.reads_on_own_terms},
            **own_reading(asked.dataset, site),
            "drop": list(dict.fromkeys([*asked.dataset.drop, *own.drop, *_displaced(asked.dataset, site)])),
            # Nothing reads the other sites' files here. That there are some lets `drop` name their columns.
            "sites": {} if site.simulated else {site.name: ""},
        }
    )
    runtime = asked.runtime.model_copy(update={"device": site.device, "threads": site.threads})
    return asked.model_copy(update={"dataset": dataset, "runtime": runtime})


def overruled(asked: Experiment, site: SiteFile) -> tuple[str, ...]:
    """A note on each setting that the site passes over."""
    given = asked.dataset.model_dump(include={*SPLITTING, "unlabelled"}, exclude_defaults=True)
    return tuple(passed_over(asked.dataset, site)) + tuple(
        f"The experiment's dataset.{key} does not apply: with a privacy budget, only the site file gives it."
        for key in given
        if site.reads_on_own_terms and key not in site.dataset.model_fields_set
    )


def record_request(asked: Experiment, experiment_state: Path) -> None:
    """So that the site's operator can see what it was asked to do, whether or not it agrees."""
    file, text = experiment_state / "experiment.json", asked.model_dump_json(indent=1)
    # A run that waits for approval asks again every minute.
    if file.exists() and file.read_bytes() == text.encode():
        return
    write_atomically(file, text)
    logger.info(
        "Asked to train %r with %r. The settings are in %s.", asked.model.name, asked.strategy.name, file
    )


def _displaced(asked: DatasetSettings, site: SiteFile) -> list[str]:
    """Columns that the experiment or the site meant no model to see, and that the other's keys let in."""
    keys = [key for key in OWN_COLUMNS if getattr(site.dataset, key) or site.reads_on_own_terms]
    names = [*(getattr(asked, key) for key in keys), site.dataset.comparator, *asked.findings]
    return [name for name in names if name and site.dataset.name == "csv"]


def _objections(asked: Experiment, site: SiteFile) -> Iterator[str]:
    parts = [("strategy.with", name) for name in asked.strategy.parts]
    for key, name in (("model.name", asked.model.name), ("strategy.name", asked.strategy.name), *parts):
        if ":" in name and name not in site.imports:
            yield f"{key} '{name}' is not among the imports that its site file allows"
    # The gate refuses it too, but only after the operator has been asked.
    if site.approval == "manual" and site.privacy.epsilon and asked.privacy.epsilon is None:
        yield "it has a privacy budget, so it joins only runs that set privacy.epsilon"
    elif site.approval == "manual" and site.privacy.unit == "patient" and asked.privacy.unit != "patient":
        yield "its budget is for patients, so it joins only runs with privacy.unit: patient"
    if site.privacy.secure_aggregation and not (asked.privacy.secure_aggregation or asked.only_evaluates):
        yield "its site file demands privacy.secure_aggregation"
    if site.privacy.withhold_results and asked.only_evaluates:
        yield "its site file withholds test results, and an evaluation asks for nothing else"
    if asked.dataset.name != site.dataset.name:
        yield f"its data is '{site.dataset.name}', not dataset.name '{asked.dataset.name}'"
        return
    yield from _data_objections(asked.dataset, site)
    yield from reading_objections(asked.dataset, site)
    if asked.dataset.folds and site.dataset.split:
        yield "dataset.folds would train on the rows that its site file's dataset.split keeps for testing"
    if site.simulated:
        if asked.dataset.sites:
            yield "it is simulated, and so takes no dataset.sites"
    elif site.name in asked.clients.adversaries or asked.clients.device(site.name).sensor != Sensor():
        yield "it is a real site, so it acts out no sensor or attack from clients.devices or .adversaries"
    elif asked.clients.device(site.name).availability < 1:
        yield "it is a real site, so it acts out no availability from clients.devices"


def _data_objections(asked: DatasetSettings, site: SiteFile) -> Iterator[str]:
    own = site.dataset
    offered = {fold(column): edges for column, edges in own.group_columns}
    for_audit = offered | {fold(column): edges for column, edges in own.audit_columns}
    for key, wanted, among in (
        ("groups", asked.group_columns, offered),
        ("audit", asked.audit_columns, for_audit),
    ):
        for column, edges in wanted:
            if (finest := among.get(fold(column))) is None:
                yield f"'{column}' is not among the dataset.{key} that its site file offers"
            elif finest and not (edges and set(edges) <= set(finest)):
                yield f"its site file offers '{column}' only in bins whose edges are among {finest}"
    if asked.comparator and fold(asked.comparator) != fold(own.comparator or ""):
        yield f"'{asked.comparator}' is not the dataset.comparator that its site file offers"
    if asked.predicts != own.predicts:
        yield f"its site file is for {own.predicts}, but the experiment is for {asked.predicts}"
    elif unasked := [name for name in own.findings if not columns_named([name], asked.findings)]:
        yield f"its site file has {some(unasked)} in dataset.findings, and the experiment does not"
    elif own.predicts == MASKS and site.reads_on_own_terms and own.is_own and not own.mask_classes:
        yield "it has a privacy budget, so its site file must give dataset.mask_classes"
    # The label is the site's even where it gives none: the classes' names are sent to the server.
    fixed_keys = own.model_fields_set | {"label"}
    if site.reads_on_own_terms:
        fixed_keys |= DatasetSettings.model_fields.keys() - SPLITTING
    for key in sorted(fixed_keys - {*LOCATIONS, *OWN_TARGETS, *OWN_COLUMNS, *NARROWING, *READING}):
        ours, theirs = getattr(own, key), getattr(asked, key)
        if fold(str(ours)) != fold(str(theirs)):
            yield f"dataset.{key} is {_shown(ours)} in its site file, but {_shown(theirs)} in the experiment"


def _shown(value: object) -> str:
    return "not set" if value is None else repr(value)
