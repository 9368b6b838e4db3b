"""Results as arrays whose form is the same at every site, so that a secure sum can add them up."""

import numpy as np

from fairfl_flower.metrics.counts import GroupCounts
from fairfl_flower.metrics.histograms import BINS
from fairfl_flower.metrics.scores import ScoreCounts
from fairfl_flower.metrics.site_results import SiteResults
from fairfl_flower.trees import Tree

SIDES = ("positives", "negatives")


def counts_to_sum(counts: Tree) -> Tree:
    """From `GroupCounts.to_tree`."""
    return {
        "n": np.array(counts["n"], np.int64),
        "correct": np.array(counts["correct"], np.float64),
        "loss": np.array(counts["loss"], np.float64),
        "variance": counts.get("noise", 0) ** 2,
        "withheld": np.array(counts.get("withheld", [False] * len(counts["n"])), np.int64),
    }


def counts_from_sum(total: Tree, groups: int) -> GroupCounts:
    return GroupCounts.from_tree(total | {"noise": float(total["variance"]) ** 0.5}, groups)


def scores_to_sum(scores: Tree | None, groups: int) -> Tree:
    """From `ScoreCounts.to_tree`, with every bin: which are in use would show. Zeros if there are none."""
    bins, given = np.zeros((len(SIDES), groups * BINS)), scores or {}
    for row, side in zip(bins, SIDES if scores else (), strict=False):
        row[given[side]["cells"]] = given[side]["counts"]
    return {
        "sites": bool(scores),
        "bins": bins,
        "false_positives": np.array(given.get("false_positives", [0] * groups), np.int64),
        "width": given.get("width", 0),
        "variance": given.get("noise", 0) ** 2,
    }


def scores_from_sum(total: Tree, groups: int) -> ScoreCounts | None:
    """Of the sites that had any."""
    if not total["sites"]:
        return None
    used = {
        side: {"cells": np.flatnonzero(row), "counts": row[row != 0]}
        for side, row in zip(SIDES, total["bins"], strict=True)
    }
    more = {"width": total["width"] / total["sites"], "noise": float(total["variance"]) ** 0.5}
    return ScoreCounts.from_tree(total | used | more, groups)


def results_to_sum(results: Tree, *, has_scores: bool, findings: int) -> Tree:
    """From `SiteResults.to_tree`. Audits are left out, since each site has levels of its own."""
    groups = len(results["counts"]["n"])
    summed = {"counts": counts_to_sum(results["counts"])}
    if has_scores:
        summed["scores"] = scores_to_sum(results.get("scores"), groups)
    if findings:
        zeros = np.zeros(2 * groups // findings, np.int64)
        untold = {"counts": GroupCounts(zeros, zeros, zeros, withheld=zeros == 0).to_tree()}
        answers = results.get("findings") or [untold] * (findings + 1)
        return summed | {"findings": [results_to_sum(each, has_scores=True, findings=0) for each in answers]}
    return summed


def results_from_sum(total: Tree, sites: int) -> SiteResults:
    """As `SiteResults` add up: what only some of the sites have is dropped."""
    groups, scores = len(total["counts"]["n"]), total.get("scores")
    answers = [results_from_sum(each, sites) for each in total.get("findings", ())]
    return SiteResults(
        counts_from_sum(total["counts"], groups),
        scores_from_sum(scores, groups) if scores and scores["sites"] == sites else None,
        findings=tuple(answers),
    )
