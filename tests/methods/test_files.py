"""Every experiment file that ships."""

import pytest
import yaml

import fairfl_flower
from fairfl_flower.runtime.experiments import load_experiment
from fairfl_flower.strategies import BUILT_IN, find_method
from tests.support import ROOT


def each_file(folder):
    files = sorted((ROOT / folder).rglob("*.y*ml"))
    assert files
    return pytest.mark.parametrize("file", files, ids=[file.stem for file in files])


@each_file("strategies")
def test_a_preset_loads_its_method(file):
    name = load_experiment([file]).strategy.name
    assert name == file.stem
    if not find_method(name).grows_trees:
        assert len(fairfl_flower.check(file)["counts"]["train"]) == 5


@each_file("clients")
def test_a_scenario_makes_its_sites(file):
    clients = yaml.safe_load(file.read_bytes())["clients"]
    assert len(fairfl_flower.check(file)["counts"]["train"]) == clients["count"]


@each_file("datasets")
def test_a_data_sets_file_loads(file):
    assert load_experiment([file]).dataset.name == yaml.safe_load(file.read_bytes())["dataset"]["name"]


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_method_has_a_preset(name):
    assert (ROOT / "strategies" / f"{name}.yaml").is_file()
