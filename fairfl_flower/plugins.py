"""Built-in and users' own components, imported only when an experiment names them."""

from collections.abc import Mapping
from importlib import import_module
from pkgutil import resolve_name
from typing import Any

from fairfl_flower.errors import UserError, suggestion


def resolve(key: str, name: str, built_in: Mapping[str, str]) -> Any:
    """The object behind `name`, the value of setting `key`: a built-in name or `my.module:attribute`."""
    if name in built_in:
        return resolve_name(built_in[name])
    if ":" not in name:
        raise UserError(f"{key}: '{name}' is unknown. {suggestion(name, built_in)}")
    try:
        return resolve_name(name)
    except Exception as error:
        raise UserError(
            f"{key}: cannot import '{name}' ({type(error).__name__}: {error}). "
            "The module must be installed or lie in the current folder."
        ) from error


def optional(module: str, extra: str) -> Any:
    """A library that one of this package's extras brings."""
    try:
        return import_module(module)
    except ImportError as error:
        raise UserError(
            f"This needs {module}, which is not installed. Install fairfl-flower with its '{extra}' extra; "
            f"in a checkout: pip install '.[{extra}]'"
        ) from error
