"""What server and site say to each other inside the seal."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Annotated, Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, RecordDict
from pydantic import BaseModel, Field

from fairfl_flower.config import Experiment
from fairfl_flower.datasets.schema import Schema
from fairfl_flower.protocol.arrays import record_of, to_numpy
from fairfl_flower.trees import Tree, flatten, unflatten

DESCRIBE = "query.describe"
# The record in which the frozen arrays come, beside a request.
FROZEN = "frozen"


class Briefing(BaseModel):
    """Sent with every request, so that a restarted site needs nothing from earlier ones."""

    # Ours, because Flower's run id changes on resume. It names a folder at each site.
    experiment_id: str = Field(pattern=r"^[0-9a-f]{32}$")
    experiment: Experiment
    # None until the sites have described their data.
    agreed: Schema | None = None
    # The ids of the runs behind `model.continue_from`, the latest first.
    earlier_runs: tuple[Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")], ...] = ()
    # The digest of the model's frozen arrays, if they are left out of the models that come and go.
    frozen: str | None = Field(default=None, pattern=r"^[0-9a-f]{64}$")

    def to_record(self) -> ConfigRecord:
        return ConfigRecord({"briefing": self.model_dump_json(exclude_defaults=True)})

    @staticmethod
    def from_record(record: ConfigRecord) -> "Briefing":
        return _parse_briefing(str(record["briefing"]))


@lru_cache(maxsize=1)
def _parse_briefing(text: str) -> Briefing:
    """Once for all the sites that a simulated node hosts: it grows with their number."""
    return Briefing.model_validate_json(text)


def pack(tree: Mapping[str, Any]) -> RecordDict:
    outline, arrays = flatten(tree)
    return RecordDict({"arrays": record_of(arrays), "fields": ConfigRecord({"outline": outline})})


def unpack(content: RecordDict) -> Tree:
    return unflatten(*parts_of(content))


def parts_of(content: RecordDict) -> tuple[str, list[np.ndarray]]:
    """The outline and the arrays that `pack` put in."""
    fields, arrays = content["fields"], content["arrays"]
    if not (isinstance(fields, ConfigRecord) and isinstance(arrays, ArrayRecord)):
        raise ValueError("its records are of the wrong kind")
    return str(fields["outline"]), [*map(to_numpy, arrays.values())]
