"""Whether one share of examples predicted right is lower than another, among many such comparisons."""

import math
from dataclasses import dataclass
from statistics import NormalDist

from fairfl_flower.metrics.intervals import wilson

ALPHA, POWER = 0.05, 0.8
# No study is planned to show a smaller gap.
SMALLEST_GAP = 0.05
# A pooled group of fewer examples, such as the few whose sex is missing, heads no list.
HANDFUL = 5


@dataclass(frozen=True)
class Tally:
    correct: float = 0
    n: int = 0
    # Of the privacy noise on the examples predicted right, and apart from that on the others.
    variance: float = 0

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(self.correct + other.correct, self.n + other.n, self.variance + other.variance)

    def __sub__(self, part: "Tally") -> "Tally":
        return Tally(self.correct - part.correct, self.n - part.n, max(self.variance - part.variance, 0))

    @property
    def rate(self) -> float:
        return self.correct / self.n

    @property
    def missed(self) -> "Tally":
        return Tally(self.n - self.correct, self.n, self.variance)

    def interval(self, alpha: float = ALPHA) -> tuple[float, float]:
        low, high = wilson(self.correct, self.n, 1 - alpha, math.sqrt(self.variance))
        return float(low), float(high)


@dataclass(frozen=True)
class Shortfall:
    """How far `own` is below `others`. Both have examples."""

    own: Tally
    others: Tally
    # How many comparisons were made. They share ALPHA equally (Bonferroni).
    comparisons: int

    @property
    def size(self) -> float:
        return self.others.rate - self.own.rate

    @property
    def interval(self) -> tuple[float, float]:
        """Newcombe's, which holds together with those of the other comparisons."""
        (low, high), (others_low, others_high) = (
            each.interval(ALPHA / self.comparisons) for each in (self.own, self.others)
        )
        own, others = self.own.rate, self.others.rate
        return (
            self.size - math.hypot(high - own, others - others_low),
            self.size + math.hypot(own - low, others_high - others),
        )

    @property
    def strength(self) -> float:
        """The z statistic, with Yates's correction, by which gaps are ranked."""
        return (self.size - self._step / 2) / (self._deviation((self.own + self.others).rate) or math.inf)

    @property
    def is_sure(self) -> bool:
        """The interval alone is too bold for a few examples, so an exact test must agree."""
        return (
            self.strength > 1
            and mid_p(self.own, self.others) <= ALPHA / 2 / self.comparisons
            and self.interval[0] > 0
        )

    @property
    def examples_needed(self) -> int:
        """Further examples of `own`, the others growing in step, that would probably show a gap of this size.

        The sample size for two proportions with continuity correction (Fleiss, Tytun and Ury 1980), for a
        gap of at least SMALLEST_GAP. Both variances are those of the pooled rate, as a few examples give
        no rate of their own.
        """
        normal, size = NormalDist(), max(self.size, SMALLEST_GAP)
        # Two rates that differ so much cannot both be 0 or 1.
        rate = min(max((self.own + self.others).rate, size / 2), 1 - size / 2)
        z = normal.inv_cdf(1 - ALPHA / 2 / self.comparisons) + normal.inv_cdf(POWER)
        reach = z * self._deviation(rate)
        growth = ((reach + math.sqrt(reach**2 + 2 * size * self._step)) / (2 * size)) ** 2
        return max(math.ceil((growth - 1) * self.own.n), 1)

    @property
    def _step(self) -> float:
        return 1 / self.own.n + 1 / self.others.n

    def _deviation(self, rate: float) -> float:
        """Of the gap, if both had this rate."""
        noise = sum(each.variance / each.n**2 for each in (self.own, self.others))
        return math.sqrt(rate * (1 - rate) * self._step + noise * (rate**2 + (1 - rate) ** 2))


def mid_p(own: Tally, others: Tally) -> float:
    """Fisher's one-sided test that `own` is lower, with half the weight of the table that was seen."""
    # A sum of Dice scores is taken for so many successes, which vary more.
    seen, total = round(own.correct), round(own.correct) + round(others.correct)

    def chance(correct: int) -> float:
        ways = _log_choose(own.n, correct) + _log_choose(others.n, total - correct)
        return math.exp(ways - _log_choose(own.n + others.n, total))

    return math.fsum(map(chance, range(max(total - others.n, 0), seen))) + chance(seen) / 2


def _log_choose(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)
