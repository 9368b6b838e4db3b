"""The pages on methods agree with the code."""

import json
import math
import re
import shlex
import sys

import pytest

from fairfl_flower.strategies import find_method
from tests.methods.runs import NETWORK_METHODS, strategy, with_parts
from tests.support import QUICK, ROOT, as_flags, assert_same_weights


def block(language, number=0):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs/own-method.md").read_text(), re.DOTALL)[
        number
    ]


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


def test_the_how_tos_further_blocks_make_it_a_private_part(quick_run, table, tmp_path, monkeypatch):
    additions = [block("python", k).replace("(Local)", "(BoostSite)") for k in (1, 2)]
    (tmp_path / "private_boost.py").write_text(
        "\n".join([block("python"), *additions, "Boost.local = BoostSite"])
    )
    monkeypatch.syspath_prepend(tmp_path)
    private = {"privacy.epsilon": 8, "training.rounds": 1}
    summary = quick_run(table[1] | private | with_parts("fedprox", "private_boost:Boost"))
    assert summary["privacy"]["a"]["training"]["steps"] == 1
    assert "boost" in summary["outcome"]


@pytest.mark.parametrize("name", [name for name in NETWORK_METHODS if name != "fedavg" and "mwr" not in name])
def test_the_reference_gives_every_key_and_its_default(name):
    section = (ROOT / "docs/methods.md").read_text("utf-8").split(f"### `{name}`")[1].split("\n#")[0]
    rows = dict(re.findall(r"^\| `(\w+)` \| `?(.*?)`? \|", section, re.MULTILINE))
    defaults = dict(find_method(name).Settings())
    assert rows.keys() == defaults.keys()
    for key, default in defaults.items():
        if isinstance(default, int | float | str):
            assert rows[key] == str(default).lower()
