import pytest

from tests.listening.support import CHANNELS


@pytest.fixture
def prices(project):
    project.configure(CHANNELS)
    return project


@pytest.fixture(params=["memory", "redis"])
def configure(request, settings, transactional_db):
    """Sets the options of "prices", and holds the in-memory broker to what Redis does."""
    test = {}
    if request.param == "redis":
        request.getfixturevalue("shared_single").flush()
        test = {"REDIS": request.getfixturevalue("shared_single").url}

    def configure(**options):
        channels = {"prices": {"BROADCAST": True, **options}, "orders": {}}
        settings.RELIABLE_PUBSUB = {"GROUP": "main", "CHANNELS": channels, "TEST": test}

    configure()
    return configure
