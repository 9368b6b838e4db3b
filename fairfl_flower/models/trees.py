"""An XGBoost booster as a module, so that it is sent, judged and stored like any other model."""

import json
from typing import Any

import numpy as np
import torch
from torch import nn

from fairfl_flower import plugins
from fairfl_flower.errors import UserError
from fairfl_flower.trees import Tree, Weights


class BoostedTrees(nn.Module):
    """Its one buffer is the booster's JSON, empty until the first trees have grown."""

    booster: torch.Tensor

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.classes = classes
        self.register_buffer("booster", torch.empty(0, dtype=torch.uint8))
        self._loaded: Any = None

    def _load_from_state_dict(self, state_dict: dict[str, torch.Tensor], prefix: str, *_: Any) -> None:
        # The buffer grows, which a plain load refuses.
        self.booster, self._loaded = state_dict[f"{prefix}booster"].clone(), None

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        if not len(self.booster):
            return inputs.new_zeros(len(inputs), self.classes)
        margins = self._xgboost().inplace_predict(inputs.flatten(1).cpu().numpy(), predict_type="margin")
        return torch.tensor(margins, device=inputs.device)

    def grow(
        self, inputs: torch.Tensor, labels: np.ndarray, weights: np.ndarray, rounds: int, **settings: Any
    ) -> None:
        """Adds a tree for each class, `rounds` times."""
        xgboost, threads = plugins.optional("xgboost", "xgboost"), torch.get_num_threads()
        data = xgboost.DMatrix(inputs.flatten(1).numpy(), labels, weight=weights, nthread=threads)
        # A fixed base score: otherwise each site would estimate its own, and only one could be kept.
        fixed = {
            "objective": "multi:softprob",
            "num_class": self.classes,
            "base_score": 0.5,
            "nthread": threads,
        }
        grown = xgboost.train(
            settings | fixed, data, rounds, xgb_model=self._xgboost() if len(self.booster) else None
        )
        self.booster, self._loaded = torch.frombuffer(grown.save_raw("json"), dtype=torch.uint8), None

    def _xgboost(self) -> Any:
        if self._loaded is None:
            xgboost = plugins.optional("xgboost", "xgboost")
            raw = bytearray(self.booster.cpu().numpy().tobytes())
            self._loaded = xgboost.Booster({"nthread": torch.get_num_threads()}, model_file=raw)
        return self._loaded


def xgboost(shape: tuple[int, ...], classes: int) -> nn.Module:
    plugins.optional("xgboost", "xgboost")
    if len(shape) != 1:
        raise UserError("model.name: xgboost is for tables. For images and signals, choose a network.")
    return BoostedTrees(classes)


def trees_of(model: Weights) -> list[Tree]:
    return _forest(_parse(model))["trees"] if model["booster"].size else []


def with_trees(like: Weights, trees: list[Tree]) -> Weights:
    """A booster like `like` that holds just these trees: whole rounds of one tree for each class."""
    booster = _parse(like)
    classes = int(booster["learner"]["learner_model_param"]["num_class"])
    forest = _forest(booster)
    forest["trees"] = [tree | {"id": number} for number, tree in enumerate(trees)]
    forest["tree_info"] = [number % classes for number in range(len(trees))]
    forest["iteration_indptr"] = list(range(0, len(trees) + 1, classes))
    forest["gbtree_model_param"]["num_trees"] = str(len(trees))
    return _stored(booster)


def with_inputs_moved(model: Weights, places: list[int], inputs: int) -> Weights:
    """For rows of so many inputs, among which each of the model's own is at its place."""
    booster = _parse(model)
    booster["learner"]["learner_model_param"]["num_feature"] = str(inputs)
    for tree in _forest(booster)["trees"]:
        tree["tree_param"]["num_feature"] = str(inputs)
        tree["split_indices"] = [places[index] for index in tree["split_indices"]]
    return _stored(booster)


def _stored(booster: Tree) -> Weights:
    return {
        "booster": np.frombuffer(bytearray(json.dumps(booster, separators=(",", ":")).encode()), np.uint8)
    }


def _parse(model: Weights) -> Tree:
    return json.loads(model["booster"].tobytes())


def _forest(booster: Tree) -> Tree:
    return booster["learner"]["gradient_booster"]["model"]
