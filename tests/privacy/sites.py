"""What the privacy tests share."""

from dataclasses import replace

from fairfl_flower.clients.site import SiteClient
from fairfl_flower.clients.state import SiteState
from fairfl_flower.config import Experiment
from fairfl_flower.config.privacy import SiteLimits
from fairfl_flower.privacy.curator import Curator
from fairfl_flower.privacy.ledger import LEDGER_FILE, Ledger
from fairfl_flower.privacy.plan import plan_statistics

# Few steps, which are alike at both sites, so that the accountant's work is done once.
PRIVATE = {"privacy.epsilon": 8, "clients.count": 2, "training.rounds": 2, "training.batch_size": 300}


def curator(folder, planned, epsilon=8):
    plan = plan_statistics(Experiment(privacy={"epsilon": epsilon}), planned)
    return Curator(Ledger(folder / LEDGER_FILE), SiteLimits(), "run", plan)


class Unlimited(Curator):
    """Gives the planned noise any number of times."""

    def spend(self, what, count=1, *, coarser=1):
        return self.planned(what)


def unlimited(planned, epsilon=8):
    return Unlimited(
        None, SiteLimits(), "run", plan_statistics(Experiment(privacy={"epsilon": epsilon}), planned)
    )


def give_own_folder(monkeypatch, site, folder, **limits):
    """As at a real site: limits of its own, and a folder that outlasts the runs."""
    init = SiteClient.__init__

    def deployed(client, name, records, state, *more):
        if name == site:
            state = SiteState(folder / state.folder.name)
            records = replace(records, limits=SiteLimits(**limits), state=state)
        init(client, name, records, state, *more)

    monkeypatch.setattr(SiteClient, "__init__", deployed)
    return Ledger(folder / LEDGER_FILE)


def without(examples, position):
    kept = [k for k in range(len(examples)) if k != position]
    return replace(
        examples, rows=examples.rows[kept], labels=examples.labels[kept], groups=examples.groups[kept]
    )
