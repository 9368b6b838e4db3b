"""Several mistakes, reported at once."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from fairfl_flower.errors import UserError

MAX_LINES = 50


class Problems(list[str]):
    """As a `with` block, ends in one UserError for all that was added or raised, a line each."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if self and (error is None or isinstance(error, UserError)):
            lines = list(dict.fromkeys([*self, *str(error or "").splitlines()]))
            if len(lines) > MAX_LINES:
                lines[MAX_LINES:] = [f"There are {len(lines) - MAX_LINES:,} more problems."]
            raise UserError("\n".join(lines)) from error

    @contextmanager
    def noting(self, prefix: str = "") -> Iterator[None]:
        """Goes on after a UserError."""
        try:
            yield
        except UserError as error:
            self.extend(prefix + line for line in str(error).splitlines())
