import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairfl_flower import UserError
from fairfl_flower.comparison import compare
from fairfl_flower.comparison.plan import make_plan
from fairfl_flower.runtime.experiments import load_experiment
from fairfl_flower.strategies.fedavg import FedAvg
from tests.comparison.methods import Witness
from tests.support import QUICK, linear


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        (tmp_path / name).write_text(text)
        return str(tmp_path / name)

    return write


def plan(*files, strategies=("fedavg", "mwr"), seeds=1, settings=None, vary=None):
    return make_plan(files, settings or {}, strategies, seeds, vary or {})


def parameter(planned, key):
    return {run: each.strategy.parameters.get(key) for run, each in planned.experiments.items()}


def test_seeds_count_up_and_each_run_is_the_one_that_run_would_make():
    planned = plan(strategies=["FedAvg", "mwr"], seeds=2, settings={"seed": 7, "runtime.workers": 3})
    assert list(planned.experiments) == ["fedavg/seed-7", "mwr/seed-7", "fedavg/seed-8", "mwr/seed-8"]
    assert planned.experiments["mwr/seed-8"] == load_experiment(settings={"seed": 8, "runtime.workers": 1})
    assert planned.workers == 3


def test_parameters_in_files_go_to_the_method_that_they_name(write):
    files = [
        write("a.yaml", "strategy: {name: MWR, eta: 0.5}"),
        write("b.yaml", "strategy: {l1: 0.25}"),
        write("c.yaml", "strategy: {name: fedprox, mu: 0.125}"),
    ]
    runs = plan(*files, strategies=["fedavg", "mwr", "fedprox"]).experiments
    assert runs["fedavg/seed-0"].strategy.parameters == {}
    assert runs["mwr/seed-0"].strategy.parameters.items() >= {"eta": 0.5, "l1": 0.25}.items()
    assert runs["fedprox/seed-0"].strategy.parameters == {"mu": 0.125}


def test_a_preset_beats_the_files_and_flags_beat_both(write):
    file = write("all.yaml", "strategy: {name: mwr, eta: 0.5, l1: 0.5}")
    preset = write("fast.yaml", "strategy: {name: mwr, eta: 0.25, l1: 0.25}\ntraining: {lr: 0.75}")
    planned = plan(file, strategies=["fedavg", "mwr", preset], settings={"strategy.l1": 0})
    assert parameter(planned, "eta") == {"fedavg/seed-0": None, "mwr/seed-0": 0.5, "fast/seed-0": 0.25}
    assert parameter(planned, "l1") == {"fedavg/seed-0": None, "mwr/seed-0": 0, "fast/seed-0": 0}
    assert [entry.settings["training.lr"] for entry in planned.manifest.entries] == [0.03, 0.03, 0.75]


def test_axes_cross_and_name_a_folder_level():
    planned = plan(vary={"strategy.eta": [0.1, 0.2], "clients.count": [2, 3]})
    assert len(planned.experiments) == 8
    run = planned.experiments["strategy.eta=0.2,clients.count=3/mwr/seed-0"]
    assert (run.strategy.parameters["eta"], run.clients.count) == (0.2, 3)


@given(st.text(max_size=300) | st.sampled_from(["../..", "/etc", "a\\b:c", "é" * 300, "end."]))
def test_any_value_makes_one_safe_folder_name(value):
    folder = plan(strategies=["fedavg"], vary={"dataset.task": [value]}).manifest.entries[0].folder
    level, method = folder.split("/")
    assert method == "fedavg"
    assert len(level.encode()) <= 120
    assert not set(level) & set('\\:*?"<>|\0')
    assert "." not in (level[0], level[-1])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"strategies": ["fedavgg", "mrw"]}, "(?s)Did you mean 'fedavg'.*'mrw' is unknown"),
        ({"strategies": []}, "name at least one"),
        ({"strategies": ["mwr", "MWR"]}, "would share the folder mwr"),
        ({"strategies": ["absent.yaml"]}, "Cannot read the experiment file absent.yaml"),
        ({"seeds": 0}, "at least 1"),
        ({"seeds": 10**9}, "a comparison holds 10,000"),
        ({"vary": {"seed": [1, 2]}}, "use --seeds"),
        ({"vary": {"training.lr": []}}, "give a list of values"),
        ({"vary": {"training.lr": [0.1, 0.1]}}, "would share the folder"),
        ({"vary": {"training.lrr": [1]}}, "^--vary: training.lrr: unknown key. Did you mean 'lr'.$"),
        ({"settings": {"strategy.etaa": 1}}, "none of the methods has this parameter. Did you mean 'eta'"),
        ({"settings": {"strategy.name": "mrw", "strategy.eta": 1}}, "'mrw' is unknown"),
        ({"settings": {"strategy.name": "afl"}}, "afl is not compared. Add it to --strategies"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(tmp_path, arguments, message):
    with pytest.raises(UserError, match=message):
        compare(out=tmp_path / "out", **arguments)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [("training: {lr: 1}", "names no method"), ("strategy: {name: mwr}\nseed: 3", "all methods must share")],
)
def test_a_preset_must_name_a_method_and_leave_the_data_alone(write, text, message):
    with pytest.raises(UserError, match=message):
        plan(strategies=[write("preset.yaml", text)])


def test_problems_in_settings_and_data_are_told_together_and_once(tmp_path):
    settings = QUICK | {"clients.devices.site-2.noise_std": 0.1}
    with pytest.raises(UserError) as error:
        compare(settings=settings, vary={"clients.count": [0, 2, 3]}, seeds=2, out=tmp_path / "out")
    first, second = str(error.value).splitlines()
    assert first.startswith(
        "clients.count=0/fedavg and clients.count=0/mwr: --vary: clients.count: should be"
    )
    assert second.startswith("clients.count=2/fedavg and clients.count=2/mwr: clients.devices: there is no")
    assert not (tmp_path / "out").exists()


def test_a_method_may_be_given_as_its_class(tmp_path):
    result = compare(strategies=[FedAvg, Witness], seeds=1, settings=QUICK, out=tmp_path / "out")
    assert not result["failed"]
    assert {row["strategy"] for row in result["rows"]} == {"fedavg", "tests.comparison.methods:Witness"}


def test_any_component_may_be_given_as_the_object_itself():
    experiment = load_experiment(settings={"strategy.name": Witness, "model.name": linear})
    assert (experiment.strategy.name, experiment.model.name) == (
        "tests.comparison.methods:Witness",
        "tests.support:linear",
    )


def test_an_entry_that_no_other_process_could_find_is_explained():
    class Inner(Witness):
        pass

    for entry, words in [(Inner, "top level"), (dict, "not a subclass"), (None, "a name"), ({}, "a name")]:
        with pytest.raises(UserError, match=words):
            plan(strategies=["fedavg", entry])
