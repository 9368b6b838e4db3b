"""The summary's entry on the earlier model against the new one."""

from collections.abc import Sequence
from functools import reduce
from operator import add

from fairfl_flower.clients.changes import compared_groups
from fairfl_flower.datasets.schema import Schema
from fairfl_flower.federation.round import Round
from fairfl_flower.metrics.changes import judged
from fairfl_flower.metrics.site_results import SiteResults
from fairfl_flower.tasks import task_of
from fairfl_flower.trees import Tree


def against_earlier(closing: Round, unlisted: Sequence[str], *, copies: bool) -> Tree:
    """`copies`: the sites share one test set."""
    schema, compared, tested = closing.federation.schema.crossed(), closing.comparisons, closing.results
    left_out = {
        site: reason
        for site in closing.federation.sites
        if (reason := _why_left_out(site, closing, unlisted))
    }
    used = [site for site in closing.federation.sites if site not in left_out]
    found = judged({site: compared[site].changes for site in used}, *compared_groups(schema), copies=copies)

    def auc(chosen: Sequence[str]) -> Tree | None:
        pairs = [(then, tested[site]) for site in chosen if (then := compared[site].results)]
        if not pairs or len(pairs) < len(chosen):
            return None
        old, new = (_auc(schema, reduce(add, each)) for each in zip(*pairs, strict=True))
        return None if old is None or new is None else {"old": old, "new": new}

    for site, entry in found["sites"].items():
        entry["auc"] = auc([site])
    return found | {"auc": None if copies else auc(used), "left_out": left_out}


def _why_left_out(site: str, closing: Round, unlisted: Sequence[str]) -> str | None:
    if site in unlisted:
        return "the earlier model may have trained on the test patients"
    if site in closing.withheld:
        return "the test results are withheld"
    if site not in closing.results:
        return "no test results came"
    if site not in closing.comparisons:
        return "there is no earlier model of the site's own"
    changes = closing.comparisons[site].changes
    if not changes.n.any():
        return (
            "no group is large enough to report" if changes.withheld.any() else "there are no test patients"
        )
    return None


def _auc(schema: Schema, results: SiteResults) -> float | None:
    levels = {each.name: each.titles for each in schema.attributes}
    return task_of(schema).summary(results, levels, None).get("auc")
