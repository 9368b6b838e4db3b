"""The NumPyClient that every site runs, whatever the method."""

import hashlib
import math
import secrets
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import torch
from flwr.client import NumPyClient
from flwr.common import NDArrays, Scalar

from fairfl_flower.clients import adversaries
from fairfl_flower.clients.closing import VALIDATION_SCORES, positive_of
from fairfl_flower.clients.compute import pick_device, repeatable
from fairfl_flower.clients.conditions import conditions
from fairfl_flower.clients.earlier import own_earlier_weights
from fairfl_flower.clients.frozen import FrozenCopy
from fairfl_flower.clients.halves import Halves
from fairfl_flower.clients.local import Local
from fairfl_flower.clients.offsets import fit_offsets
from fairfl_flower.clients.personal import Kept, judged_model, save_personal_model
from fairfl_flower.clients.records import Records
from fairfl_flower.clients.release import Model, Release
from fairfl_flower.clients.spare_model import borrowed_model, new_model
from fairfl_flower.clients.state import SiteState
from fairfl_flower.config import Experiment
from fairfl_flower.config.targets import FINDINGS, LABEL
from fairfl_flower.datasets.examples import Examples
from fairfl_flower.datasets.schema import Schema
from fairfl_flower.models import get_weights, set_weights
from fairfl_flower.privacy.failures import Refusal
from fairfl_flower.protocol.messages import EarlierModel, QueryRequest, Request, TestRequest, TrainRequest
from fairfl_flower.protocol.rule import Rule
from fairfl_flower.randomness import keyed_rng, keyed_seed
from fairfl_flower.trees import Tree, Weights, flatten, unflatten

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
    halves: Halves
    frozen: FrozenCopy | None = None

    def get_properties(self, config: Mapping[str, Scalar]) -> Fields:
        return {"outline": flatten(self.records.describe())[0]}

    def fit(self, parameters: NDArrays, config: Mapping[str, Scalar]) -> tuple[NDArrays, int, Fields]:
        """Validates the received model and, if the site is selected, trains it."""
        request = TrainRequest.from_tree(_tree(parameters, config))
        reply, examples = self._answer(request, "train", lambda local, _: self._fit(local, request))
        outline, arrays = flatten(reply)
        return arrays, examples, {"outline": outline}

    def evaluate(self, parameters: NDArrays, config: Mapping[str, Scalar]) -> tuple[float, int, Fields]:
        """The closing exchange, and the only code that reads the test split."""
        request = TestRequest.from_tree(_tree(parameters, config))

        def results(local: Local, test: Examples) -> Tree:
            fitted = None
            if self.experiment.training.site_offsets:
                fitted = fit_offsets(local.logits(local.validation), local.validation).tolist()
            offsets = request.offsets or fitted

            def logits(examples: Examples) -> torch.Tensor:
                found = local.logits(examples)
                return found if offsets is None else found + found.new_tensor(offsets)

            tested = local.release.test_results(test, logits, request.rule).to_tree()
            if request.earlier and (old := self._earlier_model(local, request.earlier)):
                tested["earlier"] = local.release.comparison(test, old, (logits, request.rule)).to_tree()
            if not self.experiment.only_evaluates and (
                unknown := local.release.unknown_categories(local.train)
            ):
                tested["unknown"] = unknown
            return {
                "offsets": fitted,
                "validation": local.release.closing_counts(local.validation, local.logits).to_tree(),
                "rule": request.rule and request.rule.model_dump(),
                "test": tested.pop("counts"),
                **tested,
            }

        def close(local: Local, test: Examples) -> Tree:
            with judged_model(local, adapted := self._adapted(local)):
                reply: Tree = results(local, test) | ({"adapted": True} if adapted else {})
                if self.halves.is_personal or adapted:
                    save_personal_model(local, self.state.folder, reply["offsets"], request.rule)
            return reply

        reply, _ = self._answer(request, "test", close)
        n = sum(reply["test"]["n"]) if "test" in reply else 0
        return sum(reply["test"]["loss"]) / n if n else float("nan"), n, {"outline": flatten(reply)[0]}

    def _earlier_model(self, local: Local, told: EarlierModel) -> Model | None:
        """None if it was the site's own, and is lost."""
        schema, experiment = local.train.schema, self.experiment
        if experiment.only_evaluates or not experiment.model.continue_from:
            raise Refusal("It was asked to test a second model, but the experiment continues none.")
        if not (
            weights := own_earlier_weights(experiment, self.name, schema) if told.is_personal else told.model
        ):
            return None
        model = new_model(experiment, schema, self.frozen)
        set_weights(model, weights)
        then = replace(local, model=model.to(local.device))

        def logits(examples: Examples) -> torch.Tensor:
            found = then.logits(examples)
            return found if told.offsets is None else found + found.new_tensor(told.offsets)

        return logits, told.rule

    def query(self, parameters: NDArrays, config: Mapping[str, Scalar]) -> tuple[NDArrays, Fields]:
        """One of the further exchanges that the method declares, or that of `decision`."""
        request = QueryRequest.from_tree(_tree(parameters, config))
        digest = hashlib.sha256(str(config["outline"]).encode())
        for array in parameters:
            digest.update(array.tobytes())
        topic, name = request.topic, f"{request.topic}-{digest.hexdigest()[:16]}"
        if topic == VALIDATION_SCORES:
            plain = Request(round=request.round, model=request.model)
            reply, _ = self._answer(plain, name, lambda local, _: self._decision_scores(local))
        else:
            asked = self.halves.asked(topic)
            reply, _ = self._answer(request, name, lambda local, _: getattr(local.together[asked], topic)())
        outline, arrays = flatten(reply)
        return arrays, {"outline": outline}

    def _decision_scores(self, local: Local) -> Tree:
        if not ((settings := self.experiment.decision) and settings.is_fitted):
            raise Refusal("It was asked for its validation scores, but the experiment fits no decision.")
        if (task := local.train.schema.task) == FINDINGS:
            with judged_model(local, self._adapted(local)):
                each_finding = local.release.finding_scores(local.validation, local.logits)
            return {"findings": [each and each.to_tree() for each in each_finding]}
        if task != LABEL:
            raise Refusal(f"It was asked for its validation scores, which {task} do not have.")
        rule = Rule(positive=positive_of(settings, local.train.schema))
        with judged_model(local, self._adapted(local)):
            scores = local.release.decision_scores(local.validation, local.logits, rule)
        return {"scores": scores and scores.to_tree()}

    def _adapted(self, local: Local) -> Weights | None:
        """Stored, so that a decision is fitted to the very model that is tested."""
        half = next((each for each in local.together if each.overrides("adapt")), None)
        if not half or local.release.private or self.halves.is_personal or self.experiment.only_evaluates:
            return None
        return self.state.once(local.round, "adapted", lambda: {"model": half.adapt()})["model"]

    def _fit(self, local: Local, request: TrainRequest) -> Tree:
        with judged_model(local):
            validation = local.measure(local.validation)
        together, pools = local.together, self.halves.pools_sites
        device = conditions(self.experiment, local.site, local.round)
        if not (request.selected and (device.available or pools)):
            return {"validation": validation.to_tree(), "update": None}
        adversary = self.experiment.clients.adversaries.get(local.site)
        if pools:
            # The one learner is no site, so it neither cheats nor drops out.
            adversary, pooled = None, self.records.pooled(local.train.schema)
            for each in together:
                each.train = pooled
        measures = any(each.measures_training for each in together)
        training = local.measure(local.train).to_tree() if measures else None
        for each in together:
            each.start(validation)
        if adversaries.trains(adversary):
            local.learn()
        extra, *others = [each.finish() for each in together]
        local.release.settle()

        model = dict(get_weights(local.model))
        personal = {name: model.pop(name) for name in self.halves.personal_names(local.model)}
        self.state.remember(
            local.round, Kept([each.memory for each in together], personal).to_tree(self.halves)
        )
        sent: Weights = model
        if adversary:
            rng = keyed_rng(self.experiment.seed, local.site, local.round, "adversary")
            shared = self.halves.shared_parameters(local.model)
            sent = adversaries.tamper(request.model, model, shared, adversary, rng)
        seconds = device.seconds(
            examples=len(local.train) * self.experiment.training.local_epochs,
            megabytes=sum(array.nbytes for array in sent.values()) / 1e6,
            cold=self.state.last_trained_before(local.round) != local.round - 1,
        )
        update = {"model": sent, "training": training, "extra": extra, "seconds": seconds}
        if parts := dict(zip(self.halves.part_names, others, strict=True)):
            update["parts"] = parts
        if local.summed:
            factor = math.prod(float(each.averaging_factor()) for each in together)
            update |= {"examples": len(local.train), "factor": factor}
        return {"validation": validation.to_tree(), "update": update}

    def _answer(self, request: Request, name: str, work: Callable[[Local, Any], Tree]) -> tuple[Tree, int]:
        """The reply, and the training size as the site has told it. `work` gets the method's own half."""
        if (schema := self.agreed) is None:
            raise ValueError("the request carries no schema")
        experiment, round, halves = self.experiment, request.round, self.halves

        def compute(splits: dict[str, Any], release: Release) -> Tree:
            # Dropout's masks go by place in the batch, so known masks would tie one record to the others.
            seed = (
                secrets.randbits(63)
                if release.private
                else keyed_seed(experiment.seed, self.name, round, name)
            )
            # A network that has seen no record cannot carry one's trace into a private reply.
            anew = release.private or request.model is None
            with (
                repeatable(experiment.runtime.threads, seed, device := pick_device(experiment.runtime)),
                nullcontext(new_model(experiment, schema, self.frozen))
                if anew
                else borrowed_model(experiment, schema, self.frozen) as model,
            ):
                # Before any hook runs: one that failed on a bad instruction might fail for some records only.
                instructions = halves.instructions(request, len(schema.groups), model)
                kept = Kept.from_tree(self.state.recall(round), halves)
                if own := self._inherited(schema, round):
                    kept = kept._replace(arrays={name: own[name] for name in halves.personal_names(model)})
                if request.model is not None:
                    set_weights(model, {**request.model, **kept.arrays})
                elif kept.arrays:
                    set_weights(model, {**get_weights(model), **kept.arrays})
                local = halves.build(
                    instructions,
                    kept.memories,
                    site=self.name,
                    round=round,
                    experiment=experiment,
                    model=model if device.type == "cpu" else model.to(device),
                    device=device,
                    train=splits["train"],
                    validation=splits["validation"],
                    release=release,
                )
                for each in local.together if own else ():
                    each.inherit(own)
                return work(local, splits.get("test"))

        return self.records.answer(round, name, schema, compute, with_test=name == "test")

    def _inherited(self, schema: Schema, round: int) -> Weights:
        """In a continued run, a site's own model is its earlier one until it first trains."""
        if (
            self.experiment.model.continue_from
            and self.halves.is_personal
            and not self.state.last_trained_before(round)
        ):
            return own_earlier_weights(self.experiment, self.name, schema) or {}
        return {}


def _tree(parameters: NDArrays, config: Mapping[str, Scalar]) -> Tree:
    return unflatten(str(config["outline"]), parameters)
