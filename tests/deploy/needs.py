"""Programs that the tests skip without."""

import shutil
import subprocess

import pytest

from fairfl_flower import UserError
from fairfl_flower.deploy.proxy import find_nginx


def require_nginx():
    try:
        find_nginx()
    except UserError:
        pytest.skip("needs nginx")


def require_compose():
    for command in (["docker", "compose"], ["docker-compose"]):
        if (
            shutil.which(command[0])
            and not subprocess.run([*command, "version"], capture_output=True).returncode
        ):
            return command
    pytest.skip("needs Docker Compose, but no Docker engine")
