"""Alone: each site trains and is tested on its own model. No weights leave it.

The sites still agree on classes and scaling, and start from the same model.

Compare it with other methods site by site: its AUC over all sites also rewards each model for knowing how
common the outcome is at its own site. Under `dataset.folds`, a site that is too small to train is tested on
the untrained model.
"""

from collections.abc import Iterable
from typing import Any

from torch import nn

from fairfl_flower.federation import Local, Method, ServerHooks


class AloneSite(Local):
    releases = ()

    @classmethod
    def personal_names(cls, model: nn.Module, settings: Any) -> Iterable[str]:
        return model.state_dict()


class Alone(Method):
    local = AloneSite
    needs_only_sums = True

    def why_not_with(self, other: ServerHooks) -> str | None:
        return (
            None
            if other.acts_on_examples_only
            else "no model is shared, so only a way of weighting or altering examples applies"
        )
