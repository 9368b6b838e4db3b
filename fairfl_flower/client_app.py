"""Flower's entry point at a site."""

from collections.abc import Mapping
from pathlib import Path

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from fairfl_flower.clients.adapter import call_client
from fairfl_flower.clients.protocol import DESCRIBE, Briefing
from fairfl_flower.clients.site import SiteClient
from fairfl_flower.clients.state import SiteState
from fairfl_flower.config.privacy import SiteLimits
from fairfl_flower.datasets.simulated import simulated_sites
from fairfl_flower.deploy.bundle import BUNDLE, Bundle
from fairfl_flower.deploy.site_data import load_data
from fairfl_flower.deploy.terms import on_own_terms, record_request
from fairfl_flower.security.simulated_keys import hosted_sites
from fairfl_flower.security.site_mod import RECIPIENT, Credentials, SealingMod
from fairfl_flower.strategies import method_and_settings


def bundle_of(context: Context) -> Bundle | None:
    """A deployed node names its bundle in its own config, which no server can set."""
    return Bundle.open(Path(str(context.node_config[BUNDLE]))) if BUNDLE in context.node_config else None


def sites_of(context: Context) -> Mapping[str, Credentials]:
    bundle = bundle_of(context)
    return {bundle.terms.name: bundle.credentials()} if bundle else hosted_sites(context)


app = ClientApp(mods=[SealingMod(sites_of)])


def answer(request: Message, context: Context) -> Message:
    records = request.content.config_records
    site, briefing = str(records[RECIPIENT]["site"]), Briefing.from_record(records["briefing"])
    bundle = bundle_of(context)
    folder = bundle.state if bundle else hosted_sites(context)[site].folder
    state = SiteState(folder / briefing.experiment_id)
    if bundle:
        if request.metadata.message_type == DESCRIBE:
            record_request(briefing.experiment, state.folder)
        bundle.offer_modules()
        experiment = on_own_terms(briefing.experiment, bundle.terms)
        data = load_data(experiment, bundle.terms, state.folder)
    else:
        experiment = briefing.experiment
        data = simulated_sites(experiment)[site]
    method, settings = method_and_settings(experiment.strategy)
    client = SiteClient(
        data=data,
        state=state,
        experiment=experiment,
        agreed=briefing.agreed,
        hooks=method.local,
        settings=settings,
        limits=bundle.terms.privacy if bundle else SiteLimits(),
    )
    return call_client(client, request)


# Flower runs a mod only for registered message types, so the hello that the mod answers is here too.
for register in (app.query("hello"), app.query("describe"), app.query(), app.train(), app.evaluate()):
    register(answer)
