"""What stays at a site between rounds, and the model of its own with which it ends a run."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import numpy as np
import safetensors.numpy
import yaml
from pydantic import BaseModel, ValidationError

from fairfl_flower.clients.halves import Halves
from fairfl_flower.clients.local import Local
from fairfl_flower.models import get_weights, set_weights
from fairfl_flower.protocol.rule import Rule
from fairfl_flower.storage import Damaged, require_version, write_atomically
from fairfl_flower.trees import Tree, Weights

# In the site's folder for the run. `predict` and `export` take it as they take a run folder.
PERSONAL_MODEL, PERSONAL_MARK, PERSONAL_VERSION = "personal-model", "site.json", 1
# A file's name holds 255 bytes, with its ending.
MAX_STEM_BYTES = 243


class Mark(BaseModel):
    """Says that a folder holds a site's own model."""

    format_version: int
    site: str
    logit_offsets: list[float] | None
    decision: Rule | None = None


class Kept(NamedTuple):
    # Each half's `memory`, and the model's personal arrays.
    memories: list[Tree]
    arrays: Weights

    @classmethod
    def from_tree(cls, tree: Tree, halves: Halves) -> "Kept":
        if _is_plain(halves):
            return cls([tree], {})
        return cls(tree.get("memories") or [{} for _ in halves.members], tree.get("arrays", {}))

    def to_tree(self, halves: Halves) -> Tree:
        return self.memories[0] if _is_plain(halves) else self._asdict()


def _is_plain(halves: Halves) -> bool:
    """A method without parts stores its memory as it is."""
    return len(halves.members) == 1 and not halves.members[0].local.overrides("personal_names")


@contextmanager
def judged_model(local: Local, adapted: Weights | None = None) -> Iterator[None]:
    """Within it, `local.model` is the one that this site is judged on."""
    own = next(filter(None, (type(each).personal_model(each) for each in local.together)), adapted)
    if own is None:
        yield
        return
    received = get_weights(local.model)
    set_weights(local.model, own)
    yield
    set_weights(local.model, received)


def save_personal_model(
    local: Local, state_folder: Path, offsets: list[float] | None, rule: Rule | None
) -> None:
    folder, weights = state_folder / PERSONAL_MODEL, get_weights(local.model, whole=True)
    settings = local.experiment.model_dump(mode="json")
    files: dict[str, bytes | str] = {
        "model.safetensors": safetensors.numpy.save(
            {k: np.asarray(v, order="C") for k, v in weights.items()}
        ),
        "config.yaml": yaml.safe_dump(settings, sort_keys=False, allow_unicode=True),
        "schema.json": local.train.schema.model_dump_json(indent=1),
        # Last, because it says that the rest is whole.
        PERSONAL_MARK: Mark(
            format_version=PERSONAL_VERSION, site=local.site, logit_offsets=offsets, decision=rule
        ).model_dump_json(),
    }
    for name, content in files.items():
        write_atomically(folder / name, content, private=True)


def site_model_file(site: str) -> str:
    """In a run folder."""
    if len(stem := quote(site, safe="")) > MAX_STEM_BYTES:
        stem = f"{stem[:100]}+{hashlib.sha256(site.encode()).hexdigest()}"
    return f"site-models/{stem}.safetensors"


def read_mark(folder: Path) -> Mark | None:
    if not (file := folder / PERSONAL_MARK).is_file():
        return None
    try:
        mark = Mark.model_validate_json(file.read_bytes())
    except ValidationError as error:
        raise Damaged(f"{file} is damaged. Restore it from a copy.") from error
    require_version(file, mark.format_version, PERSONAL_VERSION)
    return mark
