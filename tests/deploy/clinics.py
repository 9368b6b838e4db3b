"""An in-process federation whose sites each hold a small table."""

from tests.deploy.in_process import InProcess
from tests.tables.made import clinic, saved

OWN = {"name": "csv", "path": "stays.csv", "label": "outcome", "groups": ["sex", {"age": [40, 65]}]}
STUDY = {"dataset.name": "csv", "dataset.label": "outcome", "model.name": "mlp", "training.rounds": 2}


def clinics(folder, monkeypatch, sites):
    federation = InProcess(folder, monkeypatch, sites)
    for seed, site in enumerate(sites):
        saved(clinic(200, seed), federation.bundle(site) / "stays.csv")
        federation.edit(site, dataset=OWN)
    return federation
