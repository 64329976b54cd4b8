"""
The pytest plugin of `make test-quick`: it skips a test at the moment that it starts a process.

The one shared Redis server is started first, so the tests that need only that still run.
"""

import os
import subprocess

import pytest


def _skip(*args, **kwargs):
    pytest.skip("it starts a process")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    # Playwright can't be stopped half-way: it would leave its event loop running in this thread.
    if "browser" in item.fixturenames:
        _skip()
    # These would be skipped anyway, but only after their other fixtures had been set up.
    params = item.callspec.params if hasattr(item, "callspec") else {}
    if params.get("database") in ("postgres", "mariadb") or item.get_closest_marker("own_redis"):
        _skip()


@pytest.fixture(scope="session", autouse=True)
def _start_no_processes(shared_single):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(subprocess.Popen, "__init__", _skip)
        patch.setattr(os, "fork", _skip)
        yield
