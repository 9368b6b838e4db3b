"""CIFAR-10 and the digit sets."""

import bz2
import gzip
import hashlib
import pickle
import struct
from itertools import islice

import numpy as np
import pyarrow.parquet as pq
import pytest
from scipy.io import savemat
from torchvision.datasets import CIFAR10, USPS

from fairfl_flower.datasets.images.decoding import decode_image
from fairfl_flower.errors import UserError
from tests.images.made import flat, png, read, save, save_parquet
from tests.support import DATA, ROOT, require

COLOURED = np.random.default_rng(0).integers(256, size=(40, 3, 32, 32), dtype=np.uint8)


@pytest.fixture(scope="module")
def cut(tmp_path_factory):
    """The first rows of each real set, in its own layout."""
    root = tmp_path_factory.mktemp("cut")
    for name in ("cifar10", "mnist_m", "usps", "MNIST"):
        (root / name).mkdir()
    for file in (*require(DATA / "cifar10").iterdir(), *require(DATA / "mnist_m").iterdir()):
        rows = next(pq.ParquetFile(file).iter_batches(600 if "train" in file.name else 150))
        with pq.ParquetWriter(root / file.parent.name / file.name, rows.schema) as writer:
            writer.write(rows)
    for file in require(DATA / "usps").iterdir():
        with bz2.open(file) as lines:
            (root / "usps" / file.name).write_bytes(bz2.compress(b"".join(islice(lines, 300))))
    for file in require(DATA / "MNIST" / "raw").glob("*.gz"):
        count = 900 if "train" in file.name else 300
        with gzip.open(file) as whole:
            start = whole.read(16 + 784 * count if "images" in file.name else 8 + count)
        (root / "MNIST" / file.stem).write_bytes(start[:4] + struct.pack(">I", count) + start[8:])
    return root


def save_synth_digits(folder):
    folder.mkdir()
    for split in ("train", "test"):
        arrays = {"X": COLOURED.transpose(2, 3, 1, 0), "y": np.arange(40)[:, None] % 10 + 1}
        savemat(folder / f"synth_{split}_32x32.mat", arrays)
    return folder


@pytest.mark.parametrize(
    ("name", "folder", "size"), [("cifar10", "cifar10", 12), ("usps", "usps", 16), ("mnist-m", "mnist_m", 16)]
)
def test_each_recipe_learns_from_real_data(cut, quick_run, name, folder, size):
    settings = {"dataset.path": str(cut / folder), "dataset.image_size": size, "clients.count": 2}
    short = {"training.batch_size": 16, "training.rounds": 4, "training.local_epochs": 2}
    summary = quick_run(settings | short, ROOT / "datasets" / f"{name}.yaml")
    assert summary["sites"]["site-0"]["balanced_accuracy"] > 0.15


def test_the_digits_recipe_tests_each_source_at_its_own_site(cut, quick_run):
    settings = {"dataset.path": str(cut), "dataset.task": "without-synth-digits", "dataset.image_size": 16}
    summary = quick_run(settings | {"training.batch_size": 8}, ROOT / "datasets" / "digits.yaml")
    assert set(summary["sites"]) == {"mnist", "mnist-2", "mnist-m", "usps"}
    assert not summary["shared_test_set"]
    assert summary["overall"]["balanced_accuracy"] > 0.3
    assert "mnist-2 stands in for SynthDigits" in str(summary["notes"])


def test_no_two_sites_of_digits_share_an_mnist_image(cut):
    source, mnist = read(cut, "digits", task="without-synth-digits"), read(cut / "MNIST", "mnist")
    photographs = read(cut / "mnist_m", "mnist-m")
    assert len(source.notes) == 1
    for is_test, block in ((False, 300), (True, 100)):
        ours = {
            site: (source.details.source == site) & (source.test == is_test)
            for site in source.details.source.unique()
        }
        np.testing.assert_array_equal(
            source.inputs[ours["mnist-m"]], photographs.inputs[photographs.test == is_test][:block]
        )
        for place, site in enumerate(("mnist", "mnist-2"), 1):
            rows = np.flatnonzero(mnist.test == is_test)[place * block :][:block]
            np.testing.assert_array_equal(source.labels[ours[site]], mnist.labels[rows])
            as_a_new_file = decode_image(png(mnist.inputs[rows[0], 0]), (3, 32, 32))
            np.testing.assert_array_equal(source.inputs[ours[site]][0], as_a_new_file)


def test_digits_takes_synth_digits_or_asks_for_the_stand_in(cut, tmp_path):
    for name in ("mnist_m", "usps", "MNIST"):
        (tmp_path / name).symlink_to(cut / name)
    with pytest.raises(UserError, match=r"dataset\.task: without-synth-digits"):
        read(tmp_path, "digits")
    save_synth_digits(tmp_path / "SynthDigits")
    source = read(tmp_path, "digits")
    assert source.notes == ()
    np.testing.assert_array_equal(
        source.inputs[(source.details.source == "synth-digits") & source.test], COLOURED
    )


def test_synth_digits_from_a_made_file(tmp_path, quick_run):
    source = read(folder := save_synth_digits(tmp_path / "synth"), "synth-digits")
    np.testing.assert_array_equal(source.inputs[~source.test], COLOURED)
    assert source.labels[:10].tolist() == [1, 2, 3, 4, 5, 6, 7, 8, 9, 0]
    summary = quick_run({"dataset.path": str(folder)}, ROOT / "datasets" / "synth-digits.yaml")
    assert summary["rounds_completed"] == 3
    (folder / "synth_test_32x32.mat").write_text("<html>")
    with pytest.raises(UserError, match=r"synth_test_32x32\.mat is damaged"):
        read(folder, "synth-digits")


def test_usps_agrees_with_torchvision(cut):
    source, theirs = read(cut / "usps", "usps"), USPS(cut / "usps", train=False)
    assert source.labels[source.test].tolist() == theirs.targets
    np.testing.assert_allclose(source.inputs[source.test, 0].astype(int), theirs.data, atol=1)


def test_a_damaged_or_missing_usps_file_is_named(tmp_path):
    (tmp_path / "usps.bz2").write_bytes(bz2.compress(b"1 1:0.5\n"))
    with pytest.raises(UserError, match=r"no usps\.t\.bz2"):
        read(tmp_path, "usps")
    (tmp_path / "usps.t.bz2").write_bytes(bz2.compress(b"1 1:0.5\n")[:-5])
    with pytest.raises(UserError, match=r"usps\.t\.bz2 is damaged"):
        read(tmp_path, "usps")


def test_mnist_m_in_its_publishers_folders(tmp_path):
    for number, split in enumerate(("train", "test")):
        save(tmp_path / f"mnist_m/mnist_m_{split}/00000000.png", COLOURED[number].transpose(1, 2, 0))
        (tmp_path / f"mnist_m/mnist_m_{split}_labels.txt").write_text(f"00000000.png {number + 5}\n")
    source = read(tmp_path, "mnist-m")
    np.testing.assert_array_equal(source.inputs, COLOURED[:2])
    assert (source.labels.tolist(), source.test.tolist()) == ([5, 6], [False, True])


def test_cifar10_batches_are_opened_only_with_the_right_checksums(tmp_path, monkeypatch):
    (folder := tmp_path / "cifar-10-batches-py").mkdir()

    def write(name, content):
        (folder / name).write_bytes(pickle.dumps(content))
        return [name, hashlib.md5((folder / name).read_bytes()).hexdigest()]

    train = write("data_batch_1", {"data": COLOURED[:3].reshape(3, -1), "labels": [4, 5, 6]})
    test = write("test_batch", {"data": COLOURED[3:4].reshape(1, -1), "labels": [9]})
    _, checksum = write("batches.meta", {"label_names": []})
    with pytest.raises(UserError, match="not as published"):
        read(tmp_path, "cifar10")
    monkeypatch.setattr(CIFAR10, "train_list", [train])
    monkeypatch.setattr(CIFAR10, "test_list", [test])
    monkeypatch.setitem(CIFAR10.meta, "md5", checksum)
    for source in (read(tmp_path, "cifar10"), read(folder, "cifar10")):
        np.testing.assert_array_equal(source.inputs, COLOURED[:4])
        assert (source.labels.tolist(), source.test.tolist()) == ([4, 5, 6, 9], [False] * 3 + [True])


def test_cifar10_labels_match_the_folders_that_the_images_came_from(cut):
    source = read(cut / "cifar10", "cifar10")
    cells = pq.read_table(next((cut / "cifar10").glob("test*")))["img"].to_pylist()
    assert [source.classes[k] for k in source.labels[source.test]] == [c["path"].split("/")[0] for c in cells]


def test_another_sets_parquet_files_are_refused(tmp_path):
    for split in ("train", "test"):
        save_parquet(tmp_path / f"{split}.parquet", [flat(0)], [0], ["apple"])
    with pytest.raises(UserError, match="classes apple, not airplane"):
        read(tmp_path, "cifar10")
