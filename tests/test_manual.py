"""The generated reference is current, and the manual's examples agree with the code."""

import json
import re
import shlex

import jsonschema
import pytest
import yaml
from typer.main import get_group

from fairfl_flower.cli import app
from fairfl_flower.config.section import Section
from reference.descriptions import Undescribed
from reference.files import SCHEMA, generated
from reference.keys import key_table
from tests.support import ROOT
from tests.tutorials import blocks

PAGES = sorted(page.relative_to(ROOT / "docs") for page in (ROOT / "docs").rglob("*.md"))


@pytest.fixture(scope="module")
def editor():
    schema = json.loads(SCHEMA.read_text("utf-8"))
    jsonschema.Draft7Validator.check_schema(schema)
    return jsonschema.Draft7Validator(schema)


def test_the_reference_is_current():
    stale = [path.name for path, text in generated().items() if path.read_text("utf-8") != text]
    assert not stale, "Run `make reference`."


def test_a_key_without_a_description_is_refused():
    class Bare(Section):
        rate: float = 1

    with pytest.raises(Undescribed, match=r"Bare\.rate"):
        key_table(Bare)


def test_the_schema_accepts_every_example_file_and_stored_run(editor):
    files = [
        file for folder in ("datasets", "clients", "strategies") for file in (ROOT / folder).glob("*.yaml")
    ]
    files += (ROOT / "tests" / "fixtures").rglob("config.yaml")
    assert len(files) > 50
    for file in files:
        assert [each.message for each in editor.iter_errors(yaml.safe_load(file.read_text("utf-8")))] == [], (
            file
        )


def test_the_manuals_experiments_use_real_keys(editor):
    examples = [(page, text) for page in PAGES for language, text in blocks(page) if language == "yaml"]
    assert len(examples) > 10
    for page, text in examples:
        if not re.match(r"# \S*site\.yaml", text):
            assert [each.message for each in editor.iter_errors(yaml.safe_load(text))] == [], page


@pytest.mark.parametrize(
    "mistake",
    [
        "trainig: {}",
        "training: {round: 3}",
        "training: {optimizer: lion}",
        "training: {rounds: 0}",
        "clients: {devices: {north: {noise: 1}}}",
        "strategy: {name: afl, eta: 0.1}",
        "strategy: {with: {fedprox: {mu: high}}}",
    ],
)
def test_the_schema_marks_a_mistake(editor, mistake):
    assert not editor.is_valid(yaml.safe_load(mistake))


def test_the_manuals_commands_use_real_options():
    commands = get_group(app).commands
    scripts = "".join(text for page in PAGES for language, text in blocks(page) if language == "sh")
    lines = re.findall(r"^fairfl (.*)", scripts.replace("\\\n", ""), re.M)
    assert len(lines) > 20
    for line in lines:
        name, *words = shlex.split(line, comments=True)
        known = {option for each in commands[name].params for option in each.opts}
        assert {word for word in words if word.startswith("--")} <= known, line


def test_the_code_and_the_readme_cite_pages_that_exist():
    folders = (
        "fairfl_flower",
        "benchmarks",
        "reproduce",
        "examples",
        "datasets",
        "clients",
        "strategies",
        "systemd",
    )
    files = [*ROOT.iterdir(), *(file for folder in folders for file in (ROOT / folder).rglob("*"))]
    texts = [each for each in files if each.is_file() and each.suffix not in (".pyc", ".csv", ".png")]
    cited = {
        page for file in texts for page in re.findall(r"docs/[\w/-]+\.\w+", file.read_text("utf-8", "ignore"))
    }
    assert cited
    assert [page for page in sorted(cited) if not (ROOT / page).exists()] == []
