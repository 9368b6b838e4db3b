"""How likely each group is at a site: step 1 of MWR."""

import numpy as np
import torch
from torch.nn.functional import adaptive_avg_pool1d, adaptive_avg_pool2d, one_hot

from fairfl_flower.datasets.examples import Examples
from fairfl_flower.privacy.laplace import release_distribution

FEATURES = 36
# The most, in L1, by which the estimate may differ from the group frequencies.
TOLERANCE = 1e-7


def group_likelihoods(examples: Examples, epsilon: float | None) -> np.ndarray:
    """The site's mean predicted probability of each group, with Laplace noise if epsilon is given."""
    features = torch.cat([_pool(batch.inputs) for batch in examples.batches(128, examples.fixed_seed)])
    likelihoods = mean_likelihoods(features.double().numpy(), examples.groups, len(examples.schema.groups))
    if epsilon is None:
        return likelihoods
    # Replacing one record moves the frequencies by 2/n, and each estimate is within TOLERANCE of them.
    return release_distribution(likelihoods, sensitivity=2 / len(examples) + 2 * TOLERANCE, epsilon=epsilon)


def mean_likelihoods(features: np.ndarray, groups: np.ndarray, group_count: int) -> np.ndarray:
    """A multinomial logistic regression's probabilities, averaged. A group without examples gets 0."""
    held, targets, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    features = (features - features.mean(axis=0)) / (features.std(axis=0) + 1e-6)
    # Only the intercepts need to converge, and they are finished apart.
    probabilities = logistic_regression(features, targets, penalty=np.sqrt(len(groups)), steps=10)
    likelihoods = np.zeros(group_count)
    likelihoods[held] = _converge_intercepts(probabilities, sizes / len(groups))
    return likelihoods


def logistic_regression(features: np.ndarray, targets: np.ndarray, penalty: float, steps: int) -> np.ndarray:
    """The fitted probabilities, with an L2 penalty on the slopes. Importing a library's takes longer.

    Each step is Newton's under Boehning's (1992) bound on the Hessian, so the fit never gets worse.
    """
    design = torch.from_numpy(np.column_stack([features, np.ones(len(features))]).T.copy())
    truth = one_hot(torch.from_numpy(targets)).T.double()
    ridge = torch.tensor([*[penalty] * features.shape[1], 0], dtype=torch.float64)
    inverse_bound = torch.linalg.inv(design @ design.T / 2 + ridge.diag())
    coefficients = design.new_zeros(len(truth), len(design))
    for _ in range(steps):
        residuals = truth - (coefficients @ design).softmax(dim=0)
        coefficients += (residuals @ design.T - ridge * coefficients) @ inverse_bound
    return (coefficients @ design).softmax(dim=0).T.numpy()


def _converge_intercepts(probabilities: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    """Iterative scaling. At the optimum the mean probabilities are the frequencies; privacy rests on it."""
    odds = np.ones(len(frequencies))
    for _ in range(100_000):
        mean = odds * ((1 / (probabilities @ odds)) @ probabilities) / len(probabilities)
        if np.abs(mean - frequencies).sum() <= TOLERANCE:
            return mean
        odds *= frequencies / mean
    raise RuntimeError("the group likelihoods did not converge, so their sensitivity is unknown")


def _pool(inputs: torch.Tensor) -> torch.Tensor:
    if inputs.ndim == 4:
        return adaptive_avg_pool2d(inputs.mean(dim=1), int(FEATURES**0.5)).flatten(1)
    flat = inputs.flatten(1)
    return adaptive_avg_pool1d(flat, min(FEATURES, flat.shape[1]))
