"""Provisioned sites and the deployed ServerApp on the in-process Grid: a federation without its network."""

from flwr.app import Context, Error, Message, RecordDict
from flwr.common.constant import ErrorCode

from fairfl_flower import client_app, server_app
from fairfl_flower.deploy import fleet_grid, probing_grid, submit
from fairfl_flower.deploy.arrivals import Arrival
from fairfl_flower.deploy.provision import provision
from fairfl_flower.evaluation import plan
from fairfl_flower.runtime import local_grid, rounds
from fairfl_flower.runtime.experiments import load_experiment
from fairfl_flower.runtime.run_folder import RunFolder
from fairfl_flower.security import sealed_grid
from tests.deploy.fleet import edit_site_file
from tests.tables.made import saved


def push_and_stamp(grid, messages):
    """As a SuperLink's Grid does, so that the sender can make a reply of its own to a message."""
    for message in messages:
        message.metadata.__dict__["_message_id"] = grid._push(message)
    return [message.metadata.message_id for message in messages]


class InProcess:
    def __init__(self, folder, monkeypatch, sites, *, simulated=False):
        self.folder, self.path, self.away, self.runs = folder, folder / "federation", set(), 0
        self.after_round = lambda finished: None
        # Of a site and a message: "request" or "reply", if that is lost on its way.
        self.loses = lambda site, message: None
        list(provision(self.path, "localhost", sites, simulated=simulated))
        self.nodes = dict(enumerate(sites, local_grid.FIRST_NODE))
        monkeypatch.setattr(local_grid, "_deliver", self._deliver)
        monkeypatch.setattr(local_grid.LocalGrid, "get_node_ids", lambda _: self._online())
        monkeypatch.setattr(local_grid.LocalGrid, "push_messages", push_and_stamp)
        monkeypatch.setattr(submit, "connect", lambda server: None)
        monkeypatch.setattr(probing_grid, "arrivals", self._arrivals)
        for pause in ("SHORTEST_PAUSE", "LONGEST_PAUSE", "ROSTER_SECONDS"):
            monkeypatch.setattr(probing_grid, pause, 0)
        monkeypatch.setattr(fleet_grid, "POLL_SECONDS", 0.001)
        monkeypatch.setattr(fleet_grid, "RETRY_SECONDS", 0)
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
        site = self.nodes[context.node_id]
        if (lost := self.loses(site, message)) == "request":
            return None
        context.node_config = {"bundle": str(self.bundle(site))}
        if message.metadata.message_type == probing_grid.PROBE:
            reply = Message(RecordDict(), reply_to=message)
        else:
            reply = client_app.app(message, context)
        return None if lost else reply

    def _arrivals(self, grid, message_ids):
        return [
            Arrival(reply.metadata.reply_to_message_id, None, lambda _, reply=reply: reply)
            for reply in filter(None, grid.pull_messages(message_ids))
        ]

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


def with_tables(folder, monkeypatch, tables, dataset):
    """Each site has its table as stays.csv, and `evaluate` reaches the sites too."""
    federation = InProcess(folder, monkeypatch, list(tables))
    for site, table in tables.items():
        saved(table, federation.bundle(site) / "stays.csv")
        federation.edit(site, dataset=dataset | {"path": "stays.csv"})

    def run_deployed(run):
        federation.run = run
        federation.resume()

    monkeypatch.setattr(submit, "run_deployed", run_deployed)
    monkeypatch.setattr(plan, "connect", submit.connect)
    return federation
