"""The server's half of sending a model's frozen arrays to each site only once."""

from dataclasses import dataclass, field
from functools import cached_property
from weakref import WeakKeyDictionary

from flwr.app import ArrayRecord, ConfigRecord, Message, RecordDict
from flwr.serverapp import Grid

from fairfl_flower.clients.protocol import FROZEN, Briefing
from fairfl_flower.config import Experiment
from fairfl_flower.models.frozen import digest_of
from fairfl_flower.protocol.arrays import to_flower
from fairfl_flower.security.sealed_grid import ABSENT
from fairfl_flower.trees import Weights


@dataclass
class FrozenArrays:
    arrays: Weights
    # The sites that have answered a request with the arrays in it, and have not failed since.
    holders: set[str] = field(default_factory=set)

    @cached_property
    def digest(self) -> str:
        return digest_of(self.arrays)

    @cached_property
    def _record(self) -> ArrayRecord:
        return ArrayRecord({name: to_flower(array) for name, array in self.arrays.items()})

    def enclose(self, site: str, content: RecordDict) -> None:
        if site not in self.holders:
            content[FROZEN] = self._record

    def note(self, site: str, reply: Message) -> None:
        if not reply.has_error():
            self.holders.add(site)
        elif reply.error.code != ABSENT:
            self.holders.discard(site)


def travels_once(experiment: Experiment) -> bool:
    """A user's own method keeps the whole model: it may read the frozen layers, or thaw them."""
    names = experiment.strategy.name, *experiment.strategy.parts
    return experiment.model.freeze and not any(":" in name for name in names)


# By grid, so that the folds of a run share them.
_sent_on: WeakKeyDictionary[Grid, FrozenArrays] = WeakKeyDictionary()


def send_once(grid: Grid, arrays: Weights) -> str | None:
    """From now on they go with a site's requests until it has them. Returns their digest."""
    if not arrays:
        _sent_on.pop(grid, None)
        return None
    new, old = FrozenArrays(arrays), _sent_on.get(grid)
    _sent_on[grid] = old if old and old.digest == new.digest else new
    return new.digest


def frozen_for(grid: Grid, briefing: ConfigRecord) -> FrozenArrays | None:
    """Those that the briefing names."""
    frozen = _sent_on.get(grid) if _sent_on else None
    return frozen if frozen and frozen.digest == Briefing.from_record(briefing).frozen else None
