"""What `model.weights` cannot promise, and `model.continue_from` does."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from fairfl_flower.config import Experiment
from fairfl_flower.datasets.extension import input_names
from fairfl_flower.datasets.names import some
from fairfl_flower.datasets.schema import Schema
from fairfl_flower.datasets.splitting.layout import Earlier
from fairfl_flower.datasets.splitting.recognition import Search, trained_on
from fairfl_flower.datasets.splitting.splits import SiteData
from fairfl_flower.errors import UserError
from fairfl_flower.models.expectations import expected_scaling
from fairfl_flower.provenance import read_provenance


def run_of(experiment: Experiment) -> Path | None:
    """The run folder that holds `model.weights`, if one does."""
    if (file := experiment.model.weights) is None or experiment.model.continue_from:
        return None
    folder = file.parent.parent if file.parent.name == "site-models" else file.parent
    is_its_model = file.name == "model.safetensors" or folder != file.parent
    return folder if is_its_model and (folder / "schema.json").is_file() else None


def require_same_order(experiment: Experiment, schema: Schema) -> None:
    """Weights go by place, so the same inputs in another order would pass unnoticed."""
    then, now = _inputs_then(experiment), input_names(schema)
    if then and then != now and set(then) == set(now):
        raise UserError(
            f"model.weights: {run_of(experiment)} had these columns in another order, so each would get "
            f"another's weights. To match them by name, use model.continue_from: {run_of(experiment)}"
        )


def _inputs_then(experiment: Experiment) -> list[tuple[str, str | None]]:
    if folder := run_of(experiment):
        with suppress(ValueError):
            return input_names(Schema.model_validate_json((folder / "schema.json").read_bytes()))
    return []


def overlap_warnings(
    experiment: Experiment, schema: Schema, sites: Mapping[str, SiteData] | None
) -> Iterator[str]:
    """`sites` are those of a simulation."""
    if (file := experiment.model.weights) is None or experiment.model.continue_from:
        return
    folder, found = run_of(experiment), None
    if (then := _inputs_then(experiment)) and then != input_names(schema):
        yield (
            f"model.weights: {folder} had other columns, categories or gaps than this data. Its weights go "
            "by place, so they are misplaced or unused. model.continue_from matches them by name."
        )
    if folder is None and schema.kind == "image":
        with suppress(UserError):
            # With their published head, they are the publisher's.
            if expected_scaling(experiment.model.model_copy(update={"scaling": "auto"}), schema.shape[0]):
                return
    if folder and sites and experiment.privacy.epsilon is None:
        found = _trained_on(folder, sites, experiment)
    remedy = f"To keep each patient's split, use model.continue_from: {folder or 'RUN_DIR'}"
    if found is None:
        yield (
            f"model.weights: nothing shows that {file} was not trained on these test patients. If it was, "
            f"the results flatter the model. {remedy}"
        )
    elif flattered := [site for site, (count, _) in found.items() if count]:
        count, tested = map(sum, zip(*found.values(), strict=True))
        size = f"{count:,} of the {tested:,}" if count >= experiment.privacy.min_count else "some of the"
        yield (
            f"model.weights: {file} was trained on {size} test records, at {some(flattered)}. That flatters "
            f"the results. {remedy}"
        )


def _trained_on(
    folder: Path, sites: Mapping[str, SiteData], experiment: Experiment
) -> dict[str, tuple[int, int]] | None:
    """By site, the test records that the run trained on, and all. None if it cannot be told."""
    if (provenance := read_provenance(folder)) and provenance.lineage.unlisted:
        return None
    found, known = {}, dict[int, Earlier]()
    for site, data in sites.items():
        if id(data.source) not in known:
            search = Search(data.source, data.layout, site if experiment.dataset.sites else None)
            known[id(data.source)] = search.through(folder, only_if_sure=True)
        if not (earlier := known[id(data.source)]).listed:
            return None
        tested = data.pool if experiment.dataset.cross_validates else data.rows["test"]
        found[site] = int(trained_on(earlier, tested).sum()), len(tested)
        if data.shares_test_set:
            return {"all sites": found[site]}
    return found
