"""Makes up for the few steps that a small site takes in a round.

FedAvg weights a site by its size, and a pass over its data moves it in proportion to its size too. So a site
of a tenth the size has a hundredth of the say, or less with momentum, which takes several steps to build up.
"""

import numpy as np

from fairfl_flower.config.training import TrainingSettings

# Even if every site had trained to the optimum, a server step up to this long would not move away from it.
LONGEST_STEP = 2
LARGEST_BOOST = 10


def distances(sizes: np.ndarray, recipe: TrainingSettings) -> np.ndarray:
    """In proportion to how far a constant gradient moves each site in a round."""
    steps = recipe.local_epochs * np.ceil(sizes.clip(min=1) / recipe.batch_size)
    # Adam corrects for its momentum's slow start.
    momentum = recipe.momentum if recipe.optimizer == "sgd" else 0
    return steps - momentum * (1 - momentum**steps) / (1 - momentum)


def boosts(sizes: np.ndarray, recipe: TrainingSettings) -> np.ndarray:
    """Factors that bring each site's change up to the typical distance, or as near as the limits allow."""
    moved, shares = distances(sizes, recipe), sizes / max(sizes.sum(), 1)
    wanting = (shares @ moved / moved - 1).round(9).clip(0, LARGEST_BOOST - 1)
    return 1 + wanting / max(shares @ wanting / (LONGEST_STEP - 1), 1)
