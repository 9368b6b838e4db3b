"""A deployed site's own file fixes which findings or masks are predicted."""

import numpy as np
import pytest

from fairfl_flower.datasets import read_source
from fairfl_flower.deploy.bundle import SiteFile
from fairfl_flower.deploy.own_terms_data import as_the_site_holds
from fairfl_flower.deploy.terms import on_own_terms
from fairfl_flower.runtime.experiments import load_experiment
from fairfl_flower.security.disclosure import Declined
from tests.deploy.in_process import InProcess
from tests.deploy.test_site_terms import site_file
from tests.tasks.made import FINDINGS, TRAINING, patients, scans

SITES = ["north", "south"]


def offering(dataset, **terms) -> SiteFile:
    site = site_file(**terms)
    return site.model_copy(update={"dataset": load_experiment(settings={"dataset": dataset}).dataset})


@pytest.mark.parametrize(
    ("own", "asked", "message"),
    [
        ({"label": "died"}, {"findings": ["hiv"]}, "is for label, but the experiment is for findings"),
        ({"findings": ["mass"]}, {"label": "hiv"}, "is for findings"),
        ({"findings": ["mass"]}, {"findings": ["hiv"]}, "has mass in dataset.findings"),
    ],
)
def test_an_experiment_cannot_choose_what_is_predicted(own, asked, message):
    with pytest.raises(Declined, match=message):
        on_own_terms(
            load_experiment(settings={"dataset": {"name": "csv", **asked}}), offering({"name": "csv", **own})
        )


def test_a_finding_that_the_site_does_not_offer_is_neither_target_nor_feature():
    asked = load_experiment(settings={"dataset": {"name": "csv", "findings": ["mass", "hiv"]}})
    dataset = on_own_terms(asked, offering({"name": "csv", "findings": ["mass"]})).dataset
    assert (dataset.findings, dataset.drop) == (["mass"], ["mass", "hiv"])


def test_one_record_with_a_new_name_changes_no_other_under_listed_classes(tmp_path):
    def held(more):
        (tmp_path / "t.csv").write_text("x,dx\n1,a\n2,\n3,No Finding\n" + more)
        dataset = {"name": "csv", "path": str(tmp_path / "t.csv"), "findings": "dx"}
        site = offering(dataset, privacy={"epsilon": 8, "classes": ["a", "b"]})
        return as_the_site_holds(read_source(site.dataset), site).source

    assert held("").classes == held("4,b|c\n").classes == ("a", "b")
    np.testing.assert_array_equal(held("").targets, held("4,b|c\n").targets[:3])


@pytest.mark.parametrize("privacy", [{}, {"epsilon": 50}])
def test_sites_with_different_findings(tmp_path, monkeypatch, privacy):
    federation = InProcess(tmp_path, monkeypatch, SITES)
    for seed, (site, own) in enumerate(zip(SITES, (FINDINGS, FINDINGS[:2]), strict=True)):
        patients(900, seed)[["x", "y", "z", *own]].to_csv(path := tmp_path / f"{site}.csv", index=False)
        federation.edit(site, dataset={"name": "csv", "path": str(path), "findings": own}, privacy=privacy)
    study = {"dataset": {"name": "csv", "findings": FINDINGS}, "model.name": "linear", "privacy": privacy}
    summary = federation.submit(
        TRAINING | study | {"training.rounds": 1, "training.batch_size": 64, "training.lr": 0.1}
    )
    assert summary["sites"]["north"]["findings"]["mass"]["n"] > 50
    assert not summary["sites"]["south"]["findings"]["mass"]["n"] or privacy
    assert summary["overall"]["findings"]["effusion"]["auc"] > 0.7


def test_sites_with_their_own_folders_of_masks(tmp_path, monkeypatch):
    federation = InProcess(tmp_path, monkeypatch, SITES)
    scans(tmp_path / "scans")
    for split in ("train", "test"):
        (folder := tmp_path / "scans" / "south" / split / "masks").rename(folder.with_name("drawn"))
    for site, masks in zip(SITES, ("masks", "drawn"), strict=True):
        path = str(tmp_path / "scans" / site)
        federation.edit(site, dataset={"name": "image-folder", "path": path, "masks": masks})
    study = {"dataset": {"name": "image-folder", "masks": "masks"}}
    assert federation.submit(TRAINING | study | {"training.rounds": 1})["overall"]["with_lesion"] == 12
