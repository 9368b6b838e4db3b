"""From `fairfl evaluate`'s arguments to a folder that is ready to run."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from fairfl_flower.clients.personal import read_mark, site_model_file
from fairfl_flower.config import Experiment
from fairfl_flower.config.decision import DecisionSettings
from fairfl_flower.config.layers import Layer, merge
from fairfl_flower.datasets.names import some
from fairfl_flower.datasets.schema import describe
from fairfl_flower.datasets.simulated import simulated_sites
from fairfl_flower.datasets.splitting.rosters import roster_of
from fairfl_flower.deploy.deployed_run import Deployment
from fairfl_flower.deploy.submit import connect, deployment_on
from fairfl_flower.errors import UserError
from fairfl_flower.evaluation.experiment import (
    given_dataset,
    names_other_data,
    on_other_data,
    on_same_data,
)
from fairfl_flower.inference.trained import TrainedModel
from fairfl_flower.models import get_weights
from fairfl_flower.provenance import Lineage, origin_of, read_provenance
from fairfl_flower.report.summary import Summary, read_summary
from fairfl_flower.runtime.drift import results_to_keep
from fairfl_flower.runtime.earlier import EarlierRun
from fairfl_flower.runtime.evaluation import TEST_ALL, DataChanged, Evaluation
from fairfl_flower.runtime.preflight import unknown_sites
from fairfl_flower.runtime.rebuilding import rebuild_roster
from fairfl_flower.runtime.run_folder import RunFolder
from fairfl_flower.runtime.scoring import Fitted
from fairfl_flower.runtime.training_inputs import what_training_saw

FROM_THE_RUN = "The keys of dataset that you do not give are the run's. To unset one: --set dataset.KEY=null"
NOT_THEIR_OWN = (
    "The shared model was tested at {sites}, where the run's results were of the site's own model, which the "
    "run folder does not hold. To test that one, give evaluate the site's folder state/RUN_ID/personal-model."
)


@dataclass(frozen=True)
class Asked:
    layers: Sequence[Layer]
    # Whether they name data in memory, which has one name whatever it holds.
    in_memory: bool
    # The run's site whose model is tested everywhere.
    site: str | None
    federation: Path | None
    sites: Sequence[str]


def begin_evaluation(path: Path, asked: Asked, out: Path | None) -> RunFolder:
    """Raises UserError before anything is written. `path` may also be a site's personal model."""
    try:
        return _begin(path.resolve(), asked, out, has_grown=False)
    except DataChanged:
        if _changes_splits(asked.layers) or not roster_of(path):
            raise
    return _begin(path.resolve(), asked, out, has_grown=True)


def _begin(path: Path, asked: Asked, out: Path | None, *, has_grown: bool) -> RunFolder:
    """`has_grown`: the run's own data has changed since, so all that it did not train on is tested."""
    summary = None if read_mark(path) else read_summary(path)
    members, layers = list(summary.sites) if summary else [], asked.layers
    # Without a global model, any site's gives the settings and the schema.
    lender = asked.site or (members[0] if summary and not summary.has_global_model else None)
    trained = TrainedModel.load(path, lender)
    run = RunFolder(path, trained.experiment, experiment_id="")
    elsewhere = asked.in_memory or names_other_data(run.experiment, layers)
    if deployment := _deployment(run, asked, members, elsewhere):
        elsewhere = not (run.is_deployed and set(deployment.sites) <= set(members))
    sets_share, described = "test_share" in given_dataset(layers), run.descriptions
    if held_out := not (elsewhere or sets_share):
        _require_test_split(run, bool(described))
        # A real site tells only once the test has begun whether its data has changed.
        is_real = deployment and not all(re.fullmatch("site-[0-9]+", site) for site in members)
        has_grown |= bool(is_real and read_provenance(path) and not _changes_splits(layers))
    if has_grown:
        held_out, layers = False, [*layers, Layer("", {"dataset": {"test_share": 1}})]
    if elsewhere:
        experiment = on_other_data(trained, layers, site=asked.site, deployed=bool(deployment))
    else:
        experiment = on_same_data(run.experiment, layers, held_out=held_out)
    if experiment.dataset.cross_validates:
        raise UserError("dataset.folds: evaluate trains nothing, so it has no folds. Remove it.")
    # By the run's list, the sites leave out whom it trained on, or find the splits of a continued run.
    uses_list = run.experiment.model.continue_from if held_out else not sets_share
    home = path if summary else path.parent
    if uses_list and not deployment:
        rebuild_roster(home)
    model = experiment.model.model_copy(update={"continue_from": home if uses_list else None})
    experiment = experiment.model_copy(update={"model": model})

    sites = deployment.sites if deployment else _local_sites(experiment)
    by_name = deployment or not elsewhere or _user_names_sites(experiment, run.experiment, layers)
    returning = [site for site in sites if by_name and site in members]
    seen = returning if deployment or not elsewhere else list(_on_same_files(experiment, run.experiment))
    fitted = (
        _own_models(path, summary, trained, sites, returning)
        if summary and not asked.site
        else _one_model(trained, sites)
    )
    swapped = _with_another_model(summary, asked.site, fitted) if summary else []
    unasked = [] if asked.site else [site for site in returning if site in swapped]
    evaluation = Evaluation(
        run=str(path.resolve()),
        fitted=fitted,
        trained_on=described,
        held_out=held_out,
        warnings=[NOT_THEIR_OWN.format(sites=some(unasked))] * bool(unasked),
        origin=origin_of(path, trained.weights_file if asked.site else None),
        lineage=(EarlierRun.open(path).lineage if summary else Lineage()) if uses_list else None,
        usual=what_training_saw(path, run.experiment, trained.schema)[0],
        results=results_to_keep(run.summary or {"sites": {}}) | {site: {} for site in swapped},
        returning=[] if asked.in_memory else seen,
    )
    if deployment:
        connect(deployment.server)
    else:
        _require_suited(experiment, evaluation)
    training = experiment.training.model_copy(update={"site_offsets": bool(evaluation.fitted.offsets)})
    # The rarer class there may be another than it was in the run.
    positive = summary and summary.positive_class
    decision = experiment.decision or (DecisionSettings(positive=positive) if positive else None)
    folder = RunFolder.create(out, experiment.model_copy(update={"training": training, "decision": decision}))
    with folder.beginning():
        evaluation.save(folder)
        if deployment:
            deployment.save(folder)
    return folder


def _changes_splits(layers: Sequence[Layer]) -> bool:
    return bool(merge(layers).keys() & {"seed", "dataset"})


def _deployment(run: RunFolder, asked: Asked, members: list[str], elsewhere: bool) -> Deployment | None:
    if asked.federation:
        return deployment_on(asked.federation, asked.sites, "--sites")
    if asked.sites or (run.is_deployed and not elsewhere):
        home = Deployment.of(run).server.path if run.is_deployed else Path("federation")
        return deployment_on(home, asked.sites or members, "--sites")
    return None


def _require_test_split(run: RunFolder, has_descriptions: bool) -> None:
    if run.is_evaluation:
        reason = "is itself an evaluation"
    elif run.experiment.dataset.cross_validates:
        reason = "was cross-validated, so its model trained on all its records"
    elif run.experiment.privacy.epsilon is not None:
        reason = "drew its test split in secret, under privacy.epsilon"
    elif not has_descriptions:
        reason = "has no checkpoint left by which to recognise its test split"
    else:
        return
    raise UserError(f"{run.path} {reason}. Name other data with dataset.path or --sites. {TEST_ALL}")


def _local_sites(experiment: Experiment) -> list[str]:
    try:
        return list(simulated_sites(experiment, fresh=True))
    except UserError as error:
        raise UserError(f"{error}\n{FROM_THE_RUN}") from error


def _require_suited(experiment: Experiment, evaluation: Evaluation) -> None:
    sites = simulated_sites(experiment)
    if problems := list(unknown_sites(experiment, sites)):
        raise UserError("\n".join(problems))
    evaluation.suited_to({name: describe(data, experiment.privacy.min_count) for name, data in sites.items()})


def _user_names_sites(new: Experiment, run: Experiment, layers: Sequence[Layer]) -> bool:
    """A name that comes from a file's, or from dealing, says nothing of whose data it is."""
    inherited = run.dataset.sites and new.dataset.sites == run.dataset.sites
    return bool(new.dataset.site or inherited or "sites" in given_dataset(layers))


def _on_same_files(new: Experiment, run: Experiment) -> Iterator[str]:
    def files(experiment: Experiment) -> dict[str, Path]:
        dataset = experiment.dataset
        paths = {name: dataset.at_site(name).path for name in dataset.sites} or {"This data": dataset.path}
        return {name: (path / (dataset.table or "")).resolve() for name, path in paths.items() if path}

    trained_on = set(files(run).values())
    return (name for name, file in files(new).items() if file in trained_on)


def _with_another_model(summary: Summary, lender: str | None, fitted: Fitted) -> list[str]:
    """The sites whose results in the run are of another model than this test's, and so show no drift."""
    owners = summary.with_own_model
    if lender in owners:
        return [site for site in summary.sites if site != lender]
    return [site for site in owners if site not in fitted.site_models]


def _one_model(trained: TrainedModel, sites: Sequence[str]) -> Fitted:
    offsets = dict.fromkeys(sites, trained.offsets) if trained.offsets else {}
    return Fitted(trained.schema, get_weights(trained.model), offsets=offsets, rule=trained.rule)


def _own_models(
    path: Path, summary: Summary, trained: TrainedModel, sites: Sequence[str], returning: Sequence[str]
) -> Fitted:
    """The run's own sites keep their models and offsets, where the run folder has them."""
    owners = [site for site in returning if (path / site_model_file(site)).exists()]
    if not summary.has_global_model and (others := [site for site in sites if site not in owners]):
        raise UserError(
            f"This run has no global model to test at {some(others)}: each site trained some or all layers "
            f"for itself. Add --site with one of {some(summary.sites)}."
        )
    # A site's offsets and rule are fitted to its own model, if it has one.
    elsewhere = set(summary.with_own_model) - set(owners)
    kept = [site for site in returning if site not in elsewhere]
    return Fitted(
        trained.schema,
        get_weights(trained.model),
        site_models={site: get_weights(TrainedModel.load(path, site).model) for site in owners},
        offsets={site: found for site in kept if (found := summary.sites[site].logit_offsets)},
        rules={site: rule for site in kept if (rule := summary.sites[site].decision)},
        rule=summary.decision.rule if summary.decision else None,
    )
