"""Who hears that a round has finished."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# Called with the rounds finished and the rounds planned.
OnRound = Callable[[int, int], None]


def _print_round(finished: int, planned: int) -> None:
    print(f"Round {finished} of {planned}", flush=True)


# Flower gives a ServerApp no way to pass a callback. Under `flwr run` the default prints to its log.
_listener: ContextVar[OnRound] = ContextVar("listener", default=_print_round)


def announce(finished: int, planned: int) -> None:
    _listener.get()(finished, planned)


@contextmanager
def listening(on_round: OnRound | None) -> Iterator[None]:
    token = _listener.set(on_round or (lambda finished, planned: None))
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def after(earlier: int, planned: int) -> Iterator[None]:
    """Counts on from `earlier` rounds, of `planned` in all."""
    listener = _listener.get()

    def count_on(finished: int, _: int) -> None:
        if finished or not earlier:
            listener(earlier + finished, planned)

    with listening(count_on):
        yield
