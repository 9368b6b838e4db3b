"""What is learned. A task is one file, and a line in `BUILT_IN`."""

from functools import lru_cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from fairfl_flower.config.targets import FINDINGS, LABEL, MASKS

if TYPE_CHECKING:
    from fairfl_flower.tasks.task import Task

CLASSIFICATION = LABEL
BUILT_IN: dict[str, str] = {
    LABEL: "fairfl_flower.tasks.classification:Classification",
    FINDINGS: "fairfl_flower.tasks.findings:Findings",
    MASKS: "fairfl_flower.tasks.masks:Masks",
}


def task_of(schema: Any) -> "Task":
    if getattr(schema, "apart", False):
        from fairfl_flower.tasks.by_attribute import ByAttribute

        return ByAttribute(
            schema.classes, schema.strata, tuple(len(each.titles) for each in schema.attributes)
        )
    return find_task(getattr(schema, "task", LABEL), tuple(schema.classes), tuple(schema.strata))


def outcomes_of(task: str, classes: tuple[str, ...]) -> tuple[str, ...]:
    """What the attributes are crossed with to make the groups."""
    return classes if task == LABEL else find_task(task, classes, ("",)).outcomes


@lru_cache(maxsize=8)
def find_task(name: str, classes: tuple[str, ...], strata: tuple[str, ...]) -> "Task":
    """A server gives a site this name, so it is never taken for an import."""
    return resolve_name(BUILT_IN[name])(classes, strata)
