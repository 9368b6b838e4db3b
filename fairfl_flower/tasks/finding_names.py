"""How findings are written. Apart from the task, so that a table is read without importing PyTorch."""

UNKNOWN = -1
SEPARATOR, NO_FINDING = "|", "no finding"
# The classes of each question that a model answers.
ANSWERS = ("absent", "present")
# Some data sets give the healthy a column too. It is learned like the others, but is no illness.
HEALTHY = (NO_FINDING, "no findings", "none", "norm", "normal", "healthy")


def means_healthy(name: str) -> bool:
    return " ".join(name.casefold().replace("_", " ").replace("-", " ").split()) in HEALTHY
