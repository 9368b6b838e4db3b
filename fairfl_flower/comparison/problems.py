"""The mistakes in a comparison's experiments, gathered so that they can be told at once."""

from collections.abc import Iterator
from contextlib import contextmanager

from fairfl_flower.errors import UserError
from fairfl_flower.report.formats import listed

MAX_PROBLEMS = 20


class ProblemsByRun:
    def __init__(self) -> None:
        # Message -> where it came up. Most come up in many runs.
        self._places: dict[str, list[str]] = {}
        self._tried: set[str] = set()

    def __contains__(self, place: str) -> bool:
        return any(place in places for places in self._places.values())

    @contextmanager
    def noting(self, place: str) -> Iterator[None]:
        self._tried.add(place)
        try:
            yield
        except UserError as error:
            self._places.setdefault(str(error), []).append(place)

    def raise_any(self) -> None:
        lines = [
            message if set(places) == self._tried else f"{listed(places, 2)}: {message}"
            for message, places in self._places.items()
        ]
        if len(lines) > MAX_PROBLEMS:
            lines[MAX_PROBLEMS:] = [f"... and {len(lines) - MAX_PROBLEMS} more."]
        if lines:
            raise UserError("\n".join(lines))
