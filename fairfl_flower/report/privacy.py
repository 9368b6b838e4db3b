"""What a run did and did not protect, in plain words: for the report, and in short for the terminal."""

from collections.abc import Iterator

from fairfl_flower.report.formats import counted, listed
from fairfl_flower.report.summary import Summary

NOT_PRIVATE = (
    "The model updates and the counts for each group are not private, nor is what a site says of its data at "
    "the start, such as class names and column means. They, and the trained model, can reveal something "
    "about single examples."
)
RECORD = (
    "The unit is one record, added or removed. A patient with k records is protected less: by k times ε, "
    "with a δ that grows quickly with k."
)
PATIENT = (
    "The unit is one patient at one site, added or removed with all their records. Every count is of "
    "patients: each of a patient's k records counts for 1/k."
)
MIXED = (
    "Earlier runs at {} protected records, so the ε of all runs there holds only for a patient with one "
    "record."
)
CARRIED = (
    "This model continues one that trained without differential privacy. No ε protects the records that it "
    "trained on then."
)
SEALED = (
    "Messages between the sites and the server were sealed with AES-256-GCM. That hides them from "
    "whoever carries them, but not from the server."
)
SUMMED = (
    "Secure aggregation was on: of the updates, likelihoods and validation counts, the server saw only the "
    "sum over three or more sites. Each site's description of its data reached it as usual"
)


def headline(summary: Summary) -> str | None:
    """None if no noise was added to anything."""
    sites = summary.privacy.values()
    if spent := [each for each in sites if each.epsilon is not None]:
        epsilon, delta = max(each.epsilon or 0 for each in spent), max(each.delta or 0 for each in spent)
        return (
            f"Differential privacy was applied at {len(spent):,} of {counted(len(summary.sites), 'site')}. "
            f"The most that one spent is ε = {epsilon:.3g}, with δ = {delta:g}."
        )
    if noised := [each.likelihood_epsilon for each in sites if each.likelihood_epsilon is not None]:
        return f"Only the group likelihoods had noise added (Laplace, ε = {max(noised):g}). {NOT_PRIVATE}"
    return None


def terms(summary: Summary) -> Iterator[str]:
    sites = summary.privacy.values()
    if covered := dict.fromkeys(what for each in sites for what in each.covered):
        by_patient = {name: each for name, each in summary.privacy.items() if each.unit == "patient"}
        yield PATIENT if by_patient else RECORD
        totals = {name: each.all_runs for name, each in by_patient.items()}
        if mixed := [name for name, total in totals.items() if total and total.unit == "record"]:
            yield MIXED.format(listed(mixed))
        yield f"Covered, in one total for each site: its {listed(covered, 20)}."
        yield from _of_earlier_runs(summary)
    if public := dict.fromkeys(what for each in sites for what in each.public):
        yield f"Taken as public: {'; '.join(public)}."
    if any(site.count_noise for site in summary.sites.values()):
        is_ranked = any(each.auc is not None for each in (*summary.sites.values(), summary.overall) if each)
        ranking = " AUC comes from noised histograms of the scores." * is_ranked
        yield f"Every count has noise in it, and the intervals allow for that.{ranking}"
    if summed := summary.secure_aggregation:
        scores = " and validation scores" * bool(summary.decision and summary.decision.by == "site")
        told = len(summed.withheld) < len(summary.sites)
        yield SUMMED + f", and so did the test results{scores} that are shown for a site" * told + "."
        if summed.withheld:
            pooled = "include their sum" if summed.withheld_in_overall else "leave them out"
            yield f"Test results were withheld by {listed(summed.withheld)}. The overall figures {pooled}."


def _of_earlier_runs(summary: Summary) -> Iterator[str]:
    """A continued model holds what those runs learned, so this run's ε alone would mislead."""
    if summary.continues is None:
        return
    totals = [each.all_runs for each in summary.privacy.values() if each.all_runs and each.all_runs.runs > 1]
    if totals:
        epsilon, delta = max(each.epsilon or 0 for each in totals), max(each.delta for each in totals)
        yield (
            "This model continues an earlier one, so what counts for a record is the total over its site's "
            f"runs. At these sites that is at most ε = {epsilon:.3g}, with δ = {delta:g}."
        )
    if summary.continues.without_epsilon:
        yield CARRIED


def incomplete(summary: Summary) -> str | None:
    if not (sites := [name for name, site in summary.sites.items() if site.withheld_groups]):
        return None
    return (
        f"WTPR is incomplete at {listed(sites)}: groups with too few test examples to report were withheld, "
        "and one of them may be served worse. Accuracy and the figures over groups are undefined there."
    )


def statements(summary: Summary) -> list[str]:
    first = headline(summary) or f"No differential privacy was applied. {NOT_PRIVATE}"
    return [first, *terms(summary), SEALED]
