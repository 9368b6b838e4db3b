"""The signatures and docstrings of the public names."""

import inspect
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import fairfl_flower
from fairfl_flower import flower
from fairfl_flower.federation import GroupCounts, Round, Update
from fairfl_flower.federation.members import Federation
from reference import descriptions
from reference.markdown import prose, table

INTRODUCTION = """\
These names are public, and everything else in the package is private. For examples, see
[Work in Python or a notebook](../how-to/python.md)."""
FOR_METHODS = ("Method", "Local", "Planned", "Payload", "Numbers")
# These classes also serve the engine. A method may rely on these members. Hooks are in running order.
MEMBERS = {
    "Method": "local Extra needs_one_class needs_only_sums summed setup why_not_with prepare select instruct "
    "check averaging_weight averaging_weights combine_models step_server observe outcome model_for aggregate",
    "Local": "Instruction measures_training queries releases averaged settings instruction memory model "
    "train task summed "
    "personal_names personal_model start alter_batch example_weights largest_weight observe_batch "
    "correct_gradients finish averaging_factor adapt loss weigh step train_aside measure",
    "Planned": "what share each_round times split",
    "Payload": "",
    "Federation": "schema sizes sites vector with_vector",
    "Round": "number model selected validation rng ask trace trace_groups event",
    "Update": "site examples model validation training loss extra seconds summed_over",
    "GroupCounts": "n correct loss held tpr group_loss",
}


def page() -> Iterator[str]:
    yield from ("# Python API", INTRODUCTION, "## Running experiments")
    running = sorted(set(fairfl_flower.__all__) - set(FOR_METHODS), key=str.swapcase)
    yield from _entries(getattr(fairfl_flower, name) for name in running)
    yield "## Writing a method"
    yield from _entries(getattr(fairfl_flower, name) for name in FOR_METHODS)
    yield from ("## What hooks receive", "You do not import these classes; hooks are given them.")
    yield from _entries([Federation, Round, Update, GroupCounts])
    yield from ("## For your own Flower app", "Import these from `fairfl_flower.flower`.")
    yield from _entries(getattr(flower, name) for name in flower.__all__)


def _entries(public: Iterable[Any]) -> Iterator[str]:
    for each in public:
        name, is_class = each.__name__, inspect.isclass(each)
        yield f"### `{name}`"
        if not is_class or (name not in MEMBERS and "__init__" in vars(each)):
            yield f"```text\n{_call(name, each)}\n```"
        yield prose(descriptions.docstring(each))
        if is_class:
            members = MEMBERS[name].split() if name in MEMBERS else _described_members(each)
            yield table(["Member", "Meaning"], (_member(each, member) for member in members))


def _described_members(owner: type) -> list[str]:
    """Without those that override Flower's, which its own manual covers."""
    return [
        name
        for name, member in vars(owner).items()
        if not name.startswith("_") and _function_of(member) and not hasattr(owner.__mro__[1], name)
    ]


def _member(owner: type, name: str) -> list[str]:
    member = inspect.getattr_static(owner, name, None)
    if not (function := _function_of(member)):
        return [f"`{name}`", descriptions.of_field(owner, name)]
    is_value = isinstance(member, property | cached_property)
    return [f"`{name if is_value else _call(name, function)}`", descriptions.docstring(function)]


def _function_of(member: Any) -> Any:
    for wrapped in ("fget", "func", "__func__"):
        member = getattr(member, wrapped, member)
    return member if inspect.isfunction(member) else None


def _call(name: str, function: Any) -> str:
    """Without the annotations, which are long and name private types."""
    parameters = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(function).parameters.values()
        if each.name not in ("self", "cls")
    ]
    return re.sub(r"<class '[\w.]*?(\w+)'>", r"\1", f"{name}{inspect.Signature(parameters)}").replace(
        "1000000000000000.0", "1e15"
    )
