"""A site's copy of the model's frozen arrays, which the server sends only once."""

from dataclasses import dataclass
from pathlib import Path

from flwr.app import ArrayRecord

from fairfl_flower.models.frozen import digest_of
from fairfl_flower.privacy.failures import Refusal
from fairfl_flower.protocol.arrays import to_numpy
from fairfl_flower.storage import load_state, save_state
from fairfl_flower.trees import Weights

KIND = "frozen arrays"


@dataclass(frozen=True)
class FrozenCopy:
    folder: Path
    digest: str

    @property
    def _file(self) -> Path:
        return self.folder / f"frozen-{self.digest[:32]}.safetensors"

    def receive(self, record: ArrayRecord | None) -> None:
        """With each request. `record` is in those that go to a site which may lack the arrays."""
        if record is None or self._file.exists():
            return
        arrays = {name: to_numpy(array) for name, array in record.items()}
        if digest_of(arrays) != self.digest:
            raise Refusal("The frozen layers that it was sent are not those that the request names.")
        save_state(self._file, KIND, arrays)
        for other in set(self.folder.glob("frozen-*.safetensors")) - {self._file}:
            other.unlink(missing_ok=True)

    def read(self) -> Weights:
        if not self._file.exists():
            raise Refusal("It has lost the model's frozen layers, which come again with the next request.")
        return load_state(self._file, KIND)
