"""Fits `decision` on the sites' validation scores, in one exchange before the test."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import reduce
from operator import add

import numpy as np
from flwr.app import MessageType

from fairfl_flower.clients.closing import VALIDATION_SCORES, positive_of
from fairfl_flower.config.decision import DecisionSettings
from fairfl_flower.config.targets import FINDINGS
from fairfl_flower.datasets.names import some
from fairfl_flower.federation.round import Round
from fairfl_flower.federation.secure_sums import Question
from fairfl_flower.metrics import operating_point
from fairfl_flower.metrics.ranking import Ranking
from fairfl_flower.metrics.scores import ScoreCounts
from fairfl_flower.metrics.summable import scores_from_sum
from fairfl_flower.protocol.rule import Rule
from fairfl_flower.protocol.sums import ALL_SITES
from fairfl_flower.trees import Tree, Weights

# The fewest validation cases on which a site gets a threshold of its own.
MIN_CASES = 10
# Beyond these log-odds, a probability would round to 0 or 1.
LIMIT = 35
MORE_CASES = "Raise dataset.validation_share."
# For the class or each finding, by site. And how many sites sent any.
Gathered = tuple[list[dict[str, ScoreCounts]], int]


def fit_decision(round: Round, model_for: Callable[[str], Weights]) -> None:
    """Leaves the rules in the round."""
    federation = round.federation
    if not ((settings := federation.experiment.decision) and settings.is_fitted):
        return

    findings = federation.schema.classes if federation.schema.task == FINDINGS else ()

    if round.sums and settings.by == "shared":
        scores, told = _summed_scores(round, max(len(findings), 1))
    else:
        scores, told = _each_sites_scores(round, model_for, len(findings))
    if silent := len(federation.sites) - told:
        round.warnings.append(
            f"decision: {silent} of {len(federation.sites)} sites sent no validation scores, so the fit "
            "leaves them out. A site sends none if privacy.min_count withholds a group, if it has no budget, "
            "or, with by: site, if it withholds its results."
        )
    blank = Rule(positive=positive_of(settings, federation.schema))
    if findings:
        round.rule, round.rules = _for_findings(
            settings, blank, dict(zip(findings, scores, strict=True)), round.warnings
        )
    else:
        round.rule, round.rules = fit_rules(settings, blank, scores[0], round.warnings.append)


def _each_sites_scores(round: Round, model_for: Callable[[str], Weights], findings: int) -> Gathered:
    count = max(findings, 1)

    def parse(_: str, reply: Tree) -> list[ScoreCounts | None]:
        if reply.get("withheld"):
            return [None] * count
        if len(trees := reply["findings"] if findings else [reply["scores"]]) != count:
            raise ValueError("its scores do not match the findings")
        return [each and ScoreCounts.from_tree(each, 2) for each in trees]

    requests = (
        round.exchange.request(
            site, MessageType.QUERY, {"model": model_for(site), "topic": VALIDATION_SCORES}
        )
        for site in round.federation.sites
    )
    replies = round.collect(round.exchange.send(requests), parse)
    scores = [{site: found for site, each in replies.items() if (found := each[k])} for k in range(count)]
    return scores, sum(map(any, replies.values()))


def _summed_scores(round: Round, count: int) -> Gathered:
    topic = VALIDATION_SCORES
    question = Question(topic, MessageType.QUERY, lambda _: {"topic": topic}, round.model)
    if not (total := round.try_adding_up("the validation scores", question, round.federation.sites)):
        return [{}] * count, 0
    found = [scores_from_sum(each, 2) for each in total.wide["scores"]]
    told = max(int(each["sites"]) for each in total.wide["scores"])
    return [{ALL_SITES: each} if each else {} for each in found], told


def _for_findings(
    settings: DecisionSettings,
    blank: Rule,
    scores: Mapping[str, Mapping[str, ScoreCounts]],
    warnings: list[str],
) -> tuple[Rule, dict[str, Rule]]:
    """A finding that cannot be fitted keeps the model's own call."""
    fitted, told = [], defaultdict(list)
    for name, by_site in scores.items():
        own: list[str] = []
        fitted.append(fit_rules(settings, blank, by_site, own.append))
        for text in own:
            told[text].append(name)
    warnings += [f"For {some(names)}: {text}" for text, names in told.items()]

    def at(site: str | None) -> Rule:
        rules = tuple(own.get(site or "", shared or blank) for shared, own in fitted)
        return Rule(positive=blank.positive, findings=rules)

    return at(None), {site: at(site) for _, own in fitted for site in own}


def fit_rules(
    settings: DecisionSettings, blank: Rule, scores: Mapping[str, ScoreCounts], warn: Callable[[str], None]
) -> tuple[Rule | None, dict[str, Rule]]:
    """The shared rule, and the sites' own. A site's scores have two groups: the rest, and the positives."""
    pooled = reduce(add, scores.values()) if scores else None
    whole = pooled.ranking(1) if pooled else None
    if not (pooled and whole and whole.stands_out(whole.positives) and whole.stands_out(whole.negatives)):
        warn(
            "decision was not applied: the validation splits hold no cases of one kind, or too few to stand "
            f"out from privacy noise. The results are the model's own. {MORE_CASES}"
        )
        return None, {}
    rankings = {site: each.ranking(1) for site, each in scores.items()} if settings.by == "site" else {}
    shared, own = blank, dict.fromkeys(rankings, blank)
    if settings.calibrate:
        slope, (intercept,) = operating_point.platt([whole])
        shared = Rule(positive=blank.positive, slope=slope, intercept=intercept)
        if rankings:
            slope, intercepts = operating_point.platt(list(rankings.values()))
            own = {
                site: Rule(positive=blank.positive, slope=slope, intercept=intercept)
                for site, intercept in zip(rankings, intercepts, strict=True)
            }
    if settings.aim is None:
        return shared, own

    needed = max(MIN_CASES, operating_point.cases_needed(settings.aim))
    kind, cut = "positive" if settings.sensitivity else "negative", _cut(settings, whole, pooled.width)
    if (count := _cases(settings, whole).sum()) < needed:
        warn(f"decision: the threshold rests on only {count:.0f} {kind} validation cases. {MORE_CASES}")
    cuts = {
        site: _cut(settings, each, scores[site].width)
        for site, each in rankings.items()
        if (cases := _cases(settings, each)).sum() >= needed and each.stands_out(cases)
    }
    if few := [site for site in rankings if site not in cuts]:
        warn(
            f"decision: {some(few)} had too few {kind} validation cases (it takes {needed}) for a threshold "
            f"of their own, and use the shared one. {MORE_CASES}"
        )
    return _cut_at(shared, cut), {site: _cut_at(rule, cuts.get(site, cut)) for site, rule in own.items()}


def _cases(settings: DecisionSettings, ranking: Ranking) -> np.ndarray:
    return ranking.positives if settings.sensitivity else ranking.negatives


def _cut(settings: DecisionSettings, ranking: Ranking, width: int) -> float:
    find = (
        operating_point.cut_for_sensitivity if settings.sensitivity else operating_point.cut_for_specificity
    )
    return find(ranking, settings.aim or 0, width)


def _cut_at(rule: Rule, cut: float) -> Rule:
    """`cut` is in the model's own log-odds."""
    odds = np.clip(rule.slope * cut + rule.intercept, -LIMIT, LIMIT)
    return rule.model_copy(update={"threshold": float(1 / (1 + np.exp(-odds)))})
