"""What a site keeps on its own disk for one experiment, by round, so that either side can restart."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from fairfl_flower.storage import load_state, save_state
from fairfl_flower.trees import Tree


@dataclass(frozen=True)
class SiteState:
    folder: Path

    def of_fold(self, fold: int | None) -> "SiteState":
        """The folds of a run share no memory and no stored reply."""
        return SiteState(self.folder / f"fold-{fold}") if fold else self

    def once(self, round: int, request: str, answer: Callable[[], Tree]) -> Tree:
        """The stored reply if the site has answered this before, so that nothing is released twice."""
        path = self.folder / f"reply-{round}-{request}.safetensors"
        if path.exists():
            return load_state(path, "site reply")
        reply = answer()
        save_state(path, "site reply", reply)
        # The server never goes back past its last checkpoint. Round 0's replies may carry privacy noise.
        for earlier, stale in self._files("reply"):
            if 0 < earlier < round:
                stale.unlink()
        # Left by a process that was killed. One for a later round may still be written to.
        for earlier, partial in self._files(".*", ".partial"):
            if earlier <= round:
                partial.unlink(missing_ok=True)
        return reply

    def memory_file(self, round: int) -> Path:
        return self.folder / f"memory-{round}.safetensors"

    def last_trained_before(self, round: int) -> int | None:
        return max((earlier for earlier, _ in self._files("memory") if earlier < round), default=None)

    def recall(self, round: int) -> Tree:
        """The method's memory as it was when `round` began."""
        last = self.last_trained_before(round)
        return {} if last is None else load_state(self.memory_file(last), "site memory")

    def remember(self, round: int, memory: Tree) -> None:
        save_state(self.memory_file(round), "site memory", memory)
        # The one before stays, in case this round is run again.
        last = self.last_trained_before(round) or 0
        for earlier, stale in self._files("memory"):
            if earlier < last:
                stale.unlink()

    def _files(self, kind: str, ending: str = ".safetensors") -> list[tuple[int, Path]]:
        """With the round that each is for."""
        matches = {
            path: re.match(r"\.?\w+-(\d+)", path.name) for path in self.folder.glob(f"{kind}-*{ending}")
        }
        return [(int(match[1]), path) for path, match in matches.items() if match]
