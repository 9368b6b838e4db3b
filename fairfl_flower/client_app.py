"""Flower's entry point at a site."""

import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from flwr.app import ConfigRecord, Context, Message, MessageType, RecordDict
from flwr.clientapp import ClientApp

from fairfl_flower.clients.adapter import call_client
from fairfl_flower.clients.gate import Gate
from fairfl_flower.clients.masking import Masking
from fairfl_flower.clients.protocol import DESCRIBE, Briefing
from fairfl_flower.clients.records import NOT_POOLED, Records
from fairfl_flower.clients.site import SiteClient
from fairfl_flower.clients.state import SiteState
from fairfl_flower.config.privacy import SiteLimits
from fairfl_flower.datasets.simulated import simulated_sites
from fairfl_flower.deploy.briefings import BriefingMod
from fairfl_flower.deploy.bundle import BUNDLE, Bundle
from fairfl_flower.deploy.oversight.approvals import WAITING, Approvals
from fairfl_flower.deploy.oversight.audit_mods import Auditor
from fairfl_flower.deploy.site_data import load_data, with_own_past
from fairfl_flower.deploy.terms import on_own_terms, overruled, record_request
from fairfl_flower.security.disclosure import Declined
from fairfl_flower.security.secagg.peers import Peers
from fairfl_flower.security.simulated_keys import hosted_sites
from fairfl_flower.security.site_mod import RECIPIENT, Credentials, SealingMod
from fairfl_flower.strategies import composition_of


def bundle_of(context: Context) -> Bundle | None:
    """A deployed node names its bundle in its own config, which no server can set."""
    return Bundle.open(Path(str(context.node_config[BUNDLE]))) if BUNDLE in context.node_config else None


def sites_of(context: Context) -> Mapping[str, Credentials]:
    bundle = bundle_of(context)
    return {bundle.terms.name: bundle.credentials()} if bundle else hosted_sites(context)


auditor = Auditor(bundle_of)
app = ClientApp(mods=[auditor.outside, SealingMod(sites_of), BriefingMod(sites_of), auditor.inside])


def answer(request: Message, context: Context) -> Message:
    fields = request.content.config_records
    site, briefing = str(fields[RECIPIENT]["site"]), Briefing.from_record(fields["briefing"])
    bundle, experiment = bundle_of(context), briefing.experiment
    opens = request.metadata.message_type == DESCRIBE
    if experiment.only_evaluates and not (opens or request.metadata.message_type == MessageType.EVALUATE):
        raise Declined("it was asked only to test a finished model")
    state = SiteState(
        (bundle.state if bundle else hosted_sites(context)[site].folder) / briefing.experiment_id
    )
    if bundle:
        if opens:
            record_request(experiment, state.folder)
        bundle.offer_modules()
        terms = bundle.terms_for(experiment.dataset)
        limits, notes = terms.privacy, overruled(experiment, terms)
        experiment = with_own_past(on_own_terms(experiment, terms), state.folder, briefing.earlier_runs)
        if terms.approval == "manual":
            round = json.loads(str(fields["fields"]["outline"]))["round"]
            approvals = Approvals(bundle.state)
            if not approvals.admits(briefing.experiment_id, briefing.experiment, round, opening=opens):
                return Message(RecordDict({WAITING: ConfigRecord()}), reply_to=request)
        read = cache(lambda: load_data(experiment, terms, state.folder, opening=opens))
    else:
        limits, notes, read = SiteLimits(), (), cache(lambda: simulated_sites(experiment)[site])
    composition = composition_of(experiment.strategy)
    halves = composition.halves
    if bundle and halves.pools_sites:
        raise Declined(NOT_POOLED)
    fold_state = state.of_fold(experiment.dataset.fold)
    if limits.epsilon is None and experiment.privacy.epsilon is None:
        everyones = None if bundle else lambda: simulated_sites(experiment).values()
        records = Records(read, fold_state, experiment, limits, everyones=everyones, notes=notes)
    else:
        records = Gate(read, state, experiment, limits, halves, notes=notes)
    client = SiteClient(site, records, fold_state, experiment, briefing.agreed, halves)
    if experiment.privacy.secure_aggregation or limits.secure_aggregation:
        peers = Peers(site, briefing.experiment_id, bundle.identity() if bundle else None, limits.peers)
        withholds = experiment.privacy.withhold_results or limits.withhold_results
        return Masking(client, peers, withholds, composition.weighs_by_size).answer(request)
    return call_client(client, request)


# Flower runs a mod only for registered message types, so the hello that the mod answers is here too.
for register in (
    app.query("hello"),
    app.query("describe"),
    app.query("keys"),
    app.query(),
    app.train(),
    app.evaluate(),
):
    register(answer)
