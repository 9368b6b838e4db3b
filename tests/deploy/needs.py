"""Programs that the tests skip without."""

import pytest

from fairfl_flower import UserError
from fairfl_flower.deploy.proxy import find_nginx
from tests.deploy.containers import find_compose


def require_nginx():
    try:
        find_nginx()
    except UserError:
        pytest.skip("needs nginx")


def require_compose():
    if not find_compose():
        pytest.skip("needs Docker Compose, but no Docker engine")
