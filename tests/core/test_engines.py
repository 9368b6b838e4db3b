"""Flower's own runtime, and installs outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile

import psutil
import pytest

from fairfl_flower.runtime.ray_engine import private_home
from tests.support import QUICK, ROOT, as_flags, assert_same_weights

pytestmark = pytest.mark.slow
SETTINGS = {key: value for key, value in QUICK.items() if key != "runtime.workers"}


def run_leaving_no_process(*arguments, cwd):
    """The command runs under a subreaper, which adopts whatever it leaves, however that detached."""
    script = """
import ctypes, subprocess, sys, time, psutil
ctypes.CDLL(None).prctl(36, 1)
status = subprocess.call(sys.argv[1:])
time.sleep(0.5)
left = [child for child in psutil.Process().children(recursive=True) if child.status() != "zombie"]
print("left behind:", [child.name() for child in left])
for child in left:
    child.kill()
sys.exit(status)
"""
    command = [sys.executable, "-c", script, sys.executable, "-m", "fairfl_flower", *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=600)
    assert "left behind: []" in done.stdout
    return done


@pytest.fixture
def checkout(tmp_path):
    """A copy of the project, strewn with files that must not travel."""
    app = tmp_path / "app"
    shutil.copytree(
        ROOT / "fairfl_flower", app / "fairfl_flower", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, app)
    for name in ("secrets/keys.json", "results/summary.json", "site.yaml", "fairfl_flower/keys.json"):
        (app / name).parent.mkdir(exist_ok=True)
        (app / name).write_text("{}")
    return app


@pytest.mark.skipif(not psutil.LINUX, reason="needs Linux's subreaper")
def test_ray_gives_the_in_process_result(quick_run, tmp_path):
    """Under secure aggregation, whose sums are exact. The test of `flwr run` has Ray without it."""
    secure = {"privacy.secure_aggregation": True}
    done = run_leaving_no_process(
        "run", *as_flags(SETTINGS | secure), "--engine", "ray", "--out", "a run", cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr
    local = quick_run(secure)
    assert_same_weights({"folder": tmp_path / "a run"}, local)
    assert json.loads((tmp_path / "a run" / "summary.json").read_text())["sites"] == local["sites"]


@pytest.mark.skipif(not psutil.LINUX, reason="needs Linux's subreaper")
def test_ray_returns_a_failed_runs_status(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from fairfl_flower import Local, Method\n"
        "class Site(Local):\n"
        "    def start(self, validation): raise ValueError('patient-4711')\n"
        "class Broken(Method):\n"
        "    local = Site\n"
    )
    settings = QUICK | {"strategy.name": "mine:Broken"}
    done = run_leaving_no_process("run", *as_flags(settings), "--engine", "ray", "--out", "run", cwd=tmp_path)
    assert done.returncode == 1
    assert "site-0: ValueError: patient-4711" in done.stderr
    assert "Traceback" not in done.stderr
    # Flower keeps what a ServerApp prints or raises in its database, in clear.
    assert "patient-4711" not in (tmp_path / "run" / "flower.log").read_text()


def test_flwr_run_on_its_default_two_nodes_gives_the_same_result(checkout, quick_run, tmp_path):
    (tmp_path / "three.yaml").write_text("clients: {count: 3}")
    overrides = " ".join(f"{key}={value}" for key, value in SETTINGS.items() if key != "clients.count")
    config = f"files='{tmp_path / 'three.yaml'}' set='{overrides}'"
    with private_home() as (_, environment):
        command = ["flwr", "run", ".", "--stream", "--run-config", config]
        done = subprocess.run(
            command, cwd=checkout, env=environment, capture_output=True, text=True, timeout=600
        )
    assert "2 simulated SuperNodes" in done.stdout, done.stdout + done.stderr
    (folder,) = (checkout / "runs").iterdir()
    assert_same_weights({"folder": folder}, quick_run())
    assert (folder / "report.html").exists()
    assert "Worst group" in done.stdout
    assert f"Run folder: {folder}" in done.stdout.rpartition("Worst group")[2]


def test_the_bundle_holds_all_the_code_and_nothing_else(checkout):
    with private_home() as (_, environment):
        subprocess.run(["flwr", "build"], cwd=checkout, env=environment, check=True, capture_output=True)
    (bundle,) = checkout.glob("*.fab")
    code = {file.relative_to(checkout).as_posix() for file in checkout.rglob("*.py")}
    assert set(zipfile.ZipFile(bundle).namelist()) == code | {"pyproject.toml", "LICENSE", ".info/CONTENT"}


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_outside_the_checkout_runs(checkout, tmp_path, source):
    def call(*command, cwd=checkout):
        done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    if source == "wheel":
        call(sys.executable, "-m", "build", "--wheel", "--no-isolation")
        (requirement,) = (checkout / "dist").iterdir()
    else:
        call("git", "init")
        call("git", "add", ".")
        call("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "commit", "-m", "Copy")
        requirement = f"git+{checkout.as_uri()}"
    # A new environment that borrows this one's libraries, but not its editable install of the project.
    venv = tmp_path / "venv"
    call(sys.executable, "-m", "venv", "--without-pip", venv)
    (next(venv.glob("lib/*/site-packages")) / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed"]
    call(venv / "bin" / "python", "-m", "pip", "install", *offline, requirement, cwd=tmp_path)
    shutil.rmtree(checkout)

    where = call(
        venv / "bin" / "python", "-c", "import fairfl_flower; print(fairfl_flower.__file__)", cwd=tmp_path
    )
    assert where.startswith(str(venv))
    assert "Worst group" in call(
        venv / "bin" / "fairfl", "run", *as_flags(QUICK), "--out", "run", cwd=tmp_path
    )
    assert (tmp_path / "run" / "report.html").stat().st_size > 1000
