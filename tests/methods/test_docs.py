"""The pages on methods agree with the code."""

import json
import math
import re
import shlex
import sys

import pytest

from fairfl_flower.strategies import find_method
from tests.methods.runs import NETWORK_METHODS, strategy
from tests.support import QUICK, ROOT, as_flags, assert_same_weights


def block(language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / "docs/own-method.md").read_text(), re.DOTALL)[1]


def test_the_how_tos_example_runs_as_printed(command, quick_run, tmp_path):
    (tmp_path / "boost.py").write_text(block("python"))
    try:
        result = command(*shlex.split(block("sh"))[1:], *as_flags(QUICK))
        assert result.status == 0, result.err
        neutral = quick_run(strategy("boost:Boost", factor=1))
    finally:
        sys.modules.pop("boost", None)
    boosts = json.loads((tmp_path / "runs/boost/summary.json").read_text())["outcome"]["boost"]
    assert math.prod(boosts.values()) == 1.5 ** QUICK["training.rounds"]
    assert_same_weights(neutral, quick_run(strategy("fedavg")), atol=1e-6)


@pytest.mark.parametrize("name", [name for name in NETWORK_METHODS if name != "fedavg" and "mwr" not in name])
def test_the_reference_gives_every_key_and_its_default(name):
    section = (ROOT / "docs/methods.md").read_text("utf-8").split(f"### `{name}`")[1].split("\n#")[0]
    rows = dict(re.findall(r"^\| `(\w+)` \| `?(.*?)`? \|", section, re.MULTILINE))
    defaults = dict(find_method(name).Settings())
    assert rows.keys() == defaults.keys()
    for key, default in defaults.items():
        if isinstance(default, int | float | str):
            assert rows[key] == str(default).lower()
