"""A round's updates, kept on disk beyond a few megabytes, so that memory does not grow with the sites."""

import tempfile
import weakref
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO

import numpy as np

from fairfl_flower.storage import writing
from fairfl_flower.trees import Weights

IN_MEMORY_BYTES = 32 << 20


class Spool:
    """Its file has no name, and goes with the last model that it holds."""

    def __init__(self) -> None:
        self.file = tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, _close, self.file)

    def keep(self, model: Weights) -> "SpooledWeights":
        places = {}
        with writing(Path(tempfile.gettempdir())):
            for name, array in model.items():
                places[name] = (self.file.seek(0, 2), array.dtype, array.shape)
                self.file.write(array.tobytes())
            self.file.flush()
        return SpooledWeights(self, places)


def _close(file: IO[bytes]) -> None:
    # After a failed write, closing tries it again.
    with suppress(OSError):
        file.close()


class SpooledWeights(Mapping[str, np.ndarray]):
    """Reads an array each time that it is asked for one."""

    def __init__(self, spool: Spool, places: dict[str, tuple[int, np.dtype, tuple[int, ...]]]) -> None:
        self._spool, self._places = spool, places

    def __getitem__(self, name: str) -> np.ndarray:
        start, dtype, shape = self._places[name]
        array = np.empty(shape, dtype)
        self._spool.file.seek(start)
        self._spool.file.readinto(array.reshape(-1).view(np.uint8).data)
        return array

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)
