"""The scenario that `toy-digits` brings with it, under whatever the user sets."""

from fairfl_flower.config import Experiment
from fairfl_flower.config.layers import Layer
from fairfl_flower.config.targets import LABEL

NOISE_STD = 0.25
RARE_CLASSES = {"3": 0.1, "8": 0.1}


def toy_layer(given: Experiment) -> Layer:
    """Two digits are rare, and the last two fifths of the sites have noisy sensors.

    Sensors or rare classes of the user's own replace these instead of adding to them.
    """
    count = given.clients.count
    noisy = {f"site-{k}": {"noise_std": NOISE_STD} for k in range(count - round(0.4 * count), count)}
    # Whoever asks for findings or masks has forgotten `dataset.name`, which is the fault to report.
    thinned = given.dataset.predicts == LABEL and "rare_classes" not in given.dataset.model_fields_set
    return Layer(
        "the toy-digits scenario",
        {
            "dataset": {
                "validation_share": 0.2,
                "test_share": 0.3,
                "rare_classes": RARE_CLASSES if thinned else {},
            },
            "clients": {"devices": {} if "devices" in given.clients.model_fields_set else noisy},
            "model": {"name": "mlp"},
            "training": {"rounds": 20, "local_epochs": 2, "batch_size": 16, "lr": 0.03},
            "strategy": {"name": "mwr", "eta": 0.05},
        },
    )
