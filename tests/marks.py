import pytest

on_every_topology = pytest.mark.parametrize(
    "redis", ["single", "sentinel", "cluster"], indirect=True
)
