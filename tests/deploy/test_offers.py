"""A site's data sets: chosen by name, read once, and watched for changes."""

import os
import shutil
import sys
from dataclasses import fields

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from fairfl_flower import RunFailed, UserError
from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.datasets.cache import cache_root
from fairfl_flower.deploy import snapshots
from fairfl_flower.deploy.bundle import Bundle
from fairfl_flower.deploy.site_data import check_site
from tests.deploy.clinics import OWN, STUDY, clinics
from tests.tables.made import clinic, saved

PICTURES = {"name": "image-folder", "path": "pictures"}
ON_PICTURES = {
    "dataset": {"name": "image-folder", "offered_as": "xray"},
    "model.name": "mlp",
    "training.rounds": 2,
}


def draw(file, shade):
    file.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.full((8, 8), shade, np.uint8)).save(file)


@pytest.fixture
def federation(tmp_path, monkeypatch):
    federation = clinics(tmp_path, monkeypatch, ["north"])
    for number in range(40):
        draw(federation.bundle("north") / "pictures" / "ab"[number % 2] / f"{number}.bmp", 5 * number)
    federation.edit("north", datasets={"xray": PICTURES})
    return federation


@pytest.fixture
def readings(monkeypatch):
    names, read = [], snapshots.read_source
    monkeypatch.setattr(
        snapshots, "read_source", lambda settings: names.append(settings.name) or read(settings)
    )
    return names


def test_an_experiment_picks_a_data_set_by_name_and_each_is_read_once(federation, readings):
    assert list(federation.submit(ON_PICTURES)["sites"]["north"]["groups"]) == ["a", "b"]
    assert list(federation.submit(STUDY)["sites"]["north"]["groups"]) == ["ill", "well"]
    assert readings == ["image-folder", "csv"]
    held = check_site(Bundle.open(federation.bundle("north")))
    assert held == "200 examples of 2 classes; as xray, 40 examples of 2 classes"


def test_a_site_says_what_it_offers(federation):
    with pytest.raises(RunFailed, match=r"offers no data set as 'ct'.*xray"):
        federation.submit(STUDY | {"dataset.offered_as": "ct"})
    federation.edit("north", dataset=None, datasets={"xray": PICTURES, "ICU": OWN})
    with pytest.raises(RunFailed, match=r"dataset\.offered_as.*ICU, xray"):
        federation.submit(STUDY)
    assert federation.submit(STUDY | {"dataset.offered_as": "icu"})["rounds_completed"] == 2


def test_each_data_set_lists_its_own_names_under_one_budget(federation):
    listed = OWN | {"privacy": {"classes": ["well", "ill"]}}
    federation.edit(
        "north", datasets={"xray": PICTURES, "icu": listed}, privacy={"epsilon": 3, "classes": ["x"]}
    )
    offers = Bundle.open(federation.bundle("north")).offers.values()
    assert [(each.privacy.epsilon, each.privacy.classes) for each in offers] == [
        (3, ["x"]),
        (3, ["well", "ill"]),
        (3, []),
    ]


@pytest.mark.parametrize(
    ("datasets", "words"),
    [
        (["xray"], "datasets: should give each data set a name"),
        ({"xray": "pictures"}, "datasets: should give each data set a name"),
        ({"xray": PICTURES, "XRay": PICTURES}, "datasets: should give each data set a name"),
        ({"xray": PICTURES | {"lable": "a"}}, r"datasets\.xray\.lable: unknown key"),
        (
            {"xray": PICTURES | {"privacy": {"epsilon": 99}}},
            r"datasets\.xray\.privacy takes only classes and",
        ),
    ],
)
def test_a_mistake_in_the_offers_is_named(federation, datasets, words):
    federation.edit("north", datasets=datasets)
    with pytest.raises(UserError, match=words):
        Bundle.open(federation.bundle("north"))


def test_a_changed_image_is_noticed_although_its_size_and_date_are_the_same(federation):
    file = federation.bundle("north") / "pictures" / "a" / "0.bmp"
    before = file.stat()

    def repaint(shade):
        draw(file, shade)
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))

    federation.after_round = lambda finished: finished == 1 and repaint(255)
    with pytest.raises(RunFailed, match="its data has changed"):
        federation.submit(ON_PICTURES)
    federation.after_round = lambda _: None
    repaint(0)
    assert federation.resume()["rounds_completed"] == 2


SIGNALS = """
import numpy as np
def load(path):
    return {"inputs": np.load(path), "labels": np.arange(40) % 2, "kind": "signal"}
"""


def test_a_changed_signal_is_noticed(federation, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    bundle, signals = federation.bundle("north"), np.random.default_rng(0).normal(size=(40, 2, 16))
    (bundle / "own_signals.py").write_text(SIGNALS)
    np.save(bundle / "signals.npy", signals)
    federation.edit("north", dataset={"name": "own_signals:load", "path": "signals.npy"})
    signals[3, 1, 7] += 0.01
    federation.after_round = lambda finished: finished == 1 and np.save(bundle / "signals.npy", signals)
    with pytest.raises(RunFailed, match="its data has changed"):
        federation.submit({"dataset.name": "own_signals:load", "model.name": "mlp", "training.rounds": 2})


@pytest.mark.parametrize("own", [OWN | {"patient": "person"}, PICTURES])
def test_a_snapshot_equals_what_was_read_and_may_be_deleted(federation, readings, own, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    bundle = federation.bundle("north")
    table = clinic(50).assign(person=np.arange(50) // 2, note=["a", None] * 25, empty=None)
    saved(table.mask((table.index.to_numpy()[:, None] == 3) & (table.columns == "age")), bundle / "stays.csv")
    settings = DatasetSettings(**own | {"path": bundle / own["path"]})
    read, kept = (snapshots.snapshot_of(settings, bundle / "state", afresh=False) for _ in range(2))
    assert len(readings) == 1
    for field in fields(read.source):
        ours, theirs = (getattr(each.source, field.name) for each in (read, kept))
        if isinstance(ours, pd.DataFrame):
            pd.testing.assert_frame_equal(ours, theirs)
        else:
            np.testing.assert_equal(ours, theirs)
    assert (cache_root() / "sites").stat().st_mode & 0o777 == 0o700
    shutil.rmtree(cache_root())
    assert snapshots.snapshot_of(settings, bundle / "state", afresh=False).digest == read.digest
