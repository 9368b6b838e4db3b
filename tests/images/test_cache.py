import os
import stat
import subprocess
import sys

import numpy as np
import psutil
import pytest

from fairfl_flower.datasets.cache import cache_root, decode_once, in_pieces, rows_of
from fairfl_flower.errors import UserError
from tests.support import ROOT


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return cache_root() / "decoded"


@pytest.fixture
def file(tmp_path):
    (tmp_path / "data").mkdir()
    (file := tmp_path / "data" / "record").write_text("1")
    return file


def load(file, calls, **settings):
    def decode(index):
        calls.append(index)
        return np.full((2, 3), float(file.read_text()) + index, np.float32).T

    return decode_once(["a", "b"], decode, files=[file], settings=settings)


def test_items_are_decoded_once_into_a_private_map(file, folder):
    load(file, calls := [])
    again = load(file, calls)
    assert calls == [0, 1]
    assert isinstance(again, np.memmap)
    assert (again.dtype, again.shape, again.flags.writeable) == (np.float32, (2, 3, 2), False)
    assert again[:, 0, 0].tolist() == [1, 2]
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.glob("*.npy"))] == [0o700, 0o600]
    assert list(file.parent.iterdir()) == [file]


@pytest.mark.skipif(not psutil.LINUX, reason="reads Linux's table of mapped pages")
@pytest.mark.parametrize(("limit", "stays"), [(1 << 20, True), (1 << 10, False)])
def test_a_large_entry_does_not_stay_in_memory_once_read(monkeypatch, limit, stays):
    monkeypatch.setattr("fairfl_flower.datasets.cache.RESIDENT_BYTES", limit)
    monkeypatch.setattr("fairfl_flower.datasets.cache.PIECE_BYTES", 10_000)
    items = decode_once(list("abcd"), lambda index: np.full(5000, index), files=[], settings={})
    for _ in range(2):
        assert rows_of(items, np.array([3, 1] * 20)).tolist() == [[3] * 5000, [1] * 5000] * 20
    assert [row[0] for piece in in_pieces(items) for row in piece] == [0, 1, 2, 3]
    (mapped,) = (each for each in psutil.Process().memory_maps() if each.path == str(items.filename))
    assert (mapped.rss > 0) == stays


def test_a_changed_file_or_setting_is_decoded_again(file):
    load(file, [])
    file.write_text("5")
    os.utime(file, ns=(0, 1))
    assert load(file, [])[0, 0, 0] == 5
    file.write_text("50")
    os.utime(file, ns=(0, 1))
    assert load(file, [])[0, 0, 0] == 50
    load(file, calls := [], rate=2)
    assert calls == [0, 1]


@pytest.mark.parametrize("size", [0, 20, 140])
def test_an_entry_that_was_cut_short_is_rebuilt(file, folder, size):
    load(file, [])
    os.truncate(next(folder.glob("*.npy")), size)
    assert load(file, [])[:, 0, 0].tolist() == [1, 2]


def test_entries_unused_for_a_month_are_removed(file, folder):
    for rate in (1, 2):
        load(file, [], rate=rate)
    for entry in folder.glob("*.npy"):
        os.utime(entry, (0, 0))
    load(file, [], rate=2)
    load(file, [], rate=3)
    load(file, calls := [], rate=2)
    assert (len(list(folder.glob("*.npy"))), calls) == (2, [])


def test_every_unreadable_item_is_named_and_nothing_is_kept(folder):
    def decode(index):
        return np.zeros(3 if index == 3 else 2) + 1 // (index % 2)

    with pytest.raises(UserError, match=r"(?s)3 of 4 .*  a: .*  c: .*  d: float64 \(3,\)"):
        decode_once(list("abcd"), decode, files=[], settings={})
    assert {path.suffix for path in folder.iterdir()} <= {".lock"}


def test_a_cache_that_cannot_be_written_says_how_to_move_it(file, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(file))
    with pytest.raises(UserError, match="XDG_CACHE_HOME"):
        load(file, [])


def test_processes_that_start_together_share_one_decoding():
    program = """
import time, numpy
from fairfl_flower.datasets.cache import decode_once
def decode(index):
    print("decoded")
    time.sleep(0.5)
    return numpy.array([index + 1])
print("ready", flush=True)
input()
print(decode_once(["a", "b"], decode, files=[], settings={}).sum())
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen([sys.executable, "-c", program], cwd=ROOT, **pipes) for _ in range(2)]
    assert [process.stdout.readline() for process in processes] == ["ready\n"] * 2
    for process in processes:
        print(file=process.stdin, flush=True)
    words = [word for process in processes for word in process.communicate(timeout=120)[0].split()]
    assert sorted(words) == ["3", "3", "decoded", "decoded"]
