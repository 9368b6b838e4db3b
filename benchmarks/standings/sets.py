"""What is compared with what. One recipe serves every method on a set."""

from dataclasses import dataclass
from typing import Any

REPEATS = 5
OURS, FIRST_VERSION = "mwr-plus", "mwr-plus-1"
# Method -> its `strategy`, then the key that is tuned, and the two values tried after its default.
# For training.lr they are multiples of the recipe's.
STEP = ("training.lr", (0.3, 3))
METHODS: dict[str, tuple[dict[str, Any], tuple[str, tuple[float, ...]]]] = {
    "alone": ({"name": "alone"}, STEP),
    "pooled": ({"name": "pooled"}, STEP),
    "pooled-balanced": ({"name": "pooled", "with": {"balanced": {}}}, STEP),
    "fedavg": ({"name": "fedavg"}, STEP),
    "balanced": ({"name": "balanced"}, STEP),
    "scaffold": ({"name": "scaffold"}, STEP),
    "fedbn": ({"name": "fedbn"}, STEP),
    "ditto": ({"name": "ditto"}, ("strategy.mu", (0.01, 1))),
    "fedminmax": ({"name": "fedminmax"}, ("strategy.eta", (0.015, 0.15))),
    "mwr": ({"name": "mwr"}, ("strategy.eta", (0.01, 0.03))),
    FIRST_VERSION: ({"name": "mwr-plus", "version": 1}, ("training.lr", ())),
    OURS: ({"name": "mwr-plus"}, STEP),
}


@dataclass(frozen=True)
class Set:
    title: str
    # Under DATA.
    folder: str
    settings: dict[str, Any]
    methods: tuple[str, ...] = tuple(METHODS)
    # If so, the repeats are the five folds of one seed. Otherwise they are five seeds.
    folds: bool = True
    # If so, each method has three runs a repeat, and validation chooses. Otherwise each has one.
    tuned: bool = True

    @property
    def attributes(self) -> list[str]:
        return [
            each if isinstance(each, str) else min(each) for each in self.settings.get("dataset.groups", [])
        ]

    def candidates(self, method: str, repeat: int) -> list[dict[str, Any]]:
        """The settings of each run, the method's defaults first."""
        strategy, (key, values) = METHODS[method]
        settings = self.settings | {f"strategy.{key}": value for key, value in strategy.items()}
        settings |= {"dataset.folds": REPEATS, "dataset.fold": repeat + 1} if self.folds else {"seed": repeat}
        if method == "fedbn" and settings["model.name"] == "linear":
            settings["model.name"] = "loaders:normalised_linear"
        scale = settings.get(key, 1)
        return [settings, *(settings | {key: round(scale * each, 6)} for each in values if self.tuned)]


def recipe(model: str, rounds: int, batch_size: int, lr: float) -> dict[str, Any]:
    training = {"rounds": rounds, "batch_size": batch_size, "lr": lr, "schedule": "cosine"}
    return {"model.name": model} | {f"training.{key}": value for key, value in training.items()}


def noisy(sites: tuple[str, str], noise: float) -> dict[str, Any]:
    return {"clients.devices": {site: {"noise_std": noise} for site in sites}}


def simulated(title: str, folder: str, loader: str, noise: float) -> Set:
    settings = {"dataset.name": f"loaders:{loader}"} | noisy(("site-3", "site-4"), noise)
    methods = ("fedavg", FIRST_VERSION, OURS)
    return Set(f"{title} {noise}", folder, settings | recipe("mlp", 12, 64, 0.03), methods, False, False)


def private(plain: Set, epsilon: float, batch_size: int, lr: float) -> Set:
    settings = plain.settings | {
        "privacy.epsilon": epsilon,
        "training.batch_size": batch_size,
        "training.lr": lr,
    }
    methods = ("fedavg", "balanced", "mwr", OURS)
    return Set(f"{plain.title}, ε = {epsilon:g}", plain.folder, settings, methods, folds=False, tuned=False)


# Age and APACHE's physiology.
EICU = {
    "dataset.name": "eicu",
    "dataset.features": """age intubated vent dialysis eyes motor verbal meds urine wbc temperature
        respiratoryrate sodium heartrate meanbp ph hematocrit creatinine albumin pao2 pco2 bun glucose
        bilirubin fio2""".split(),  # noqa: SIM905
}
POLYPS = {"name": "image-folder", "masks": "masks", "site": "folder", "image_size": 64}
SETS = {
    "heart": Set(
        "Heart disease",
        "heart_disease",
        {"dataset.name": "heart-disease", "dataset.groups": ["sex"]} | recipe("linear", 12, 32, 0.03),
    ),
    "eicu": Set(
        "eICU by region",
        "eicu_demo",
        EICU
        | {"dataset.site": "region", "dataset.groups": ["sex", {"age": [65]}, "ethnicity"]}
        | {"training.steer_by": "attribute"}
        | recipe("linear", 12, 64, 0.02),
    ),
    "office-caltech": Set(
        "Office-Caltech",
        "office_caltech_10",
        {"dataset.name": "loaders:office_caltech"} | recipe("linear", 10, 64, 0.01),
    ),
    "ptb-xl": Set(
        "PTB-XL by device",
        "ptb-xl",
        {"dataset.name": "loaders:ptb_xl"} | recipe("linear", 12, 16, 0.005),
    ),
    "polyps": Set(
        "Polyps",
        "polyps",
        {f"dataset.{key}": value for key, value in POLYPS.items()}
        | recipe("resnet18", 8, 8, 0.003)
        | {"model.pretrained": True, "model.freeze": True, "model.decoder": "light"}
        | {"training.optimizer": "adam"},
        ("alone", "fedavg", "balanced", "pooled", OURS),
        tuned=False,
    ),
    "digits": Set(
        "DIGITS",
        ".",
        {"dataset.name": "loaders:digits"}
        | noisy(("mnist", "mnist-m"), 1.0)
        | recipe("lenet5", 10, 32, 0.02),
        ("fedavg", "scaffold", FIRST_VERSION, OURS),
        folds=False,
        tuned=False,
    ),
    "fashion-0.3": simulated("Fashion-MNIST", "fashion-mnist", "fashion_mnist", 0.3),
    "fashion-0.4": simulated("Fashion-MNIST", "fashion-mnist", "fashion_mnist", 0.4),
    "mnist-0.8": simulated("MNIST", "MNIST", "mnist", 0.8),
    "mnist-1.1": simulated("MNIST", "MNIST", "mnist", 1.1),
}
SETS["private-fashion"] = private(SETS["fashion-0.3"], 8, 256, 0.2)
# Whose sites are real, and whose results make the headline.
REAL = ("heart", "eicu", "office-caltech", "ptb-xl", "polyps")
