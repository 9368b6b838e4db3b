"""The switches that keep Flower and Ray from contacting anything that the user did not name."""

import os

SWITCHES = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
}


def switch_off_telemetry() -> None:
    """Flower reads these when it is imported."""
    for name, value in SWITCHES.items():
        os.environ.setdefault(name, value)
