"""Each command's help."""

import inspect
from collections.abc import Iterator
from typing import Any

from typer.main import get_group
from typer.utils import get_params_from_function

from fairfl_flower.cli import app
from reference.descriptions import Undescribed
from reference.markdown import prose, table

INTRODUCTION = """\
`fairfl COMMAND --help` prints the options too. The exit status is 2 for a mistake in your files or
arguments, and 1 for a run that failed. Set `FAIRFL_DEBUG=1` to see tracebacks."""


def page() -> Iterator[str]:
    yield from ("# Commands", INTRODUCTION)
    for name, command in get_group(app).commands.items():
        if not command.help:
            raise Undescribed(f"fairfl {name}")
        shown: list[Any] = [each for each in command.params if not getattr(each, "hidden", False)]
        usage = (_written(each) for each in shown if each.param_type_name == "argument" or each.required)
        yield f"## `fairfl {name}`"
        yield f"```text\nfairfl {' '.join([name, *usage])} [OPTIONS]\n```"
        yield prose(inspect.cleandoc(command.help))
        yield table(
            ["Argument", "Meaning"], ([f"`{_written(each)}`", _meaning(command, each)] for each in shown)
        )


def _written(parameter: Any) -> str:
    value = parameter.metavar or parameter.name.upper()
    if parameter.param_type_name == "argument":
        return value
    return parameter.opts[0] if parameter.is_flag else f"{parameter.opts[0]} {value}"


def _meaning(command: Any, parameter: Any) -> str:
    # From the declaration, since Click drops the help of Typer's arguments.
    declared = get_params_from_function(inspect.unwrap(command.callback))[parameter.name].default
    if not declared.help:
        raise Undescribed(f"fairfl {command.name} {_written(parameter)}")
    text, _, stated = declared.help.partition(" [default: ")
    default = stated.removesuffix("]") or (parameter.default and f"`{parameter.default}`")
    return f"{text} Default: {default}." if default else text
