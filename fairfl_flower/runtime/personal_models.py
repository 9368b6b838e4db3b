"""Where the sites' own models are once a run has ended."""

from collections.abc import Iterator

import safetensors.numpy

from fairfl_flower.clients.personal import PERSONAL_MODEL, read_mark
from fairfl_flower.datasets.names import some
from fairfl_flower.federation.method import Method
from fairfl_flower.runtime.run_folder import RunFolder
from fairfl_flower.trees import Weights


def is_personal(strategy: Method) -> bool:
    return any(each.local.overrides("personal_names", "personal_model") for each in strategy.together)


def personal_notes(folder: RunFolder, strategy: Method) -> list[str]:
    named, unnamed = strategy.round.adapted, strategy.round.adapted_in_sum
    if not (is_personal(strategy) or named or unnamed):
        return []
    use = (
        "It never left the site. There, give predict or export the folder "
        f"{folder.experiment_id}/{PERSONAL_MODEL} in the bundle's state folder."
        if folder.is_deployed
        else "To use it, give --site to predict or export."
    )
    if is_personal(strategy):
        return [f"Each site's results are those of its own model. {use}"]
    sites = " and ".join(
        [some(named)] * bool(named) + [f"{unnamed} of the sites that withheld their results"] * bool(unnamed)
    )
    return [
        f"A fine-tuned copy of the shared model did better on held-out data at {sites}, "
        f"so each such site's results are those of its copy. {use}"
    ]


def simulated_personal_models(folder: RunFolder) -> Iterator[tuple[str, Weights]]:
    """By site. The simulated sites' own folders go when the run completes."""
    for state in folder.simulated_states:
        home = state.folder / PERSONAL_MODEL
        if mark := read_mark(home):
            yield mark.site, safetensors.numpy.load_file(home / "model.safetensors")
