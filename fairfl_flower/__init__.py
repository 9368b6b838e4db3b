"""Federated learning that serves every group at every site.

The names in `__all__`, and in that of `flower`, are the Python API. Everything else is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fairfl_flower.errors import RunFailed, UserError
from fairfl_flower.offline import switch_off_telemetry

if TYPE_CHECKING:
    from fairfl_flower.api import check, evaluate, resume, run, submit, write_report
    from fairfl_flower.clients.local import Local
    from fairfl_flower.comparison import compare
    from fairfl_flower.federation.method import Method
    from fairfl_flower.inference.export import export
    from fairfl_flower.inference.prediction import predict
    from fairfl_flower.notebook.results import Comparison, Run
    from fairfl_flower.privacy.plan import Planned
    from fairfl_flower.protocol.payloads import Numbers, Payload

__all__ = [
    "Comparison",
    "Local",
    "Method",
    "Numbers",
    "Payload",
    "Planned",
    "Run",
    "RunFailed",
    "UserError",
    "check",
    "compare",
    "evaluate",
    "export",
    "predict",
    "resume",
    "run",
    "submit",
    "write_report",
]

switch_off_telemetry()

_MODULES = {
    "Comparison": "notebook.results",
    "Local": "clients.local",
    "Method": "federation.method",
    "Numbers": "protocol.payloads",
    "Payload": "protocol.payloads",
    "Planned": "privacy.plan",
    "Run": "notebook.results",
    "compare": "comparison",
    "export": "inference.export",
    "predict": "inference.prediction",
}


def __getattr__(name: str) -> Any:
    # On first use, so that `fairfl --help` does not wait for PyTorch.
    if name not in __all__:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return getattr(import_module(f"{__name__}.{_MODULES.get(name, 'api')}"), name)
