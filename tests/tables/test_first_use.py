"""What someone meets who gives few settings, or makes the usual mistakes."""

import pytest

import fairfl_flower
from fairfl_flower import UserError
from fairfl_flower.datasets.names import look_alikes
from fairfl_flower.runtime.experiments import load_experiment
from tests.tables.made import clinic, saved


@pytest.fixture
def settings(tmp_path):
    def of(frame, **dataset):
        path = saved(frame, tmp_path / "t.csv")
        return {"dataset": {"name": "csv", "path": path, "label": "outcome", **dataset}}

    return of


@pytest.mark.parametrize(
    ("given", "model"),
    [
        ({"dataset.name": "csv"}, "mlp"),
        ({"dataset.name": "wfdb"}, "resnet18-1d"),
        ({"dataset.name": "image-folder"}, "lenet5"),
        ({"dataset.name": "csv", "model.name": "lenet5"}, "lenet5"),
    ],
)
def test_the_default_model_suits_the_data(given, model):
    assert load_experiment(settings=given).model.name == model


def test_a_run_too_short_to_learn_gets_a_warning(settings):
    def warnings(more):
        return " ".join(fairfl_flower.check(settings=settings(clinic()) | more)["warnings"])

    assert "only 12 training steps" in warnings({})
    assert "training steps" not in warnings({"training.batch_size": 4})


def test_a_class_or_group_spelt_two_ways_is_refused(settings):
    frame = clinic()
    frame.loc[3, ["outcome", "sex"]] = "Ill.", "F;"
    with pytest.raises(UserError, match=r"'ill' and 'Ill.' would be two classes.*\n'F' and 'F;'"):
        fairfl_flower.check(settings=settings(frame, groups=["sex"]))


def test_signs_and_decimal_points_tell_names_apart():
    assert not look_alikes(["<=50K", ">50K", "HER2+", "HER2-", "HER2", "1.5", "15", "-1", "1"])
    assert look_alikes(["no finding", "No_Finding"]) == [("no finding", "No_Finding")]


def test_mistakes_in_the_data_and_the_model_are_told_together(settings):
    given = settings(clinic(), groups=["Outcome"], patient="who") | {"model.name": "mpl"}
    with pytest.raises(UserError, match=r"(?s)remove 'Outcome'.*no column 'who'.*model.name.*'mpl'"):
        fairfl_flower.check(settings=given)


def test_a_site_too_small_to_test_is_named_once_and_still_trains(settings, quick_run):
    frame = clinic().assign(who=["p"] * 2 + list(range(198)), place=["EZ"] * 2 + ["Big"] * 198)
    summary = quick_run(settings(frame, patient="who", site="place"))
    assert "EZ: There are no test examples." in summary["notes"]
    assert summary["sites"]["EZ"]["accuracy"] is None


def test_predict_warns_of_values_that_the_model_never_saw(settings, quick_run, tmp_path, caplog):
    folder = quick_run(settings(clinic()))["folder"]
    fairfl_flower.predict(folder, saved(clinic(3).assign(sex=["f", "M", None]), tmp_path / "new.csv"))
    assert "knows only" not in caplog.text
    assert "'sex' is empty in 1 of 3 rows" in caplog.text
    fairfl_flower.predict(folder, saved(clinic(3).assign(sex=["Female", "M", None]), tmp_path / "new.csv"))
    assert "'sex' has Female in 1 of 3 rows, but the model knows only F, M." in caplog.text
