import pytest

from testbed.proxy import Proxy


@pytest.fixture
def proxy(redis):
    with Proxy(redis.port) as made:
        yield made
