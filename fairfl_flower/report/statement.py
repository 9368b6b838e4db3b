"""One thing that a report says, and the way it gives a count."""

from typing import Literal, NamedTuple

from fairfl_flower.metrics.gaps import Tally
from fairfl_flower.report.formats import counted, percent


class Statement(NamedTuple):
    kind: Literal["finding", "open", "fact"]
    headline: str
    detail: str = ""


def share(tally: Tally) -> str:
    about = "about " * bool(tally.variance)
    return f"{about}{round(tally.correct):,} of {tally.n:,} ({percent(tally.rate, 0)}%)"


def mean_dice(tally: Tally) -> str:
    return f"{'about ' * bool(tally.variance)}{percent(tally.rate, 0)}% over {counted(tally.n, 'image')}"
