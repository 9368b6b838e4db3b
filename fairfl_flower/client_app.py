"""Flower's entry point at a site."""

from collections.abc import Mapping
from functools import cache

from flwr.app import ConfigRecord, Context, Message, MessageType, RecordDict
from flwr.clientapp import ClientApp

from fairfl_flower.clients.adapter import call_client
from fairfl_flower.clients.frozen import FrozenCopy
from fairfl_flower.clients.gate import Gate
from fairfl_flower.clients.masking import Masking
from fairfl_flower.clients.protocol import DESCRIBE, FROZEN, Briefing
from fairfl_flower.clients.records import Records
from fairfl_flower.clients.site import SiteClient
from fairfl_flower.clients.state import SiteState
from fairfl_flower.datasets.simulated import simulated_sites
from fairfl_flower.deploy.admission import Admitted, admit_request, bundle_of
from fairfl_flower.deploy.briefings import BriefingMod
from fairfl_flower.deploy.oversight.approvals import WAITING
from fairfl_flower.deploy.oversight.audit_mods import Auditor
from fairfl_flower.security.disclosure import Declined
from fairfl_flower.security.secagg.peers import Peers
from fairfl_flower.security.simulated_keys import hosted_sites
from fairfl_flower.security.site_mod import RECIPIENT, Credentials, SealingMod
from fairfl_flower.strategies import composition_of


def sites_of(context: Context) -> Mapping[str, Credentials]:
    bundle = bundle_of(context)
    return {bundle.terms.name: bundle.credentials()} if bundle else hosted_sites(context)


auditor = Auditor(bundle_of)
app = ClientApp(mods=[auditor.outside, SealingMod(sites_of), BriefingMod(sites_of), auditor.inside])


def answer(request: Message, context: Context) -> Message:
    fields = request.content.config_records
    site, briefing = str(fields[RECIPIENT]["site"]), Briefing.from_record(fields["briefing"])
    bundle, experiment = bundle_of(context), briefing.experiment
    if experiment.only_evaluates and request.metadata.message_type not in (DESCRIBE, MessageType.EVALUATE):
        raise Declined("it was asked only to test a finished model")
    if bundle:
        folder, admitted = bundle.state, admit_request(bundle, briefing, request)
    else:
        folder = hosted_sites(context)[site].folder
        admitted = Admitted(experiment, cache(lambda: simulated_sites(briefing.experiment)[site]))
    if admitted is None:
        return Message(RecordDict({WAITING: ConfigRecord()}), reply_to=request)
    experiment, read, limits, notes = admitted
    composition, state = composition_of(experiment.strategy), SiteState(folder / briefing.experiment_id)
    halves = composition.halves
    fold_state = state.of_fold(experiment.dataset.fold)
    if limits.epsilon is None and experiment.privacy.epsilon is None:
        everyones = None if bundle else lambda: simulated_sites(experiment).values()
        records = Records(read, fold_state, experiment, limits, everyones=everyones, notes=notes)
    else:
        records = Gate(read, state, experiment, limits, halves, notes=notes)
    frozen = None
    if briefing.frozen:
        # Simulated sites share one copy.
        frozen = FrozenCopy(state.folder if bundle else state.folder.parents[1], briefing.frozen)
        frozen.receive(request.content.array_records.get(FROZEN))
    client = SiteClient(site, records, fold_state, experiment, briefing.agreed, halves, frozen)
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
