"""Whole runs under privacy.epsilon: training, refusals, budgets, restarts, and what the user is told."""

import numpy as np
import pytest
import torch
from dp_accounting import get_sigma_gaussian

import fairfl_flower
from fairfl_flower import Local, Method, RunFailed, UserError
from fairfl_flower.cli.output import print_results
from fairfl_flower.clients import private_training, state
from fairfl_flower.clients.site import SiteClient
from fairfl_flower.inference.trained import TrainedModel
from fairfl_flower.privacy.accounting import epsilon_of
from fairfl_flower.privacy.ledger import Ledger
from tests.core.test_rounds import stop_after
from tests.methods.runs import strategy
from tests.privacy.sites import PRIVATE, give_own_folder
from tests.report.pages import Page
from tests.support import QUICK, assert_same_weights, weights_of
from tests.tables.made import clinic, saved

FEDAVG = PRIVATE | {"strategy.name": "fedavg"}


def report_text(summary):
    return Page(summary["folder"] / "report.html").text


def test_a_private_run_learns_says_what_it_spent_and_does_not_repeat(quick_run, capsys):
    settings = FEDAVG | {"training.rounds": 6, "training.batch_size": 50, "training.lr": 0.2}
    settings |= {"model.name": "tests.support:linear", "dataset.rare_classes": {}}
    summary = quick_run(settings)
    site, spent = summary["sites"]["site-0"], summary["privacy"]["site-0"]
    assert site["accuracy"] > 0.55
    assert 7.95 < spent["epsilon"] <= 8
    assert (spent["delta"], spent["unit"], spent["all_runs"]["runs"]) == (1e-5, "record", 1)
    assert spent["covered"] == ["training size", "validation counts", "training steps", "test counts"]
    assert site["count_noise"] == pytest.approx(
        (2 * get_sigma_gaussian(8, 1e-5) ** 2 + 1 / 12) ** 0.5, rel=1e-3
    )
    print_results(summary)
    for text in (report_text(summary), capsys.readouterr().out):
        for words in (
            "applied at 2 of 2 sites",
            "A patient with k records",
            "Taken as public",
            "training steps",
        ):
            assert words in text
        assert "not private" not in text
    with pytest.raises(AssertionError):
        assert_same_weights(summary, quick_run(settings), atol=1e-3)


def test_with_noise_on_the_likelihoods_alone_the_user_is_told_that_updates_are_not_private(quick_run, capsys):
    summary = quick_run({"privacy.likelihood_epsilon": 1, "training.rounds": 1})
    print_results(summary)
    for text in (report_text(summary), capsys.readouterr().out):
        assert "The model updates and the counts for each group are not private" in text


class WeighedSite(Local):
    releases = ()

    def weigh(self, batch):
        return batch, torch.full((len(batch.labels),), self.settings.weight)

    def largest_weight(self):
        return self.settings.largest


class Weighed(Method):
    class Settings(Method.Settings):
        weight: float = 0
        largest: float = 1

    local = WeighedSite


ONE_STEP = PRIVATE | {"clients.count": 1, "training.rounds": 1, "training.momentum": 0, "training.lr": 1}


def test_the_update_holds_the_noise_that_is_charged_for_the_largest_weight(quick_run):
    settings = ONE_STEP | strategy(f"{__name__}:Weighed", largest=3) | {"privacy.max_grad_norm": 20}
    first, second = (quick_run(settings) for _ in range(2))
    variance = 0
    for summary in (first, second):
        training, size = (
            summary["privacy"]["site-0"]["training"],
            summary["sites"]["site-0"]["training_examples"],
        )
        variance += (
            training["steps"]
            * (training["noise_multiplier"] * 20 * 3 / (training["sampling_rate"] * size)) ** 2
        )
    difference = weights_of(first)["1.weight"] - weights_of(second)["1.weight"]
    assert difference.var() == pytest.approx(variance, rel=0.1)


def test_batches_are_poisson_samples_and_no_weight_passes_the_largest(quick_run, monkeypatch):
    seen = []
    note = lambda model, inputs, labels, weights, *_: seen.append(weights) or [0] * 6  # noqa: E731
    monkeypatch.setattr(private_training, "trial_step", lambda *_: note)
    settings = strategy(f"{__name__}:Weighed", weight=9, largest=2)
    quick_run(ONE_STEP | settings | {"training.batch_size": 20, "training.local_epochs": 8})
    sizes = np.array([len(each) for each in seen])
    assert sizes.mean() == pytest.approx(20, rel=0.15)
    assert sizes.var() == pytest.approx(sizes.mean(), rel=0.5)
    assert (torch.cat(seen) == 2).all()


@pytest.mark.parametrize("method", [strategy("mwr", eta=0.3), strategy("fedminmax", eta=0.3)])
def test_group_weights_take_effect_although_every_gradient_is_clipped(quick_run, tmp_path, method):
    frame = clinic(6000)
    frame["outcome"] = np.where(
        frame.weight + np.random.default_rng(1).normal(0, 15, 6000) > 94, "ill", "well"
    )
    settings = PRIVATE | {"privacy.max_grad_norm": 0.01, "training.lr": 5, "training.rounds": 8}
    settings |= {"training.schedule": "cosine", "model.name": "tests.support:linear"}
    settings |= {"dataset": {"name": "csv", "path": saved(frame, tmp_path / "a.csv"), "label": "outcome"}}
    plain, fair = (
        quick_run(settings | each)["sites"]["site-0"]["wtpr"] for each in (strategy("fedavg"), method)
    )
    assert fair > plain + 0.25


class Peeking(Local):
    releases = ()

    def finish(self):
        return {"sizes": self.train.group_sizes}


class Unplanned(Local):
    releases = ()

    def finish(self):
        return {"loss": self.measure(self.train).mean_loss}


class Undeclared(Local):
    pass


class OwnLoss(Local):
    releases = ()

    def loss(self, batch):
        return 2 * super().loss(batch)


class Quoting(Local):
    releases = ()

    def weigh(self, batch):
        raise ValueError("cannot read 'Mr Smith'")


class Mine(Method):
    pass


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        (strategy("fedntd"), "cannot cover fedntd: .* distillation"),
        (strategy("term", over="examples"), "Use over: sites"),
        (strategy("incentive"), "Use contribution: size"),
        (strategy("xgboost-bagging") | {"model.name": "xgboost"}, "no gradient to clip"),
        ({"training.site_offsets": True}, "training.site_offsets"),
        ({"training.precision": "bfloat16"}, "needs float32"),
    ],
)
def test_what_cannot_be_covered_is_refused_before_a_folder_is_made(quick_run, tmp_path, settings, reason):
    with pytest.raises(UserError, match=reason):
        quick_run(PRIVATE | settings)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("local", "error", "reason"),
    [
        (Undeclared, UserError, "does not declare its `releases`"),
        (OwnLoss, UserError, "never calls OwnLoss.loss"),
        (Peeking, RunFailed, "reads `group_sizes` of the train split"),
        (Unplanned, RunFailed, "'training counts', which was not planned"),
    ],
)
def test_a_users_method_cannot_release_what_it_has_not_declared(quick_run, monkeypatch, local, error, reason):
    monkeypatch.setattr(Mine, "local", local)
    with pytest.raises(error, match=reason):
        quick_run(PRIVATE | strategy(f"{__name__}:Mine"))


def test_an_errors_text_stays_at_the_site(quick_run, monkeypatch, tmp_path):
    monkeypatch.setattr(Mine, "local", Quoting)
    with pytest.raises(RunFailed, match=r"stays in error\.txt") as failure:
        quick_run(PRIVATE | strategy(f"{__name__}:Mine"), out=tmp_path / "run")
    assert "Smith" not in str(failure.value)
    holders = [path for path in tmp_path.rglob("*") if path.is_file() and b"Smith" in path.read_bytes()]
    assert [path.relative_to(tmp_path).parts[:3] for path in holders] == [("run", "checkpoints", "sites")] * 2


def test_batch_norm_is_converted_everywhere_and_the_user_is_told(quick_run):
    settings = FEDAVG | {"model.name": "resnet8", "training.rounds": 1, "dataset.validation_share": 0.7}
    summary = quick_run(settings | {"runtime.workers": 2})
    told = "The 9 BatchNorm layers of resnet8 are replaced by GroupNorm (model.batch_norm)."
    assert told in summary["notes"]
    assert told in fairfl_flower.check(settings=QUICK | settings)["warnings"]
    assert not any("running" in name for name in weights_of(summary))
    assert isinstance(TrainedModel.load(summary["folder"]).model.bn1, torch.nn.GroupNorm)


def total(ledger):
    return epsilon_of([run.charges for run in ledger.read().runs.values()], 1e-5)


def test_a_sites_own_budget_ends_the_run_with_the_model_so_far(quick_run, monkeypatch, tmp_path):
    ledger = give_own_folder(monkeypatch, "site-1", tmp_path / "site", epsilon=5)
    models, fit = [], SiteClient._fit
    monkeypatch.setattr(SiteClient, "_fit", lambda *given: models.append(given[2].model) or fit(*given))
    summary = quick_run(FEDAVG | {"training.rounds": 8})
    assert (summary["status"], summary["rounds_completed"]) == ("completed", 3)
    [event] = summary["events"]
    assert (event["round"], event["site"], event["kind"]) == (4, "site-1", "budget")
    np.testing.assert_array_equal(weights_of(summary)["1.bias"], models[-1]["1.bias"])
    assert 4 < summary["privacy"]["site-1"]["epsilon"] == total(ledger) <= 5
    assert summary["sites"]["site-1"]["count_noise"] > summary["sites"]["site-0"]["count_noise"]
    assert "This run ended after round 3" in report_text(summary)


def test_the_ledger_grows_over_runs_until_the_site_joins_no_more(quick_run, monkeypatch, tmp_path):
    ledger = give_own_folder(monkeypatch, "site-0", tmp_path / "site", epsilon=13)
    first, second = (quick_run(FEDAVG)["privacy"]["site-0"] for _ in range(2))
    assert first["all_runs"]["epsilon"] == first["epsilon"]
    assert 11 < second["all_runs"]["epsilon"] == total(ledger)
    with pytest.raises(RunFailed, match=r"site-0 declined: .* own privacy budget \(epsilon 13"):
        quick_run(FEDAVG)
    assert total(ledger) <= 13


def test_a_resumed_run_pays_for_nothing_twice(quick_run, monkeypatch, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        quick_run(PRIVATE | {"training.rounds": 3}, out=tmp_path / "run", on_round=stop_after(1))
    # Once more in the middle of a round: site-0 has replied, and site-1 is training.
    calls, sample = iter(range(1000)), private_training.poisson_sample
    with monkeypatch.context() as patch:
        patch.setattr(
            private_training, "poisson_sample", lambda *given: stop_after(3)(next(calls), 0) or sample(*given)
        )
        with pytest.raises(KeyboardInterrupt):
            fairfl_flower.resume(tmp_path / "run")
    summary = fairfl_flower.resume(tmp_path / "run")
    assert summary["rounds_completed"] == 3
    assert all(7.95 < each["epsilon"] <= 8 for each in summary["privacy"].values())


def test_nothing_is_stored_or_sent_before_the_ledger_is_written(quick_run, monkeypatch):
    order, amending, save = [], Ledger.amending, state.save_state
    monkeypatch.setattr(Ledger, "amending", lambda ledger: order.append("ledger") or amending(ledger))
    monkeypatch.setattr(
        state, "save_state", lambda *given, **more: order.append(given[1]) or save(*given, **more)
    )
    quick_run(ONE_STEP)
    answer = ["ledger", "site reply"]
    assert order == [*answer, *answer, "ledger", "site memory", "site reply", *answer]


def test_data_that_changes_during_a_run_is_refused(quick_run, tmp_path):
    dataset = {"name": "csv", "path": saved(clinic(3000), tmp_path / "a.csv"), "label": "outcome"}
    with pytest.raises(KeyboardInterrupt):
        quick_run(FEDAVG | {"dataset": dataset}, out=tmp_path / "run", on_round=stop_after(1))
    saved(clinic(3000)[1:], tmp_path / "a.csv")
    with pytest.raises(RunFailed, match="have changed since the run began"):
        fairfl_flower.resume(tmp_path / "run")


@pytest.mark.parametrize(
    ("settings", "warning"),
    [
        (PRIVATE, "in the training counts, a group needs about 23 examples"),
        (PRIVATE | {"privacy.delta": 0.01}, "privacy.delta is over 1 /"),
        ({"privacy.max_grad_norm": 2}, "privacy.max_grad_norm does nothing without privacy.epsilon"),
    ],
)
def test_check_warns_of_settings_that_will_disappoint(settings, warning):
    assert any(warning in each for each in fairfl_flower.check(settings=QUICK | settings)["warnings"])
