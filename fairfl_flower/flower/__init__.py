"""MWR, sealing and group metrics for a Flower app of your own. Each works without the others.

See docs/how-to/flower-app.md. The names in `__all__` are public.
"""

from fairfl_flower.flower.metrics import GroupMetrics, aggregate_group_metrics, group_metrics
from fairfl_flower.flower.mwr import MWR, MWRClient
from fairfl_flower.flower.sealing import SealedGrid, SealingMod, SiteKey

__all__ = [
    "MWR",
    "GroupMetrics",
    "MWRClient",
    "SealedGrid",
    "SealingMod",
    "SiteKey",
    "aggregate_group_metrics",
    "group_metrics",
]
