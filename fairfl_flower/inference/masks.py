"""Predicted masks, at the size of the images as they were given."""

import io
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.nn.functional import interpolate

from fairfl_flower.datasets.names import fold
from fairfl_flower.storage import write_atomically
from fairfl_flower.tasks.task import Task

TABLE = "predictions.csv"


def places_for(out: Path) -> tuple[Path, Path]:
    """The table and the folder of masks. `out` names either."""
    return (out, out.with_name(f"{out.stem}-masks")) if out.suffix.lower() == ".csv" else (out / TABLE, out)


def mask_rows(
    task: Task,
    ids: Sequence[str],
    logits: Iterable[torch.Tensor],
    sizes: Sequence[tuple[int, int]],
    out: Path | None,
) -> Iterator[dict[str, Any]]:
    """With `out`, each mask is written as it comes, and its row names the file instead of holding it."""
    for name, file, each, (width, height) in zip(ids, _file_names(ids), logits, sizes, strict=True):
        # The scores are enlarged, not the classes, so outlines stay smooth.
        enlarged = interpolate(each[None].float(), size=(height, width), mode="bilinear")
        row = {"id": name, **task.predictions(task.probabilities(enlarged))[0]}
        if out is not None:
            table, folder = places_for(out)
            write_atomically(
                folder / file, _png(row["mask"] * np.uint8(255 if len(task.classes) == 2 else 1))
            )
            row["mask"] = (folder / file).relative_to(table.parent).as_posix()
        yield row


def _file_names(ids: Sequence[str]) -> list[str]:
    """Each image's own, as a PNG. Numbers instead, if an id is no plain path or two would share a file."""
    paths = [PurePosixPath(name.replace("\\", "/")) for name in ids]
    if all(
        path.name and not path.is_absolute() and ".." not in path.parts and ":" not in str(path)
        for path in paths
    ):
        for names in ([str(path.with_suffix(".png")) for path in paths], [f"{path}.png" for path in paths]):
            if max(Counter(map(fold, names)).values()) == 1:
                return names
    return [f"{number}.png" for number in range(len(ids))]


def _png(pixels: np.ndarray) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()
