"""A first experiment file, written from the data."""

import math
import os
from collections.abc import Sequence
from pathlib import Path

from fairfl_flower.drafting.draft import Draft
from fairfl_flower.drafting.holdings import Holding, holdings_of, image_form
from fairfl_flower.drafting.questions import Answers
from fairfl_flower.drafting.roles import choose_features, choose_roles
from fairfl_flower.drafting.site_tables import read_tables
from fairfl_flower.errors import UserError

# Enough for a small network to learn, at the largest site.
STEPS, ROUNDS = 300, 20
TABLES = ("csv", "adult", "heart-disease", "eicu")
# Stands for a site's rows in a publisher's folder, which is not opened.
UNCOUNTED = 1000


def draft_experiment(paths: Sequence[Path], out: Path, answers: Answers) -> str:
    """The text of a file to be saved as `out`. Each path is a site, unless there is only one."""
    holdings = holdings_of(paths, answers)
    first, sites = next(iter(holdings.values())), len(holdings) > 1
    folder = (
        Path(os.path.commonpath([each.path.parent for each in holdings.values()])) if sites else first.path
    )
    draft = Draft()
    draft.set("name", first.reader)
    draft.set("path", Path(os.path.relpath(folder, out.resolve().parent)).as_posix(), "relative to this file")
    if sites:
        draft.sites = {
            name: {"path": each.path.relative_to(folder).as_posix()} for name, each in holdings.items()
        }
    sizes = [each.examples for each in holdings.values()]
    if any(each.table for each in holdings.values()):
        if first.reader != "csv":
            draft.set("table", _one_table_name(list(holdings.values())), "lists the files, with their labels")
        frames = read_tables(holdings, answers, draft)
        choose_roles(frames, first, answers, draft)
        if first.reader == "csv":
            choose_features(frames, draft)
        sizes = list(map(len, frames.values()))
    else:
        for key in ("groups", "patient", "site"):
            if value := getattr(answers, key):
                draft.set(key, value)
        if first.has_subfolders and not answers.patient:
            draft.offer("patient", "folder", "if each of a class's subfolders is one patient")
    if sites and first.reader == "image-folder":
        for key, value in image_form(list(holdings.values())).items():
            draft.set(key, value, "the same at every site")
    if not (sites or first.is_published or "site" in draft.dataset):
        count = min(5, max(max(sizes) // 50, 1))
        draft.add_section("clients", {"count": count}, "the data names no sites, so it is dealt to this many")
        sizes = [max(sizes) // count]
    elif "site" in draft.dataset:
        sizes = [max(sizes) // 2]
    if first.reader == "image-folder":
        draft.add_section(
            "model", {"name": "cnn"}, "for photographs or scans, resnet18 learns more, more slowly"
        )
    if is_table := first.reader in TABLES:
        draft.add_section("model", {"name": "mlp"}, "or linear, which suits a few hundred rows")
    if max(sizes) or is_table:
        recipe = _recipe(max(sizes) or UNCOUNTED, is_table)
        draft.add_section("training", recipe, "a start for data of this size; not tuned")
    draft.add_section("strategy", {"name": "mwr-plus"}, "raises the worst group; compare it with balanced")
    return draft.text()


def _one_table_name(holdings: list[Holding]) -> str:
    names = {each.table.name if each.table else "none" for each in holdings}
    if len(names) > 1:
        raise UserError(f"The sites' tables of labels differ: {', '.join(sorted(names))}. Name them alike.")
    return names.pop()


def _recipe(examples: int, is_table: bool) -> dict[str, object]:
    batch_size = 16 if examples < 1000 else 32 if examples < 10_000 else 128
    steps_a_round = math.ceil(0.7 * examples / batch_size)
    rounds = min(max(ROUNDS, math.ceil(STEPS / steps_a_round)), 3 * ROUNDS)
    return {
        "rounds": rounds,
        "batch_size": batch_size,
        "lr": 0.03 if is_table else 0.01,
        "schedule": "cosine",
    }
