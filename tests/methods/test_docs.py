"""The examples on writing a method run. The tutorial itself runs in tests/test_tutorials.py."""

from tests.methods.runs import with_parts
from tests.tutorials import blocks


def code_in(page):
    return [text for language, text in blocks(page) if language == "python"]


def test_the_how_tos_blocks_make_the_tutorials_method_a_private_part(quick_run, table, tmp_path, monkeypatch):
    additions = [text.replace("(Local)", "(BoostSite)") for text in code_in("how-to/write-a-method.md")]
    (tmp_path / "private_boost.py").write_text(
        "\n".join([code_in("tutorials/new-method.md")[0], *additions, "Boost.local = BoostSite"])
    )
    monkeypatch.syspath_prepend(tmp_path)
    private = {"privacy.epsilon": 8, "training.rounds": 1}
    summary = quick_run(table[1] | private | with_parts("fedprox", "private_boost:Boost"))
    assert summary["privacy"]["a"]["training"]["steps"] == 1
    assert "boost" in (summary["folder"] / "traces.csv").read_text()
