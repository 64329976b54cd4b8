"""What a Sentinel set and a Cluster share."""

from abc import ABC, abstractmethod
from typing import Self

from testbed.redis_single import RedisServer

# Short enough for quick tests, long enough that a busy machine causes no failover by itself.
FAILURE_DETECTION_MS = 1500


class RedisGroup(ABC):
    """Several servers that start and end together."""

    nodes: list[RedisServer]

    @abstractmethod
    def start(self) -> Self: ...

    def flush(self) -> None:
        for node in self.nodes:
            if node.is_primary():
                node.flush()

    def close(self) -> None:
        for node in self.nodes:
            node.close()

    def stop(self) -> None:
        """The same as `close()`: a group can't be started twice."""
        self.close()

    def __enter__(self) -> Self:
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *exc_info: object) -> None:
        self.close()
