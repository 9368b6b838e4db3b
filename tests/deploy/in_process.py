"""Provisioned sites and the deployed ServerApp on the in-process Grid: a federation without its network."""

from flwr.app import Context, Error, Message, RecordDict
from flwr.common.constant import ErrorCode

from fairfl_flower import client_app, server_app
from fairfl_flower.deploy import fleet_grid, submit
from fairfl_flower.deploy.provision import provision
from fairfl_flower.runtime import local_grid, rounds
from fairfl_flower.runtime.experiments import load_experiment
from fairfl_flower.runtime.run_folder import RunFolder
from fairfl_flower.security import sealed_grid
from tests.deploy.fleet import edit_site_file


class InProcess:
    def __init__(self, folder, monkeypatch, sites, *, simulated=False):
        self.folder, self.path, self.away, self.runs = folder, folder / "federation", set(), 0
        self.after_round = lambda finished: None
        list(provision(self.path, "localhost", sites, simulated=simulated))
        self.nodes = dict(enumerate(sites, local_grid.FIRST_NODE))
        monkeypatch.setattr(local_grid, "_deliver", self._deliver)
        monkeypatch.setattr(local_grid.LocalGrid, "get_node_ids", lambda _: self._online())
        monkeypatch.setattr(submit, "connect", lambda server: None)
        monkeypatch.setattr(fleet_grid, "ASK_SECONDS", 0.001)
        monkeypatch.setattr(fleet_grid, "ROSTER_SECONDS", 0)
        monkeypatch.setattr(sealed_grid, "POLL_SECONDS", 0.001)
        monkeypatch.setattr(rounds, "announce", lambda finished, planned: self.after_round(finished))

    def bundle(self, site):
        return self.path / "bundles" / site

    def edit(self, site, **keys):
        edit_site_file(self.bundle(site), **keys)

    def _online(self):
        return [node for node, site in self.nodes.items() if site not in self.away]

    def _deliver(self, _, message, context):
        if context.node_id not in self._online():
            return Message(Error(ErrorCode.NODE_UNAVAILABLE), reply_to=message)
        context.node_config = {"bundle": str(self.bundle(self.nodes[context.node_id]))}
        return client_app.app(message, context)

    def submit(self, settings, sites=()):
        self.runs += 1
        experiment = load_experiment(settings={"runtime.connect_timeout": 1} | settings)
        self.run = submit.create_run(experiment, self.path, sites, self.folder / f"run-{self.runs}")
        return self.resume()

    def resume(self):
        grid = local_grid.LocalGrid("", len(self.nodes))
        config = {"resume": str(self.run.path)}
        server_app.app(grid, Context(grid.run.run_id, local_grid.SERVER_NODE, {}, RecordDict(), config))
        return {**RunFolder.open(self.run.path).summary, "folder": self.run.path}
