"""A method with the parts of `strategy.with`: which of them go together, and why others do not."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import combinations, permutations
from typing import Any, NamedTuple

from fairfl_flower.clients.halves import Half, Halves
from fairfl_flower.clients.local import Local
from fairfl_flower.errors import UserError
from fairfl_flower.federation.members import Federation
from fairfl_flower.federation.method import Method
from fairfl_flower.security.secagg.group import MIN_SITES

# Hooks that replace a whole step, so that another method's would be skipped without a word.
WHOLE_STEPS, WHOLE_LOCAL_STEPS = ("model_for", "aggregate"), ("learn", "loss", "weigh", "step")
ON_BATCHES = ("alter_batch", "example_weights", "observe_batch")
SERVER_STEPS, LOCAL_STEPS = (
    ("setup", "prepare", "instruct", "observe"),
    ("start", "correct_gradients", "finish"),
)
# What only one of a run's methods can decide.
ROLES: dict[str, Callable[[Method], bool]] = {
    "choose the sites that train": lambda each: each.overrides("select"),
    "weight the examples": lambda each: each.local.overrides("example_weights"),
    "decide how much each site counts": lambda each: (
        each.weighs_sites or each.overrides("aggregate", "combine_models")
    ),
    "give each site a model of its own": lambda each: (
        each.overrides("model_for") or each.local.overrides("personal_model")
    ),
}


class Choice(NamedTuple):
    name: str
    method: type[Method]
    settings: Any


@dataclass(frozen=True)
class Composition:
    # The method of `strategy.name`, then its parts.
    chosen: tuple[Choice, ...]

    @property
    def halves(self) -> Halves:
        return Halves(tuple(Half(name, method.local, settings) for name, method, settings in self.chosen))

    @property
    def releases_likelihoods(self) -> bool:
        return any(each.method.releases_likelihoods for each in self.chosen)

    @property
    def weighs_by_size(self) -> bool:
        return not any(each.method.overrides("averaging_weight") for each in self.chosen)

    def why_not_summed(self) -> Iterator[str]:
        for k, (name, method, settings) in enumerate(self.chosen):
            if reason := method.why_not_summed(settings):
                key = f"strategy.{'with' if k else 'name'}"
                yield f"{key}: {name} cannot run under privacy.secure_aggregation: {reason}."

    def build(self, federation: Federation) -> Method:
        """Raises one UserError with every reason against the combination."""
        for choice in self.chosen:
            _require_one_lineage(choice)
        together = [each.method(each.settings, federation) for each in self.chosen]
        names = [each.name for each in self.chosen]
        if problems := [*_clashes(names, together), *self._against_settings(together, federation)]:
            raise UserError("\n".join(problems))
        for name, each in zip([None, *names[1:]], together, strict=True):
            each.part_name, each.together = name, list(together)
        return together[0]

    def _against_settings(self, together: list[Method], federation: Federation) -> Iterator[str]:
        experiment = federation.experiment
        if experiment.privacy.secure_aggregation and federation.sites_per_round < MIN_SITES:
            sites = len(federation.sizes)
            few = f"training.participation selects {federation.sites_per_round} of {sites}"
            yield (
                f"privacy.secure_aggregation needs {MIN_SITES} or more sites in each round, since one of two "
                f"could subtract its own part, but {few if sites >= MIN_SITES else f'this run has {sites}'}."
            )
        if not federation.task.one_class:
            needs = {f"strategy {each.name}": each.method.needs_one_class for each in self.chosen} | {
                "training.site_offsets": experiment.training.site_offsets,
                "privacy.likelihood_epsilon": experiment.privacy.likelihood_epsilon is not None,
                "label-flip": any(
                    each.kind == "label-flip" for each in experiment.clients.adversaries.values()
                ),
            }
            yield from (f"{what} needs one class for each example." for what in needs if needs[what])
        for (name, *_), each in zip(self.chosen, together, strict=True):
            if (
                each.local.overrides("personal_names", "personal_model")
                and experiment.training.output == "mean"
            ):
                yield f"training.output must be last: with {name}, each site keeps its last round's weights."
            noised = self.releases_likelihoods and experiment.privacy.likelihood_epsilon is not None
            if noised and each.needs_training_counts and not each.releases_likelihoods:
                yield f"privacy.likelihood_epsilon would hide nothing: {name} sends its groups' sizes."


def _require_one_lineage(choice: Choice) -> None:
    """Inheriting from two methods runs only one's hook, without a word."""
    for made, root, hooks in (
        (choice.method, Method, SERVER_STEPS),
        (choice.method.local, Local, LOCAL_STEPS),
    ):
        for hook in hooks:
            first, *others = [base for base in made.__mro__ if hook in vars(base)]
            rivals = (each for each in others if not issubclass(first, each) and not issubclass(root, each))
            if _is_built_in(first) and (rival := next(filter(_is_built_in, rivals), None)):
                raise UserError(
                    f"strategy: {made.__name__} inherits `{hook}` from {first.__name__}, so that of "
                    f"{rival.__name__} would never run. Combine methods with strategy.with instead."
                )


def _is_built_in(base: type) -> bool:
    return base.__module__.startswith("fairfl_flower.strategies.")


def _clashes(names: list[str], together: list[Method]) -> Iterator[str]:
    """One reason for each pair that cannot run together."""
    reasons: dict[frozenset[int], str] = {}
    for k, part in enumerate(together[1:], start=1):
        if reason := _why_no_part(part, together[0], names[k], names[0]):
            reasons[frozenset((0, k))] = reason
    for j, k in permutations(range(len(together)), 2):
        if reason := together[j].why_not_with(together[k]):
            reasons.setdefault(frozenset((j, k)), reason)
    for j, k in combinations(range(len(together)), 2):
        if reason := _rivalry(together[j], together[k]):
            reasons.setdefault(frozenset((j, k)), reason)
    for pair, reason in reasons.items():
        yield f"strategy.with: {names[max(pair)]} does not go with {names[min(pair)]}: {reason}."


def _why_no_part(part: Method, method: Method, part_name: str, name: str) -> str | None:
    own = [*filter(part.overrides, WHOLE_STEPS), *filter(part.local.overrides, WHOLE_LOCAL_STEPS)]
    if own:
        return f"{part_name} has its own `{own[0]}`, so it can only be strategy.name"
    if method.local.overrides("learn"):
        return f"{name} does not train by gradient steps"
    if method.local.overrides("loss", "weigh") and part.local.overrides(*ON_BATCHES):
        return f"{name} has its own `loss`, which would pass over what {part_name} does to each batch"
    if method.overrides("model_for") and part.overrides("step_server"):
        return f"under {name} the sites do not train the global model that {part_name} moves"
    return None


def _rivalry(one: Method, other: Method) -> str | None:
    if type(one) is type(other):
        return "they are the same"
    if role := next((role for role, has in ROLES.items() if has(one) and has(other)), None):
        return f"both {role}"
    if shared := sorted({*one.local.queries} & {*other.local.queries}):
        return f"both have a query named '{shared[0]}'"
    return None
