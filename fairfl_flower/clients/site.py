"""The NumPyClient that every site runs, whatever the method."""

import hashlib
import operator
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from flwr.client import NumPyClient
from flwr.common import NDArrays, Scalar

from fairfl_flower.clients import adversaries
from fairfl_flower.clients.compute import pick_device, repeatable
from fairfl_flower.clients.conditions import conditions
from fairfl_flower.clients.local import Local
from fairfl_flower.clients.offsets import fit_offsets
from fairfl_flower.clients.records import Records
from fairfl_flower.clients.release import Release
from fairfl_flower.clients.state import SiteState
from fairfl_flower.config import Experiment
from fairfl_flower.datasets.examples import Examples
from fairfl_flower.datasets.schema import Schema
from fairfl_flower.models import build_model, get_weights, set_weights, trainable_names
from fairfl_flower.randomness import keyed_rng, keyed_seed
from fairfl_flower.trees import Tree, flatten, unflatten

Fields = dict[str, Scalar]


@dataclass
class SiteClient(NumPyClient):
    """Arrays come and go as Flower's list, the model's first; the `outline` field names them."""

    name: str
    # The only way to the data. Under privacy it is a `Gate`.
    records: Records
    state: SiteState
    experiment: Experiment
    agreed: Schema | None
    # The method's half at a site, and its settings.
    hooks: type[Local]
    settings: Any

    def get_properties(self, config: Mapping[str, Scalar]) -> Fields:
        return {"outline": flatten(self.records.describe())[0]}

    def fit(self, parameters: NDArrays, config: Mapping[str, Scalar]) -> tuple[NDArrays, int, Fields]:
        """Validates the received model and, if the site is selected, trains it."""
        request = unflatten(str(config["outline"]), parameters)
        reply, examples = self._answer(request, "train", lambda local, _: self._fit(local, request))
        outline, arrays = flatten(reply)
        return arrays, examples, {"outline": outline}

    def evaluate(self, parameters: NDArrays, config: Mapping[str, Scalar]) -> tuple[float, int, Fields]:
        """The closing exchange, and the only code that reads the test split."""

        def results(local: Local, test: Examples) -> Tree:
            offsets = None
            if self.experiment.training.site_offsets:
                offsets = fit_offsets(local.logits(local.validation), local.validation).tolist()

            def logits(examples: Examples) -> torch.Tensor:
                found = local.logits(examples)
                return found if offsets is None else found + found.new_tensor(offsets)

            counts, scores = local.release.test_results(test, logits)
            return {
                "offsets": offsets,
                "validation": local.release.closing_counts(local.validation, local.logits).to_tree(),
                "test": counts.to_tree(),
                "scores": scores and scores.to_tree(),
            }

        reply, _ = self._answer(unflatten(str(config["outline"]), parameters), "test", results)
        n = sum(reply["test"]["n"]) if "test" in reply else 0
        return sum(reply["test"]["loss"]) / n if n else float("nan"), n, {"outline": flatten(reply)[0]}

    def query(self, parameters: NDArrays, config: Mapping[str, Scalar]) -> tuple[NDArrays, Fields]:
        """One of the further exchanges that the method declares."""
        request = unflatten(str(config["outline"]), parameters)
        if (topic := request["topic"]) not in self.hooks.queries:
            raise ValueError(f"'{topic}' is not among {self.hooks.__name__}.queries")
        digest = hashlib.sha256(str(config["outline"]).encode())
        for array in parameters:
            digest.update(array.tobytes())
        name = f"{topic}-{digest.hexdigest()[:16]}"
        outline, arrays = flatten(self._answer(request, name, lambda local, _: getattr(local, topic)())[0])
        return arrays, {"outline": outline}

    def _fit(self, local: Local, request: Tree) -> Tree:
        validation = local.measure(local.validation)
        device = conditions(self.experiment, local.site, local.round)
        if not (request["selected"] and device.available):
            return {"validation": validation.to_tree(), "update": None}
        training = local.measure(local.train).to_tree() if local.measures_training else None
        adversary = self.experiment.clients.adversaries.get(local.site)
        local.start(validation)
        if adversaries.trains(adversary):
            local.learn()
        extra = local.finish()
        local.release.settle()
        self.state.remember(local.round, local.memory)
        rng = keyed_rng(self.experiment.seed, local.site, local.round, "adversary")
        model = adversaries.tamper(
            request["model"], get_weights(local.model), trainable_names(local.model), adversary, rng
        )
        seconds = device.seconds(
            examples=len(local.train) * self.experiment.training.local_epochs,
            megabytes=float(np.sum([array.nbytes for array in model.values()])) / 1e6,
            cold=self.state.last_trained_before(local.round) != local.round - 1,
        )
        update = {"model": model, "training": training, "extra": extra, "seconds": seconds}
        return {"validation": validation.to_tree(), "update": update}

    def _answer(self, request: Tree, name: str, work: Callable[[Local, Any], Tree]) -> tuple[Tree, int]:
        """The reply, and the training size as the site has told it."""
        if (schema := self.agreed) is None:
            raise ValueError("the request carries no schema")
        experiment, round = self.experiment, operator.index(request["round"])

        def compute(splits: dict[str, Any], release: Release) -> Tree:
            # Dropout's masks go by place in the batch, so known masks would tie one record to the others.
            seed = (
                secrets.randbits(63)
                if release.private
                else keyed_seed(experiment.seed, self.name, round, name)
            )
            with repeatable(experiment.runtime.threads, seed, device := pick_device(experiment.runtime)):
                model = build_model(experiment.model, schema.shape, len(schema.classes), experiment.seed)
                if request["model"] is not None:
                    set_weights(model, request["model"])
                local = self.hooks(
                    site=self.name,
                    round=round,
                    experiment=experiment,
                    settings=self.settings,
                    instruction=request.get("instruction", {}),
                    memory=self.state.recall(round),
                    model=model.to(device),
                    device=device,
                    train=splits["train"],
                    validation=splits["validation"],
                    release=release,
                )
                return work(local, splits.get("test"))

        return self.records.answer(round, name, schema, compute, with_test=name == "test")
