"""Whether a deployed site answers a request, and on which terms. No record is read before that is settled."""

import json
from collections.abc import Callable
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

from flwr.app import Context, Message

from fairfl_flower.clients.protocol import DESCRIBE, Briefing
from fairfl_flower.clients.records import NOT_POOLED
from fairfl_flower.config import Experiment
from fairfl_flower.config.privacy import SiteLimits
from fairfl_flower.datasets.splitting.splits import SiteData
from fairfl_flower.deploy.bundle import BUNDLE, Bundle, site_file_of
from fairfl_flower.deploy.oversight.approvals import Approvals
from fairfl_flower.deploy.site_data import load_data, with_own_past
from fairfl_flower.deploy.terms import on_own_terms, overruled, record_request
from fairfl_flower.security.disclosure import Declined
from fairfl_flower.strategies import composition_of


class Admitted(NamedTuple):
    # As the site will run it.
    experiment: Experiment
    read: Callable[[], SiteData]
    limits: SiteLimits = SiteLimits()
    notes: tuple[str, ...] = ()


def bundle_of(context: Context) -> Bundle | None:
    """A deployed node names its bundle in its own config, which no server can set."""
    if BUNDLE not in context.node_config:
        return None
    file = site_file_of(Path(str(context.node_config[BUNDLE])))
    return _opened(file, file.read_bytes())


@lru_cache(maxsize=1)
def _opened(file: Path, content: bytes) -> Bundle:
    """Every mod asks for it, and an edit of the site file must still hold from the next message."""
    return Bundle.open(file)


def admit_request(bundle: Bundle, briefing: Briefing, request: Message) -> Admitted | None:
    """None while the site's operator has yet to decide. Raises Declined for what its file does not allow."""
    asked, folder = briefing.experiment, bundle.state / briefing.experiment_id
    if opens := request.metadata.message_type == DESCRIBE:
        record_request(asked, folder)
    bundle.offer_modules()
    terms = bundle.terms_for(asked.dataset)
    experiment = with_own_past(on_own_terms(asked, terms), folder, briefing.earlier_runs)
    if terms.approval == "manual":
        round = json.loads(str(request.content.config_records["fields"]["outline"]))["round"]
        if not Approvals(bundle.state).admits(briefing.experiment_id, asked, round, opening=opens):
            return None
    if composition_of(experiment.strategy).halves.pools_sites:
        raise Declined(NOT_POOLED)
    read = cache(lambda: load_data(experiment, terms, folder, opening=opens))
    return Admitted(experiment, read, terms.privacy, overruled(asked, terms))
