import os
from importlib.metadata import PackageNotFoundError, version

import pytest

on_every_topology = pytest.mark.parametrize(
    "redis", ["single", "sentinel", "cluster"], indirect=True
)


def skip_or_fail(error):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(str(error))


def require_package(name):
    try:
        version(name)
    except PackageNotFoundError as error:
        skip_or_fail(error)
