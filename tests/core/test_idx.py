import gzip
import struct

import numpy as np
import pytest
import torchvision

from fairfl_flower import UserError
from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.datasets import read_source
from tests.support import DATA, FASHION_MNIST, require, write_idx_folder


def read(path, name="mnist"):
    return read_source(DatasetSettings(name=name, path=path))


def test_mnist_is_what_torchvision_reads(tmp_path):
    source = read(require(DATA / "MNIST"))
    (raw := tmp_path / "MNIST" / "raw").mkdir(parents=True)
    for file in (DATA / "MNIST" / "raw").iterdir():
        (raw / file.stem).write_bytes(gzip.decompress(file.read_bytes()))
    for train, rows in ((True, ~source.test), (False, source.test)):
        theirs = torchvision.datasets.MNIST(tmp_path, train=train)
        assert np.array_equal(source.inputs[rows, 0], theirs.data.numpy())
        assert np.array_equal(source.labels[rows], theirs.targets.numpy())
    assert np.array_equal(read(tmp_path).inputs, source.inputs)


def test_fashion_mnist_has_its_published_classes_and_sizes():
    source = read(require(FASHION_MNIST), "fashion-mnist")
    assert list(source.classes) == torchvision.datasets.FashionMNIST.classes
    assert np.bincount(source.labels[source.test]).tolist() == [1000] * 10
    assert source.inputs[~source.test].mean() / 255 == pytest.approx(source.mean[0], abs=1e-3)


def test_the_folder_is_only_read(tmp_path):
    folder = write_idx_folder(tmp_path / "data")
    before = {file: file.stat().st_mtime_ns for file in [folder, *folder.iterdir()]}
    assert read(folder).inputs.shape == (300, 1, 12, 12)
    assert {file: file.stat().st_mtime_ns for file in [folder, *folder.iterdir()]} == before


def test_unpacked_files_with_a_dot_in_their_names_load_alike(tmp_path):
    folder = write_idx_folder(tmp_path / "data")
    packed = read(folder)
    for file in list(folder.iterdir()):
        (folder / file.stem.replace("-idx", ".idx")).write_bytes(gzip.decompress(file.read_bytes()))
        file.unlink()
    assert np.array_equal(read(folder).inputs, packed.inputs)


def test_without_a_path_torchvision_downloads(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(
        torchvision.datasets, "MNIST", lambda root, download: write_idx_folder(root / "MNIST" / "raw")
    )
    assert len(read(None).labels) == 300


def test_a_failed_download_says_to_give_a_path(monkeypatch):
    def offline(root, download):
        raise RuntimeError("Error downloading")

    monkeypatch.setattr(torchvision.datasets, "MNIST", offline)
    with pytest.raises(UserError, match=r"Set dataset\.path"):
        read(None)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[: len(data) // 2], "truncated or damaged"),
        (lambda data: data[:-4], "truncated or damaged"),
        (lambda data: b"<html>Not found</html>", "truncated or damaged"),
        (lambda data: gzip.compress(gzip.decompress(data)[:-1]), "header says"),
        (lambda data: gzip.compress(struct.pack(">4I", 0x803, 10**9, 28, 28)), "limit of 1 GiB"),
        (lambda data: gzip.compress(struct.pack(">4I", 0x803, 1, 12, 12) + bytes(144)), "has 1 images"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, damage, message):
    file = write_idx_folder(tmp_path / "data") / "train-images-idx3-ubyte.gz"
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(UserError, match=f"{file.name} .*{message}"):
        read(file.parent)
