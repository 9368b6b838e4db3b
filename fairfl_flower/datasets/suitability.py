"""Whether a finished model can be tested on the data that sites describe."""

from collections.abc import Iterator, Mapping

from fairfl_flower.config.targets import FINDINGS
from fairfl_flower.datasets.disagreements import Disagreement, disagreements
from fairfl_flower.datasets.names import column_key, places, some
from fairfl_flower.datasets.problems import Problems
from fairfl_flower.datasets.schema import Description, Schema, agree_on_groups, require_alike


def regrouped(schema: Schema, descriptions: Mapping[str, Description]) -> Schema:
    """The model's classes and inputs, with these sites' groups. Raises one UserError for all that misfits."""
    with Problems() as problems:
        problems += _by_sites({site: list(_misfits(schema, view)) for site, view in descriptions.items()})
    require_alike(descriptions)
    return schema.model_copy(update=agree_on_groups(schema.classes, descriptions))


def unfamiliar(schema: Schema, descriptions: Mapping[str, Description]) -> list[str]:
    """What the model passes over without an error."""
    return _by_sites({site: list(_unfamiliar(schema, view)) for site, view in descriptions.items()})


def shifts(trained_on: Mapping[str, Description], descriptions: Mapping[str, Description]) -> list[str]:
    """Inputs that seem to be in another unit than in training, or never to have been recorded.

    Where today's sites disagree among themselves, the check across sites has said so already.
    """

    def among(views: Mapping[str, Description]) -> dict[tuple[str, str], Disagreement]:
        bare = {site: view.model_copy(update={"attributes": ()}) for site, view in views.items()}
        return {(each.kind, each.column): each for each in disagreements(bare, label=None)}

    if not (earlier := {f"{site} in training": view for site, view in trained_on.items()}):
        return []
    then, now = among(earlier), among(descriptions)
    return [
        each.text
        for key, each in among({**earlier, **descriptions}).items()
        if each.kind in ("scale", "constant")
        and key not in now
        # If today's sites are the larger part, it is those of training that seem to depart.
        and (descriptions.keys() & each.sites or (each.kind == "scale" and key not in then))
    ]


def _by_sites(found: Mapping[str, list[str]]) -> list[str]:
    sites: dict[str, list[str]] = {}
    for site, texts in found.items():
        for text in texts:
            sites.setdefault(text, []).append(site)
    return [f"{some(names)}: {text}" for text, names in sites.items()]


def other_form(schema: Schema, view: Description) -> Iterator[str]:
    """Where the inputs or the task are not the model's."""
    if view.kind != schema.kind:
        yield f"The model takes {schema.kind}s, but this data holds {view.kind}s."
        return
    if view.task != schema.task:
        yield f"The model is for dataset.{schema.task}, but this data is read for dataset.{view.task}."
        return
    if view.kind != "table" and view.shape != schema.shape:
        yield f"The model takes inputs of shape {schema.shape}, but these have {view.shape}."
    for key in sorted(schema.preprocessing.keys() & view.preprocessing.keys() & {"leads", "units"}):
        if (ours := schema.preprocessing[key]) != (theirs := view.preprocessing[key]):
            yield f"The model takes the {key} {some(ours, 12)}, but these have {some(theirs, 12)}."


def _misfits(schema: Schema, view: Description) -> Iterator[str]:
    yield from other_form(schema, view)
    if (view.kind, view.task) != (schema.kind, schema.task):
        return
    new = _not_among(view.classes, schema.classes)
    # Further findings are passed over.
    if new and (schema.task != FINDINGS or len(new) == len(view.classes)):
        yield (
            f"The model knows the classes {some(schema.classes)}, but this data has {some(new)} too. "
            "Name them alike (in a table, with dataset.recode), or leave those examples out."
        )
    columns = {column_key(column.name): column for column in view.columns}
    for feature in schema.features if columns else ():
        expected = "numbers" if feature.categories is None else "text"
        if (column := columns.get(column_key(feature.name))) is None:
            if not feature.flags_missing:
                yield (
                    f"There is no column '{feature.name}', which the model was trained with. If it has "
                    "another name there, use dataset.rename."
                )
        elif column.holds not in (expected, "nothing"):
            yield (
                f"'{feature.name}' held {expected} in training, but holds {column.holds} here. "
                "Use dataset.recode or dataset.missing."
            )


def _unfamiliar(schema: Schema, view: Description) -> Iterator[str]:
    if schema.task == FINDINGS and (new := _not_among(view.classes, schema.classes)):
        yield f"The model does not know the findings {some(new)}, so they count as no illness."
    columns = {column_key(column.name): column for column in view.columns}
    for feature in schema.features if columns else ():
        if (column := columns.get(column_key(feature.name))) is None:
            yield f"There is no column '{feature.name}', so it counts as missing in every row."
        elif column.missing and not feature.flags_missing and not view.privacy:
            yield f"'{feature.name}' has empty cells, but never had in training."
        if column and feature.categories and (new := _not_among(column.categories, feature.categories)):
            yield f"'{feature.name}' has {some(new)}, but the model knows only {some(feature.categories)}."


def _not_among(names: tuple[str, ...], known: tuple[str, ...]) -> list[str]:
    return [name for name, place in zip(names, places(names, known), strict=True) if place < 0]
