"""What a private site says when it cannot answer."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fairfl_flower.config import Experiment
from fairfl_flower.config.privacy import SiteLimits
from fairfl_flower.security.disclosure import Declined
from fairfl_flower.storage import write_atomically


class Refusal(Declined):
    """An error whose text does not depend on the site's records, so the server may read it."""


class OutOfBudget(Refusal):
    """A release that would pass the site's budget or the run's plan. It was not made."""


@contextmanager
def discreet(experiment: Experiment, limits: SiteLimits, folder: Path) -> Iterator[None]:
    """Keeps any other error's text, which may quote a record, in the site's `folder`."""
    try:
        yield
    except Exception as error:
        if isinstance(error, Refusal) or (experiment.privacy.epsilon is None and limits.epsilon is None):
            raise
        write_atomically(folder / "error.txt", traceback.format_exc(), private=True)
        raise Refusal(
            "It failed. The reason may quote a record, so it stays in error.txt in the site's own folder "
            "for this run (in a simulation, under checkpoints/sites)."
        ) from None
