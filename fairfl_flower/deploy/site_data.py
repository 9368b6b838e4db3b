"""A deployed site's data, which it reads again for each request."""

import hashlib
import logging
from pathlib import Path

from fairfl_flower import plugins
from fairfl_flower.clients.compute import pick_device
from fairfl_flower.config import Experiment, RuntimeSettings
from fairfl_flower.datasets import read_source
from fairfl_flower.datasets.problems import Problems
from fairfl_flower.datasets.simulated import own_site, simulated_sites
from fairfl_flower.datasets.splitting.folds import in_fold
from fairfl_flower.datasets.splitting.splits import SPLITS, SiteData
from fairfl_flower.deploy.bundle import Bundle, SiteFile
from fairfl_flower.deploy.own_terms_data import as_the_site_holds, narrowed
from fairfl_flower.privacy.exposure import name_exposure, patient_exposure
from fairfl_flower.privacy.failures import Refusal
from fairfl_flower.storage import write_atomically

logger = logging.getLogger(__name__)


def load_data(experiment: Experiment, site: SiteFile, experiment_state: Path, *, opening: bool) -> SiteData:
    """Declines if it has changed during the experiment: test examples could slip into training."""
    if site.reads_on_own_terms:
        held = as_the_site_holds(read_source(site.dataset), site)
        _require_unchanged(experiment_state / "held-data-v1.sha256", held)
        data = narrowed(held, site.dataset, experiment.dataset)
    else:
        # Whole, so that a change between two folds is seen too.
        data = _read(experiment.in_fold(None), site)
        _require_unchanged(experiment_state / "data-v1.sha256", data)
        data = in_fold({site.name: data}, experiment.dataset)[site.name]
    if opening and (epsilon := experiment.privacy.epsilon):
        for warning in patient_exposure(data, epsilon, experiment.privacy.delta):
            logger.warning(warning)
    return data


def _require_unchanged(file: Path, data: SiteData) -> None:
    found = _fingerprint(data)
    if not file.exists():
        write_atomically(file, found)
    elif file.read_text() != found:
        raise Refusal("its data has changed since the run began. Restore the data, or start a new run")


def _read(experiment: Experiment, site: SiteFile) -> SiteData:
    if not site.simulated:
        return own_site(experiment, site.name, site.dataset.path)
    if (data := simulated_sites(experiment).get(site.name)) is None:
        raise Refusal("it is simulated, and the experiment deals no share to its name. Check clients.count")
    return data


def check_site(bundle: Bundle) -> str:
    """What the site holds, read as its file describes it. Raises one UserError for all that is wrong."""
    site = bundle.terms
    bundle.offer_modules()
    with Problems() as problems:
        with problems.noting():
            pick_device(RuntimeSettings(device=site.device))
        for name in site.imports:
            with problems.noting():
                plugins.resolve("imports", name, {})
        data = as_the_site_holds(read_source(site.dataset), site)
    if budget := site.privacy.epsilon:
        for warning in (
            *patient_exposure(data, budget, site.privacy.delta),
            *name_exposure(data, site.privacy),
        ):
            logger.warning(warning)
    if unlisted := len(data.source.labels) - len(data.pool):
        logger.warning("%d records are left out by privacy.classes and privacy.values.", unlisted)
    return f"{len(data.pool):,} examples of {len(data.source.classes):,} classes"


def _fingerprint(data: SiteData) -> str:
    """Of the labels, the splits and a table's cells. Hashing images for each request would cost too much."""
    digest = hashlib.sha256(repr(data.source.classes).encode())
    for array in (data.source.labels, *(data.rows[split] for split in SPLITS)):
        digest.update(f"{len(array)}:".encode() + array.astype("<i8").tobytes())
    if data.source.kind == "table":
        from pandas.util import hash_pandas_object

        digest.update(hash_pandas_object(data.source.inputs, index=False).to_numpy().tobytes())
    return digest.hexdigest()
