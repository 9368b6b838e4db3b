"""Which of a table's inputs move a model most. It needs the model and the schema, and no record."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fairfl_flower.config.targets import LABEL
from fairfl_flower.datasets.inputs import scaled
from fairfl_flower.datasets.schema import Schema
from fairfl_flower.datasets.summaries import Feature
from fairfl_flower.errors import UserError
from fairfl_flower.inference.trained import TrainedModel
from fairfl_flower.randomness import keyed_rng
from fairfl_flower.report.model_card import INFLUENCE
from fairfl_flower.report.summary import read_summary
from fairfl_flower.spreadsheet import write_csv

# Made-up rows: fewer for a wide table, so that at most about so many values pass through the model.
MAX_ROWS, MAX_VALUES = 128, 50_000_000
# How many of those rows must agree on a direction.
AGREEMENT = 0.9


def write_influence(folder: Path) -> None:
    """Nothing is written where no one model is at hand, as when sites keep their own."""
    try:
        schema = Schema.model_validate_json((folder / "schema.json").read_bytes())
        if (schema.kind, schema.task) != ("table", LABEL):
            return
        trained = TrainedModel.load(folder)
    except (OSError, UserError):
        return
    rows = influence(trained.model, trained.schema, read_summary(folder).positive_class)
    write_csv(folder / INFLUENCE, ["input", "share", "log_odds", "change", "favours"], rows)


def influence(
    model: Callable[[torch.Tensor], torch.Tensor], schema: Schema, positive: str | None
) -> list[dict[str, Any]]:
    """The weightiest first. Of a linear model, `log_odds` is twice a standardised coefficient."""
    rng, width = keyed_rng(0, "influence"), schema.shape[0]
    count = int(np.clip(MAX_VALUES // (2 * width**2), 1, MAX_ROWS))
    ordinary = np.hstack([_drawn(feature, count, rng) for feature in schema.features])

    def logits(start: int, block: np.ndarray) -> np.ndarray:
        rows = ordinary.copy()
        rows[:, start : start + len(block)] = block
        with torch.no_grad():
            found = model(scaled(schema, torch.from_numpy(rows))).double().numpy()
        return found - found.mean(axis=1, keepdims=True)

    results, start = [], 0
    for feature in schema.features:
        for name, values in _variations(feature):
            outputs = np.stack([logits(start, block) for block in values.values()])
            results.append({"input": name, **_effect(outputs, list(values), schema.classes, positive)})
        start += feature.width
    total = sum(each["log_odds"] for each in results) or 1
    return [
        each | {"share": each["log_odds"] / total}
        for each in sorted(results, key=lambda each: -each["log_odds"])
    ]


def _drawn(feature: Feature, count: int, rng: np.random.Generator) -> np.ndarray:
    block = np.zeros((count, feature.width), np.float32)
    if feature.categories:
        block[np.arange(count), rng.integers(len(feature.categories), size=count)] = 1
    else:
        block[:, 0] = rng.normal(feature.mean, feature.std, count)
    return block


def _variations(feature: Feature) -> Iterator[tuple[str, dict[str, np.ndarray]]]:
    """An input's name, and its encoded values by what each is called."""
    unit = np.eye(feature.width, dtype=np.float32)
    if feature.categories:
        yield feature.name, {f"“{name}”": unit[k] for k, name in enumerate(feature.categories)}
        typical, gap = unit[: len(feature.categories)].mean(axis=0), unit[-1]
    else:
        typical, step = unit[0] * feature.mean, unit[0] * feature.std
        yield feature.name, {"lower": typical - step, "higher": typical + step}
        gap = typical + unit[-1]
    if feature.flags_missing:
        yield f"{feature.name} missing", {"being present": typical, "being missing": gap}


def _effect(
    outputs: np.ndarray, names: Sequence[str], classes: Sequence[str], positive: str | None
) -> dict[str, Any]:
    """`outputs` are values x rows x classes. Two values lie two standard deviations apart."""
    spread = 2 * np.linalg.norm(outputs.std(axis=0), axis=1).mean() * 2**0.5
    means = outputs.mean(axis=1)
    favoured = classes.index(positive) if positive else int(means.std(axis=0).round(9).argmax())
    low, high = means[:, favoured].argmin(), means[:, favoured].argmax()
    moves = outputs[high, :, favoured] - outputs[low, :, favoured]
    is_steady = moves.any() and (moves > 0).sum() >= AGREEMENT * np.count_nonzero(moves)
    direction = {"change": names[high], "favours": classes[favoured]} if is_steady else {}
    return {"log_odds": float(spread), **direction}
