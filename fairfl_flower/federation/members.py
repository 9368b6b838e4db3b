"""What the server knows once the sites have described their data."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from fairfl_flower.config import Experiment
from fairfl_flower.datasets.schema import Schema
from fairfl_flower.tasks import task_of
from fairfl_flower.tasks.task import Task
from fairfl_flower.trees import Tree, Weights


@dataclass(frozen=True)
class Federation:
    experiment: Experiment
    # The `classes`, `strata` and `groups` that the sites agreed on.
    schema: Schema
    # Site -> its training examples, in the sites' order.
    sizes: dict[str, int]
    # The trainable arrays that the sites share. The rest of a model are buffers, frozen layers and these:
    parameters: tuple[str, ...]
    # The arrays that stay at the sites. The server holds only their starting values.
    personal: tuple[str, ...] = ()
    # With `model.freeze` and built-in methods, these are in none of the models that the hooks see.
    frozen: Weights = field(default_factory=dict, repr=False)
    # In a continued run, gives the earlier model as a site used it.
    earlier: Callable[[str], Tree | None] | None = field(default=None, kw_only=True)

    @property
    def task(self) -> Task:
        return task_of(self.schema)

    @property
    def sites(self) -> list[str]:
        """The sites' names, in order."""
        return list(self.sizes)

    @property
    def sites_per_round(self) -> int:
        return max(int(self.experiment.training.participation * len(self.sizes) + 0.5), 1)

    def parameters_of(self, model: Weights) -> Weights:
        return {name: model[name] for name in self.parameters}

    def personal_of(self, model: Weights) -> dict[str, np.ndarray]:
        return {name: model[name] for name in self.personal}

    def vector(self, model: Weights) -> np.ndarray:
        """The trainable parameters end to end, in float64."""
        return np.concatenate([model[name].ravel() for name in self.parameters], dtype=np.float64)

    def with_vector(self, model: Weights, vector: np.ndarray) -> Weights:
        """`model` with its trainable parameters taken from `vector`, and its buffers as they are."""
        parts = np.split(vector, np.cumsum([model[name].size for name in self.parameters])[:-1])
        return dict(model) | {
            name: part.reshape(model[name].shape).astype(model[name].dtype)
            for name, part in zip(self.parameters, parts, strict=True)
        }
