"""A deployed site's data, as each request of a run gets it."""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from fairfl_flower import plugins
from fairfl_flower.clients.compute import pick_device
from fairfl_flower.config import Experiment, RuntimeSettings
from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.config.privacy import SiteLimits
from fairfl_flower.datasets.history import digest_of
from fairfl_flower.datasets.names import some
from fairfl_flower.datasets.problems import Problems
from fairfl_flower.datasets.simulated import simulated_sites
from fairfl_flower.datasets.source import Source
from fairfl_flower.datasets.splitting.folds import in_fold
from fairfl_flower.datasets.splitting.recognition import with_earlier
from fairfl_flower.datasets.splitting.rosters import ROSTER, enrol, listings_of, roster_of
from fairfl_flower.datasets.splitting.splits import SPLITS, SiteData, split_into_sites
from fairfl_flower.deploy.bundle import Bundle, SiteFile
from fairfl_flower.deploy.own_terms_data import as_the_site_holds, narrowed
from fairfl_flower.deploy.snapshots import snapshot_of
from fairfl_flower.deploy.terms import on_own_terms
from fairfl_flower.errors import UserError
from fairfl_flower.privacy.exposure import ledger_exposure, name_exposure, patient_exposure
from fairfl_flower.privacy.failures import Refusal
from fairfl_flower.privacy.ledger import LEDGER_FILE, Ledger
from fairfl_flower.security.disclosure import Declined
from fairfl_flower.storage import write_atomically

DATA_DIGEST, SOURCE_DIGEST = "data-v1.sha256", "source-v1.sha256"

logger = logging.getLogger(__name__)


def with_own_past(experiment: Experiment, experiment_state: Path, earlier_runs: Sequence[str]) -> Experiment:
    """`model.continue_from` becomes the site's own folder for that run. The server's path is never read."""
    if experiment.model.continue_from is None:
        return experiment
    folders = [experiment_state.parent / run for run in earlier_runs if run != experiment_state.name]
    known = (each for each in folders if (each / ROSTER).exists() or (each / DATA_DIGEST).exists())
    model = experiment.model.model_copy(
        update={"continue_from": next(known, experiment_state / "no-earlier-run")}
    )
    return experiment.model_copy(update={"model": model})


def load_data(experiment: Experiment, site: SiteFile, experiment_state: Path, *, opening: bool) -> SiteData:
    """Declines if it has changed during the experiment: test examples could slip into training."""

    def read(settings: DatasetSettings) -> Source:
        source, digest = snapshot_of(settings, experiment_state.parent, afresh=opening)
        _require_unchanged(experiment_state / SOURCE_DIGEST, digest)
        return source

    if opening and (earlier := experiment.model.continue_from) and not (earlier / ROSTER).exists():
        _rebuild_roster(earlier, site)
    if site.reads_on_own_terms:
        data = narrowed(as_the_site_holds(read(site.dataset), site), site.dataset, experiment.dataset)
        data = replace(data, layout=with_earlier(data.layout, data.source, experiment, site.name))
    else:
        # Whole, so that a change between two folds is seen too.
        whole = experiment.in_fold(None)
        if site.simulated:
            data = _share_of(whole, site)
        else:
            data = split_into_sites(read(whole.dataset), whole, whole=site.name)[site.name]
        _require_unchanged(experiment_state / DATA_DIGEST, _fingerprint(data))
        data = in_fold({site.name: data}, experiment.dataset)[site.name]
    if opening and (epsilon := experiment.privacy.epsilon):
        for warning in patient_exposure(data, epsilon, experiment.privacy.delta, experiment.privacy.unit):
            logger.warning(warning)
    if opening and not experiment.only_evaluates:
        _enrol(experiment, site, data, experiment_state)
    if opening and experiment.privacy.epsilon is None and not site.privacy.epsilon:
        data = replace(data, digest=digest_of(data, key_folder=experiment_state.parent))
    return data


def _enrol(experiment: Experiment, site: SiteFile, data: SiteData, experiment_state: Path) -> None:
    """A private site's own splits are listed by the gate. A simulated one needs all sites' to deal again."""
    is_private, earlier = experiment.privacy.epsilon is not None, experiment.model.continue_from
    everyone = simulated_sites(experiment).values() if site.simulated else [data]
    listed = [
        each for each in everyone if not (each.name == site.name and (is_private or site.reads_on_own_terms))
    ]
    if listings := [*listings_of(listed, experiment_state.name), *(roster_of(earlier) if earlier else ())]:
        enrol(experiment_state / ROSTER, listings)


def _rebuild_roster(state: Path, site: SiteFile) -> None:
    """Of a run that kept none, if its digests show that the data and the splits are as they were."""
    with suppress(OSError, ValueError, UserError, Declined):
        asked = Experiment.model_validate_json((state / "experiment.json").read_bytes())
        old = on_own_terms(asked, site).in_fold(None)
        if old.privacy.epsilon is not None or old.model.continue_from:
            return
        if site.simulated:
            sites = simulated_sites(old)
        else:
            source, digest = snapshot_of(old.dataset, state.parent, afresh=True)
            if (state / SOURCE_DIGEST).exists() and (state / SOURCE_DIGEST).read_text() != digest:
                return
            sites = split_into_sites(source, old, whole=site.name)
        if site.name in sites and _fingerprint(sites[site.name]) == (state / DATA_DIGEST).read_text():
            enrol(state / ROSTER, listings_of(sites.values(), state.name))


def _require_unchanged(file: Path, found: str) -> None:
    if not file.exists():
        write_atomically(file, found)
    elif file.read_text() != found:
        raise Refusal("its data has changed since the run began. Restore the data, or start a new run")


def _share_of(experiment: Experiment, site: SiteFile) -> SiteData:
    if (data := simulated_sites(experiment).get(site.name)) is None:
        raise Refusal("it is simulated, and the experiment deals no share to its name. Check clients.count")
    return data


def check_site(bundle: Bundle) -> str:
    """What the site holds, read as its file describes it. Raises one UserError for all that is wrong."""
    bundle.offer_modules()
    held = []
    with Problems() as problems:
        with problems.noting():
            pick_device(RuntimeSettings(device=bundle.terms.device))
        for name in bundle.terms.imports:
            with problems.noting():
                plugins.resolve("imports", name, {})
        for name, site in bundle.offers.items():
            with problems.noting(where := f"datasets.{name}: " if name else ""):
                source = snapshot_of(site.dataset, bundle.state, afresh=True).source
                data = as_the_site_holds(source, site)
                if not len(data.pool):
                    raise UserError(
                        "privacy.classes and privacy.values leave out every record. The data's classes are "
                        f"{some(source.classes)}."
                    )
                for warning in _warnings(data, site.privacy):
                    logger.warning("%s%s", where, warning)
                size = f"{len(data.pool):,} examples of {len(data.source.classes):,} classes"
                held.append(f"as {name}, {size}" if name else size)
    if (limits := bundle.terms.privacy).unit == "patient":
        for warning in ledger_exposure(Ledger(bundle.state / LEDGER_FILE).read(), limits):
            logger.warning(warning)
    return "; ".join(held)


def _warnings(data: SiteData, limits: SiteLimits) -> Iterator[str]:
    if limits.epsilon:
        yield from patient_exposure(data, limits.epsilon, limits.delta, limits.unit)
        yield from name_exposure(data, limits)
    if unlisted := len(data.source.labels) - len(data.pool):
        yield f"{unlisted:,} records are left out by privacy.classes and privacy.values."


def _fingerprint(data: SiteData) -> str:
    """Of the labels, the splits and a table's cells. Version 1 of the site state holds no other digest."""
    digest = hashlib.sha256(repr(data.source.classes).encode())
    for array in (data.source.labels, *(data.rows[split] for split in SPLITS)):
        digest.update(f"{len(array)}:".encode() + array.astype("<i8").tobytes())
    if data.source.kind == "table":
        from pandas.util import hash_pandas_object

        digest.update(hash_pandas_object(data.source.inputs, index=False).to_numpy().tobytes())
    return digest.hexdigest()
