"""How much less noise the PLD accountant needs than the Renyi accountant, at the same epsilon.

python benchmarks/noise_saved.py
"""

from dp_accounting import (
    ComposedDpEvent,
    ExplicitBracketInterval,
    GaussianDpEvent,
    PoissonSampledDpEvent,
    SelfComposedDpEvent,
    calibrate_dp_mechanism,
)
from dp_accounting.rdp import RdpAccountant

from fairfl_flower.config import Experiment
from fairfl_flower.privacy.accounting import ORDERS, noise_for_one
from fairfl_flower.privacy.description import SIZE
from fairfl_flower.privacy.plan import GROUP_SIZES, TRAINING_COUNTS, plan_statistics, plan_training

# MWR at one of five Fashion-MNIST sites.
EXAMPLES, RECIPE, PLANNED = 10_800, {"rounds": 15, "batch_size": 256}, [SIZE, GROUP_SIZES, TRAINING_COUNTS]
DELTA = 1e-5


def by_renyi(event, epsilon):
    bracket = ExplicitBracketInterval(0.3, 100)
    return calibrate_dp_mechanism(lambda: RdpAccountant(ORDERS), event, epsilon, DELTA, bracket, tol=1e-4)


def row(epsilon):
    experiment = Experiment(privacy={"epsilon": epsilon, "delta": DELTA}, training=RECIPE)
    steps = plan_training(experiment, plan_statistics(experiment, PLANNED), EXAMPLES)
    whole = by_renyi(GaussianDpEvent, epsilon)
    statistics = GaussianDpEvent(whole / sum(each.share for each in PLANNED) ** 0.5)

    def run(noise):
        step = PoissonSampledDpEvent(steps.sampling_rate, GaussianDpEvent(noise))
        return ComposedDpEvent([statistics, SelfComposedDpEvent(step, steps.count)])

    renyi, pld = by_renyi(run, epsilon), steps.noise_multiplier
    counts = 1 - noise_for_one(epsilon, DELTA) / whole
    return f"| {epsilon} | {renyi:.3f} | {pld:.3f} | {1 - pld / renyi:.1%} | {counts:.1%} |"


if __name__ == "__main__":
    print("| ε | Training noise, Rényi | PLD | Saved | Saved on counts |\n" + "| --- " * 5 + "|")
    print("\n".join(map(row, (1, 2, 4, 8))))
