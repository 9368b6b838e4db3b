"""Built-in and users' own components, imported only when an experiment names them."""

import gc
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from pkgutil import resolve_name
from typing import Any

from fairfl_flower.errors import UserError, suggestion

# Starts the name of what was given as an object that no import finds. No module can be called so.
IN_MEMORY = "in-memory:"
_held: dict[str, Any] = {}


@contextmanager
def holding(objects: Mapping[str, Any]) -> Iterator[None]:
    """Meanwhile these names stand for these objects, in this process and its forks."""
    before = dict(_held)
    _held.update(objects)
    try:
        yield
    finally:
        _held.clear()
        _held.update(before)


def known_only_here(text: str) -> bool:
    """Whether settings, as JSON, name what a new process could not import: a notebook's code, say."""
    in_notebook = '"__main__:' in text and not hasattr(sys.modules["__main__"], "__file__")
    return in_notebook or f'"{IN_MEMORY}' in text


@contextmanager
def importing(module: str) -> Iterator[None]:
    """A large import makes many objects and no garbage. Searching them takes a fifth of its time."""
    if module in sys.modules or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():
            # Straight into the oldest generation.
            gc.freeze()
            gc.unfreeze()
        gc.enable()


def resolve(key: str, name: str, built_in: Mapping[str, str]) -> Any:
    """The object behind `name`, the value of setting `key`: a built-in name or `my.module:attribute`."""
    if name in built_in:
        with importing(built_in[name].partition(":")[0]):
            return resolve_name(built_in[name])
    if name in _held:
        return _held[name]
    if name.startswith(IN_MEMORY):
        raise UserError(
            f"{key}: '{name}' was given as a Python object, which a run folder does not keep. In Python, "
            "give it again to resume(folder, data=..., model=..., strategy=...), and use the result."
        )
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
        with importing(module):
            return import_module(module)
    except ImportError as error:
        raise UserError(
            f"This needs {module}, which is not installed. Install fairfl-flower with its '{extra}' extra; "
            f"in a checkout: pip install '.[{extra}]'"
        ) from error
