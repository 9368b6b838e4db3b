"""The two ways in which a command ends badly."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(Exception):
    """A mistake in the user's files or arguments. The message says what to change; the exit status is 2."""


class RunFailed(Exception):
    """A run that started and could not finish. The exit status is 1."""


def suggestion(name: str, choices: Iterable[str]) -> str:
    """The nearest valid name as a question, or the valid names."""
    by_folded = {choice.casefold(): choice for choice in choices}
    if nearest := get_close_matches(name.casefold(), by_folded, n=1):
        return f"Did you mean '{by_folded[nearest[0]]}'?"
    names = list(by_folded.values())
    if not names:
        return "Remove it."
    return f"Choose from: {', '.join(names[:30])}{', ...' if len(names) > 30 else '.'}"
