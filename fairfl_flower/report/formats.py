"""Numbers and names as people read them."""

from collections.abc import Iterable, Sequence
from typing import Any

HEADINGS = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "wtpr": "WTPR",
    "btpr": "BTPR",
    "tprd": "TPRD",
    "tprsd": "TPRSD",
}
# What the headings above mean where an example has more than a class.
SCORES_IN_WORDS = {
    "findings": "Here a TPR is a finding's sensitivity, and accuracy is the share of all findings that are "
    "found. Neither counts false alarms.",
    "masks": "Here a TPR is a group's mean Dice, and accuracy is the mean Dice with empty images too.",
}
_ACRONYMS = {"auc", "btpr", "fpr", "tpr", "tprd", "tprsd", "wtpr"}


def percent(rate: float | None, digits: int = 1) -> str:
    return "undefined" if rate is None else f"{100 * rate:.{digits}f}"


def signed(difference: float) -> str:
    """In percentage points."""
    return f"{100 * difference:+z.1f}"


def interval(bounds: Sequence[float] | None, digits: int = 1) -> str:
    return " to ".join(percent(bound, digits) for bound in bounds or ())


def score(value: float | None) -> str:
    """An AUC or a Brier score."""
    return "undefined" if value is None else f"{value:.3f}"


def score_interval(bounds: Sequence[float] | None) -> str:
    return " to ".join(f"{bound:.2f}" for bound in bounds or ())


def size(count: float) -> str:
    unit = sum(count >= 999.5 * 1000**k for k in range(4))
    return f"{count / 1000**unit:.3g} {('bytes', 'kB', 'MB', 'GB', 'TB')[unit]}"


def share(part: float, whole: float) -> str:
    return f"{100 * part / whole:.2g}%" if whole else "undefined"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Iterable[object], most: int = 4) -> str:
    """'a, b and c', or 'a, b, c, d and 7 more'."""
    words = list(map(str, names))
    if len(words) > most + 1:
        words = [*words[:most], f"{len(words) - most:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def label(name: str) -> str:
    """'btpr_threshold' as 'BTPR threshold'."""
    text = " ".join(word.upper() if word in _ACRONYMS else word for word in name.replace("_", " ").split())
    return text[:1].upper() + text[1:]


def plain(value: Any) -> str:
    """Whatever a method put in its outcome."""
    if value is None:
        return "undefined"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"
    if isinstance(value, dict):
        value = [f"{key}: {plain(each)}" for key, each in value.items()]
    if isinstance(value, list):
        return listed(map(plain, value), 12) or "none"
    return str(value)
