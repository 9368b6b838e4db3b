"""A Flower app that holds no code and names the installed package's, so that no checkout is needed."""

import json
from pathlib import Path

SERVER_APP, CLIENT_APP = "fairfl_flower.server_app:app", "fairfl_flower.client_app:app"

_PYPROJECT = """\
[project]
name = "fairfl-flower"
version = "0"
description = "Runs the installed fairfl-flower."
license = "Apache-2.0"
[tool.flwr.app]
publisher = "fairfl"
[tool.flwr.app.components]
serverapp = "{server_app}"
clientapp = "{client_app}"
[tool.flwr.app.config]
{config}
"""


def app_files(**run_config: Path | str) -> dict[str, str]:
    config = "\n".join(
        f"{key} = {json.dumps(str(path), ensure_ascii=False)}" for key, path in run_config.items()
    )
    return {"pyproject.toml": _PYPROJECT.format(server_app=SERVER_APP, client_app=CLIENT_APP, config=config)}
