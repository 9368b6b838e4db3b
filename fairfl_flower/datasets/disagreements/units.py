"""The factors between the units in which one quantity is commonly given."""

import re
from collections.abc import Iterator

# Words in a column's name -> the factor, and the units of the smaller and the larger numbers.
CONVERSIONS: dict[str, list[tuple[float, str, str]]] = {
    "glucose|glc|gluc?|sugar": [(18.016, "mmol/L", "mg/dL")],
    "cholesterol|chol|hdl|ldl": [(38.67, "mmol/L", "mg/dL")],
    "triglycerides?|trig|tg": [(88.57, "mmol/L", "mg/dL")],
    "creatinine|creat?|cr": [(88.42, "mg/dL", "umol/L")],
    "bilirubin|bili": [(17.1, "mg/dL", "umol/L")],
    "bun|urea": [(2.801, "mmol/L", "mg/dL of urea nitrogen"), (6.006, "mmol/L", "mg/dL of urea")],
    "lactate": [(9.008, "mmol/L", "mg/dL")],
    "calcium": [(4.008, "mmol/L", "mg/dL")],
    "ha?emoglobin|hg?b": [(10, "g/dL", "g/L"), (1.611, "mmol/L", "g/dL")],
    "pa?o2|pa?co2": [(7.5006, "kPa", "mmHg")],
    "weight|wt|mass": [(2.20462, "kg", "lb"), (1000, "kg", "g")],
    "height|ht|length|waist": [(2.54, "inches", "cm"), (100, "m", "cm")],
    "age": [(12, "years", "months"), (365.25, "years", "days")],
    "stay|los|duration|time": [(24, "days", "hours"), (60, "hours", "minutes"), (1440, "days", "minutes")],
}


def conversions(column: str) -> Iterator[tuple[float, str, str]]:
    """Those that the name suggests: what to multiply by, from which unit, and to which."""
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", " ", column).casefold())
    for pattern, known in CONVERSIONS.items():
        if any(re.fullmatch(pattern, word) for word in words):
            for factor, small, large in known:
                yield factor, small, large
                yield 1 / factor, large, small
