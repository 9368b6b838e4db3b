"""The ways in which a command ends badly."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(Exception):
    """A mistake in the user's files or arguments. The message says what to change; the exit status is 2."""


class RunFailed(Exception):
    """A run that started and could not finish. The exit status is 1."""


class Mistake(UserError, RunFailed):
    """A user's mistake that came out only once the run had started. The exit status is 2."""


class Halted(RunFailed):
    """A run that its machine stopped, as a full disk or a dead process does. It resumes as it is."""


def explain(error: Exception) -> str:
    if isinstance(error, UserError | RunFailed):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return f"{type(error).__name__}: {error}"


def as_failure(error: Exception, reason: str | None = None) -> RunFailed:
    """How `error` ends a run."""
    reason = reason or explain(error)
    if isinstance(error, Halted | OSError):
        return Halted(reason)
    return Mistake(reason) if isinstance(error, UserError) else RunFailed(reason)


def suggestion(name: str, choices: Iterable[str]) -> str:
    """The nearest valid name as a question, or the valid names."""
    by_folded = {choice.casefold(): choice for choice in choices}
    if nearest := get_close_matches(name.casefold(), by_folded, n=1):
        return f"Did you mean '{by_folded[nearest[0]]}'?"
    names = list(by_folded.values())
    if not names:
        return "Remove it."
    return f"Choose from: {', '.join(names[:30])}{', ...' if len(names) > 30 else '.'}"
