"""Flower's entry point at a site."""

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from fairfl_flower.clients.adapter import call_client
from fairfl_flower.clients.protocol import Briefing
from fairfl_flower.clients.site import SiteClient
from fairfl_flower.clients.state import SiteState
from fairfl_flower.datasets.simulated import simulated_sites
from fairfl_flower.security.simulated_keys import hosted_sites
from fairfl_flower.security.site_mod import RECIPIENT, SealingMod
from fairfl_flower.strategies import method_and_settings

app = ClientApp(mods=[SealingMod(hosted_sites)])


def answer(request: Message, context: Context) -> Message:
    records = request.content.config_records
    site, briefing = str(records[RECIPIENT]["site"]), Briefing.from_record(records["briefing"])
    method, settings = method_and_settings(briefing.experiment.strategy)
    client = SiteClient(
        data=simulated_sites(briefing.experiment)[site],
        state=SiteState(hosted_sites(context)[site].folder / briefing.experiment_id),
        experiment=briefing.experiment,
        agreed=briefing.agreed,
        hooks=method.local,
        settings=settings,
    )
    return call_client(client, request)


# Flower runs a mod only for registered message types, so the hello that the mod answers is here too.
for register in (app.query("hello"), app.query("describe"), app.query(), app.train(), app.evaluate()):
    register(answer)
