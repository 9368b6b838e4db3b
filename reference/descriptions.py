"""What the source says about a field or a function. Python keeps no docstring of a field."""

import ast
import inspect
import textwrap
from dataclasses import is_dataclass
from functools import cache
from itertools import takewhile, zip_longest
from typing import Any


class Undescribed(Exception):
    def __init__(self, what: str) -> None:
        super().__init__(f"{what} has no description. Give it a docstring.")


def docstring(described: Any) -> str:
    if is_dataclass(described) and "(" in (described.__doc__ or "").partition(" ")[0]:
        # That is the signature, which Python fills in. The class's file says what it is.
        described = inspect.getmodule(described)
    if not described.__doc__:
        raise Undescribed(getattr(described, "__qualname__", str(described)))
    return inspect.cleandoc(described.__doc__)


def of_field(owner: type, name: str) -> str:
    """The docstring under the field, or else the comment above it, in the class or one of its bases."""
    for base in owner.__mro__:
        if base.__module__.startswith("fairfl_flower") and (text := _fields(base).get(name)):
            return " ".join(text.split())
    raise Undescribed(f"{owner.__qualname__}.{name}")


@cache
def _fields(owner: type) -> dict[str, str]:
    lines = textwrap.dedent(inspect.getsource(owner)).splitlines()
    (definition,) = ast.parse("\n".join(lines)).body
    assert isinstance(definition, ast.ClassDef)
    found = {}
    for field, after in zip_longest(definition.body, definition.body[1:]):
        if isinstance(field, ast.AnnAssign):
            above = (line.strip() for line in reversed(lines[: field.lineno - 1]))
            comment = [line[1:] for line in takewhile(lambda line: line.startswith("#"), above)]
            under = ast.literal_eval(after.value) if isinstance(after, ast.Expr) else None
            found[ast.unparse(field.target)] = under or " ".join(reversed(comment))
    return found
