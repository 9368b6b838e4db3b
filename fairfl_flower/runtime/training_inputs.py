"""What a finished run's folder knows of the inputs that its model trained on."""

from contextlib import suppress
from pathlib import Path

from fairfl_flower.config import Experiment
from fairfl_flower.datasets.drift.usual import USUAL, Usual
from fairfl_flower.datasets.schema import Description, Schema
from fairfl_flower.errors import UserError
from fairfl_flower.runtime.run_folder import RunFolder

COARSER = {
    "table": "A number is flagged only from 10 or 20 standard deviations out, and a row only if nearly empty",
    "signal": "Only flat leads and a far other amplitude are found",
    "image": "Only blank images and a far other brightness are found",
}


def what_training_saw(folder: Path, experiment: Experiment, schema: Schema) -> tuple[Usual, list[str]]:
    """And which checks the folder lacks the records for."""
    usual = Usual.read(folder)
    is_stored = usual is not None
    if usual is None or not usual.covers(schema):
        described: dict[str, Description] = {}
        with suppress(UserError):
            described = RunFolder(folder, experiment, experiment_id="").descriptions
        usual = Usual.of(schema, described.values(), noised=experiment.privacy.epsilon is not None)
    if usual.noised:
        cause = "Under privacy.epsilon the sites told little of their inputs"
    elif not is_stored and usual.filled is None:
        cause = f"{folder} has no {USUAL}, the record of the training inputs"
    else:
        return usual, []
    found = (
        "Only blank images are found"
        if not usual.numbers and schema.kind == "image"
        else COARSER[schema.kind]
    )
    gaps = " A column that is empty more often goes unnoticed." * (len(usual.gaps) < len(schema.features))
    return usual, [f"{cause}. {found}.{gaps}"]
