"""Where and how repeatably a site computes."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from fairfl_flower.config import RuntimeSettings
from fairfl_flower.errors import UserError


def pick_device(settings: RuntimeSettings) -> torch.device:
    if settings.device == "cpu":
        return torch.device("cpu")
    if torch.cuda.is_available():
        return torch.device("cuda")
    if settings.device == "cuda":
        raise UserError("runtime.device is cuda, but PyTorch sees no GPU. Use auto or cpu.")
    return torch.device("cpu")


@contextmanager
def repeatable(threads: int, seed: int, device: torch.device) -> Iterator[None]:
    """Fixes the thread count and torch's global generator (dropout draws from it), then restores both."""
    threads_before = torch.get_num_threads()
    on_gpu = device.type == "cuda"
    with torch.random.fork_rng(devices=[device] if on_gpu else []):
        torch.default_generator.manual_seed(seed)
        if on_gpu:
            torch.cuda.manual_seed(seed)
        torch.set_num_threads(threads)
        try:
            yield
        finally:
            torch.set_num_threads(threads_before)
