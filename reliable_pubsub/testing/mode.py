"""Test mode: what differs from production, and the places at which the package asks."""

from collections.abc import Sequence
from dataclasses import replace

from django.apps import AppConfig
from django.db.models.signals import pre_migrate

from ..conf import Channel, Config, environment, get_config
from ..conf.environment import Environment
from ..consumer import preflight
from ..content.results import Outcome
from ..exceptions import OperationError
from ..listening import feeds
from ..operations import results
from ..publishing import backends
from . import broadcasts, capture, detection, flow, memory

NO_REDIS = "Tests reach no Redis, and this needs one. Name one in RELIABLE_PUBSUB['TEST']['REDIS']."


class _Tests(Environment):
    # Another thread would miss the test's transaction, and could lock the database or outlive it.
    shares_database = False

    def adapt(self, config: Config) -> Config:
        if config.test_redis is None:
            return replace(config, why_no_redis=NO_REDIS)
        return replace(config, redis=config.test_redis)

    def replace_consumer(self, channels: Sequence[str], *, burst: bool, is_parent: bool) -> bool:
        if get_config().why_no_redis:
            if not burst:
                raise OperationError(f"{NO_REDIS} Or pass --burst.")
            flow.burst(preflight.choose_routes(channels))
            return True
        if is_parent:
            raise OperationError(
                "--processes and --max-memory can't be used in tests: new processes would use "
                "the real database and Redis."
            )
        return False


_TESTS = _Tests()


def install(app: AppConfig) -> None:
    """Every process does this, since a test run begins only after Django has loaded its apps."""
    environment.offer(_TESTS, when=detection.is_testing)
    backends.choose = _choose_backend
    feeds.join = broadcasts.join
    results.find = _find_result
    pre_migrate.connect(detection.note_test_database, sender=app)
    flow.note_start_up()


def _find_result(channels: Sequence[Channel], id: str) -> Outcome | None:
    find = memory.BACKEND.store().outcome if get_config().why_no_redis else results.find_stored
    return find(channels, id)


def _choose_backend(config: Config) -> backends.Backend:
    if capture.active:
        return capture.active[-1]
    return memory.BACKEND if config.why_no_redis else backends.REDIS
