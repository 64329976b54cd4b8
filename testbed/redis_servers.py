"""Redis in its three shapes. Each has `client()`, `flush()` and `cache_settings()`."""

from testbed.redis_cluster import RedisCluster
from testbed.redis_sentinel import SentinelSet
from testbed.redis_single import RedisServer

__all__ = ["RedisCluster", "RedisServer", "SentinelSet"]
