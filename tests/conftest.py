import gc
import itertools
import os
import sys
from types import SimpleNamespace

import pytest
import torch
from hypothesis import settings

import fairfl_flower
from fairfl_flower import cli
from tests.support import QUICK

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


def pytest_configure():
    """The workers fill the cores, so further threads would only spin while they wait for one."""
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI provides all that the tests need, so there a skip is a failure."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"Skipped in CI: {report.longrepr}"
    return report


def pytest_collection_modifyitems(items):
    """The real federations take minutes. Left to the end, one would keep the other workers idle."""
    items.sort(key=lambda item: not (item.path.parent.name == "deploy" and item.get_closest_marker("slow")))


def pytest_collection_finish():
    """Otherwise the collector goes through every library's objects again and again."""
    gc.freeze()


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory, worker_id):
    """One for all workers, so that each data set is decoded once."""
    own = tmp_path_factory.getbasetemp()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str((own if worker_id == "master" else own.parent) / "cache"))
        yield


@pytest.fixture
def quick_run(tmp_path):
    """Runs QUICK with more settings, each time in a new folder, and returns the summary."""
    numbers = itertools.count()

    def run(settings=None, *files, **options):
        options.setdefault("out", tmp_path / f"run-{next(numbers)}")
        return fairfl_flower.run(*files, settings=QUICK | (settings or {}), **options)

    return run


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """`fairfl` in this process, in an empty folder: its exit status and output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["fairfl", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        out, err = capsys.readouterr()
        return SimpleNamespace(status=stop.value.code, out=out, err=err)

    return run
