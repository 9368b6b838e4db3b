"""A deployed site with a budget, seen as a server that keeps to no protocol sees it."""

import json
from itertools import count

from flwr.app import ConfigRecord, Context, Message, RecordDict

from fairfl_flower import client_app
from fairfl_flower.clients.protocol import DESCRIBE, Briefing, pack, unpack
from fairfl_flower.deploy.site_template import site_file_text
from fairfl_flower.privacy.ledger import LEDGER_FILE
from fairfl_flower.runtime.experiments import load_experiment
from fairfl_flower.runtime.local_grid import LocalGrid
from fairfl_flower.security.disclosure import reason_for
from fairfl_flower.security.site_mod import RECIPIENT
from tests.deploy.fleet import edit_site_file
from tests.tables.made import saved

OWN = {"name": "csv", "path": "stays.csv", "label": "outcome", "groups": ["sex", {"age": [40, 65, 95]}]}
STUDY = {
    "dataset.name": "csv",
    "dataset.label": "outcome",
    "model.name": "mlp",
    "strategy.name": "fedavg",
    "training.rounds": 2,
    "training.batch_size": 10_000,
    "privacy.epsilon": 8,
}


class Site:
    def __init__(self, folder, table, dataset=(), **privacy):
        self.folder, self.ids = folder, count()
        folder.mkdir()
        saved(table, folder / "stays.csv")
        (folder / "site.yaml").write_text(site_file_text("north", "localhost:9443", simulated=False))
        edit_site_file(folder, dataset=OWN | dict(dataset), privacy={"epsilon": 1000} | privacy)
        # Without a Grid, no Message can be made.
        LocalGrid("", 1)

    @property
    def ledger(self):
        """Each run's charges."""
        file = self.folder / "state" / LEDGER_FILE
        runs = json.loads(file.read_text())["runs"] if file.exists() else {}
        return [run["charges"] for run in runs.values()]

    def describe(self, settings=()):
        """Begins another run."""
        self.run = f"{next(self.ids):032x}"
        self.experiment = load_experiment(settings=STUDY | dict(settings))
        return self.ask(DESCRIBE, None)

    def ask(self, kind, schema, **request):
        """The reply, or the text that the server would get in its place."""
        content = pack({"round": 0, "model": None} | request)
        briefing = Briefing(experiment_id=self.run, experiment=self.experiment, agreed=schema)
        content["briefing"], content[RECIPIENT] = briefing.to_record(), ConfigRecord({"site": "north"})
        context = Context(1, 2, {"bundle": str(self.folder)}, RecordDict(), {})
        try:
            return unpack(client_app.answer(Message(content, 2, kind), context).content)
        except Exception as error:
            return reason_for(error, deployed=True)
