import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from fairfl_flower import UserError
from fairfl_flower.config.layers import parse_assignments
from fairfl_flower.config.training import TrainingSettings
from fairfl_flower.runtime.experiments import load_experiment

CLEAN = """\
dataset: {name: mnist, path: data}
clients:
  devices:
    site-3: {noise_std: 0.3}
training: {lr: 0.001, schedule: cosine}
strategy: {name: mwr, eta: 0.01}
"""


@pytest.fixture
def load(tmp_path):
    def load(*texts, sets=()):
        files = [tmp_path / f"{number}.yaml" for number in range(len(texts))]
        for file, text in zip(files, texts, strict=True):
            file.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_experiment(files, parse_assignments(sets))

    return load


def test_layers_merge_left_to_right_and_set_comes_last(load):
    experiment = load(
        CLEAN, "training: {lr: 0.2, rounds: 3}", sets=["training.rounds=4", "clients.devices.site-1.blur=1"]
    )
    training = experiment.training
    assert (training.lr, training.rounds, training.schedule) == (0.2, 4, "cosine")
    assert set(experiment.clients.devices) == {"site-1", "site-3"}


def test_a_path_is_relative_to_its_file_or_else_to_the_current_folder(load, tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    assert load(CLEAN).dataset.path == tmp_path / "data"
    assert load(CLEAN, sets=["dataset.path=2024"]).dataset.path == tmp_path / "here" / "2024"


def test_a_new_name_starts_its_section_afresh(load):
    experiment = load(CLEAN, sets=["strategy.name=fedavg", "dataset.name=fashion-mnist"])
    assert (experiment.strategy.parameters, experiment.dataset.path) == ({}, None)
    assert load(CLEAN, sets=["strategy.name=MWR"]).strategy.parameters["eta"] == 0.01


def test_the_toy_scenario_drops_no_parameter_of_the_users(load):
    assert load("strategy: {gamma: 0.5}", sets=["strategy.name=afl"]).strategy.parameters["gamma"] == 0.5


def test_null_restores_a_default_and_an_empty_mapping_clears(load):
    experiment = load(CLEAN, sets=["training.lr=null", "clients.devices={}"])
    assert (experiment.training.lr, experiment.clients.devices) == (0.01, {})


def test_the_toy_scenario_fits_the_sites_and_stays_with_the_toy(load):
    assert list(load(sets=["clients.count=2"]).clients.devices) == ["site-1"]
    assert list(load(sets=["clients.devices.site-0.blur=1"]).clients.devices) == ["site-0"]
    other = load(sets=["dataset.name=mnist"])
    assert (other.clients.devices, other.dataset.rare_classes, other.strategy.parameters["eta"]) == (
        {},
        {},
        0.003,
    )


@pytest.mark.parametrize(
    "sets", [[], ["clients.devices={}", "dataset.rare_classes={}", "strategy.name=fedavg"]]
)
def test_a_resolved_experiment_loads_as_itself(load, sets):
    experiment = load(sets=sets)
    assert load(yaml.safe_dump(experiment.model_dump(mode="json"))) == experiment


@pytest.mark.parametrize(
    "typed",
    [
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN,
        CLEAN.encode("utf-16"),
        "---\n# Grüße\n\n" + CLEAN + "privacy:\n  # likelihood_epsilon: 1\n",
        CLEAN.replace("0.001", "1e-3"),
        CLEAN.replace("0.001", "'0.001'"),
        CLEAN.replace("mnist", "MNIST").replace("cosine", "Cosine").replace("mwr", "MWR"),
    ],
    ids=["crlf", "bom", "utf-16", "comments", "exponent", "quoted", "capitals"],
)
def test_a_file_as_people_type_it_gives_the_clean_result(load, typed):
    assert load(typed) == load(CLEAN)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("trainig: {}", r"0\.yaml: trainig: unknown key\. Did you mean 'training'"),
        ("training: {Rounds: 3}", r"training\.Rounds: unknown key\. Did you mean 'rounds'"),
        (
            "clients: {devices: {site-1: {noise: 1}}}",
            r"site-1\.noise: unknown key\. Did you mean 'noise_std'",
        ),
        ("strategy: {etaa: 1}", r"0\.yaml: strategy\.etaa: unknown key\. Did you mean 'eta'"),
        ("strategy: {name: fedavgg}", r"0\.yaml: strategy\.name: .*Did you mean 'fedavg'"),
        ("strategy: {name: 'json:dumps'}", "not a subclass"),
        ("strategy: {name: 'nowhere:X'}", "cannot import 'nowhere:X'"),
        ("strategy: mwr", "strategy: should be a section"),
        (
            "training: {rounds: 0, lr: .nan}",
            r"(?s)training\.rounds: should be greater.*training\.lr: should be a finite",
        ),
        ("training: {rounds: true}", "should be a number"),
        ("training: {rounds: 1:30}", "should be a valid integer"),
        ("dataset: {label: true}", "Put it in quotes"),
        ("training.rounds: 3", r"In a file, write 'training: \{rounds: ...\}'"),
        ("rounds: 3", "belongs under 'training'"),
        ("seed: 1\n---\nseed: 2", "line 2 .*Remove that '---'"),
        ("training:\n  lr: 0,01", r"training\.lr: should be a valid number.*'0,01'"),
        ("seed: 1\nseed: 2", "line 2 .*'seed' is given twice"),
        ("training:\n\trounds: 3", "line 2 .*spaces, not tabs"),
        ("- a\n- b", "should hold settings"),
        ("seed: !!python/object/apply:os.getpid []", "not valid YAML"),
        ("seed: &a [*a]", "not valid YAML"),
        ("# Grüße".encode("latin-1"), "not UTF-8"),
        pytest.param("#" * (2 << 20), "over 1 MiB", id="huge"),
        ("clients: {partition: {kind: alpha, alpha: 2}}", "alpha from 0 to 1"),
    ],
)
def test_a_mistake_is_named(load, text, message):
    with pytest.raises(UserError, match=message):
        load(text)


@pytest.mark.parametrize("name", ["Yes", "no", "010", "2024_01", "2024-01-05", "12:30", "7"])
def test_a_name_stays_as_typed(load, name):
    experiment = load(f"dataset: {{path: {name}}}", sets=[f"dataset.label={name}"])
    assert (experiment.dataset.path.name, experiment.dataset.label) == (name, name)
    assert load(yaml.safe_dump(experiment.model_dump(mode="json"))) == experiment


def test_numbers_are_decimal_and_switches_take_yes_and_no(load):
    experiment = load("{seed: 010, training: {batch_size: 1_000}, model: {freeze: no}}")
    assert (experiment.seed, experiment.training.batch_size, experiment.model.freeze) == (10, 1000, False)
    assert load(sets=["strategy={name: bounded-group-loss, conditional: yes}"]).strategy.conditional is True


def test_an_error_names_the_layer_that_made_it(load):
    with pytest.raises(UserError, match=r"^--set: training\.lr"):
        load(CLEAN, sets=["training.lr=-1"])
    with pytest.raises(UserError, match=r"0\.yaml: training\.lr"):
        load("training: {lr: -1}", sets=["training.rounds=1"])


@given(
    st.text(max_size=30),
    st.sampled_from(["seed", "training", "training.lr", "strategy.name", "clients.devices", "a.b"]),
)
def test_any_value_loads_or_gives_a_user_error(value, key):
    try:
        experiment = load_experiment(settings=parse_assignments([f"{key}={value}"]))
    except UserError as error:
        outcome = str(error)
    else:
        outcome = experiment.model_dump_json()
    assert "--set" in outcome or '"seed"' in outcome


def test_learning_rate_schedules():
    assert [TrainingSettings(lr=1, lr_decay=0.5).lr_in(round) for round in (1, 2, 3)] == [1, 0.5, 0.25]
    cosine = TrainingSettings(lr=1, rounds=4, schedule="cosine")
    assert [cosine.lr_in(round) for round in (1, 2, 3, 4)] == pytest.approx(
        [1, 0.8536, 0.5, 0.1464], abs=1e-4
    )
