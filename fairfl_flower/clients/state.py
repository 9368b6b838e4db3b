"""What a site keeps on its own disk for one experiment, by round, so that either side can restart."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from fairfl_flower.storage import is_empty_state, load_state, save_state, writing
from fairfl_flower.trees import Tree

_STORED = re.compile(r"(reply|memory)-(\d+).*\.safetensors|\.\w+-(\d+).*\.partial")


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
                (self.folder / stale).unlink()
        # Left by a process that was killed. One for a later round may still be written to.
        for earlier, partial in self._files(None):
            if earlier <= round:
                (self.folder / partial).unlink(missing_ok=True)
        return reply

    def memory_file(self, round: int) -> Path:
        return self.folder / f"memory-{round}.safetensors"

    def last_trained_before(self, round: int) -> int | None:
        return max((earlier for earlier, _ in self._files("memory") if earlier < round), default=None)

    def recall(self, round: int) -> Tree:
        """The method's memory as it was when `round` began."""
        last = self.last_trained_before(round)
        if last is None or is_empty_state(file := self.memory_file(last)):
            return {}
        return load_state(file, "site memory")

    def remember(self, round: int, memory: Tree) -> None:
        # The one before stays, in case this round is run again.
        stale = sorted(earlier for earlier, _ in self._files("memory") if earlier < round)[:-1]
        new = self.memory_file(round)
        if stale and not memory and is_empty_state(old := self.memory_file(stale[-1])):
            # It tells only that the site trained, and a new name is far cheaper than a new file.
            with writing(new):
                old.replace(new)
            stale.pop()
        else:
            save_state(new, "site memory", memory)
        for earlier in stale:
            self.memory_file(earlier).unlink()

    def _files(self, kind: str | None) -> list[tuple[int, str]]:
        """The names of that kind, or else of half-written files, with the round that each is for."""
        try:
            matches = map(_STORED.fullmatch, os.listdir(self.folder))  # noqa: PTH208
        except (FileNotFoundError, NotADirectoryError):
            return []
        return [(int(each[2] or each[3]), each[0]) for each in matches if each and each[1] == kind]
