"""What the server is told when something goes wrong at a site."""

import traceback
from pathlib import Path

from fairfl_flower.errors import UserError

WITHHELD = "it failed; the reason is in its own log"


class Declined(UserError):
    """A site's refusal. Even a deployed site sends its text, which must quote none of its data or paths."""


def reason_for(error: Exception, *, deployed: bool) -> str:
    """Any other error may quote a cell or a file's name."""
    if deployed and not isinstance(error, Declined):
        return WITHHELD
    if isinstance(error, UserError):
        return str(error)
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} ({Path(frame.filename).name}, line {frame.lineno})"
