"""Reads where Redis is, and how to log in, from django-redis's settings or a URL."""

from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import import_string
from django_redis.cache import RedisCache
from django_redis.pool import get_connection_factory
from redis.connection import parse_url

from ..conf import Config, SettingsError
from ..conf.values import nearest


def pools(config: Config) -> list[Any]:
    """
    Return an unused redis-py pool for each LOCATION, as a template for our connections.

    They are built anew, since django-redis shares one pool among all aliases with the same URL.
    """
    cache = _cache(config)
    try:
        factory = get_connection_factory(dict(cache.get("OPTIONS", {})))
        return [
            factory.get_connection_pool(factory.make_connection_params(u)) for u in _urls(cache)
        ]
    except (ImproperlyConfigured, ImportError) as error:
        raise _error(f"has OPTIONS that django-redis refuses: {error}") from None
    except (ValueError, TypeError, AttributeError):
        # The parser's own words may quote the password.
        raise _error(
            "has no valid Redis URL, such as redis://localhost:6379/0, or has invalid pool "
            "options. Special characters in a password must be percent-encoded."
        ) from None


def describe(config: Config) -> str:
    pool = pools(config)[0]
    options = pool.connection_kwargs
    if hasattr(pool, "service_name"):
        server = f"Sentinel service {pool.service_name}"
    else:
        server = options.get("path") or f"{options.get('host')}:{options.get('port', 6379)}"
    return f"{server}, database {options.get('db', 0)}"


def aliases_sharing_database(config: Config) -> list[str]:
    ours = _databases(_cache(config))
    return [
        alias
        for alias, cache in settings.CACHES.items()
        if alias != config.redis and ours & _databases(cache)
    ]


def _cache(config: Config) -> dict[str, Any]:
    if any(char in config.redis for char in "/@") or (
        ":" in config.redis and config.redis not in settings.CACHES
    ):
        return {"LOCATION": [config.redis]}
    if config.redis not in settings.CACHES:
        raise _error(
            f"is {config.redis!r}, which is neither a Redis URL nor an alias in CACHES. "
            f"{nearest(config.redis, settings.CACHES)}"
        )
    cache: dict[str, Any] = settings.CACHES[config.redis]
    try:
        suitable = issubclass(import_string(cache.get("BACKEND", "")), RedisCache)
    except ImportError:
        suitable = False
    if not suitable:
        raise _error(f"is {config.redis!r}, whose BACKEND must be django_redis.cache.RedisCache.")
    if "ShardClient" in cache.get("OPTIONS", {}).get("CLIENT_CLASS", ""):
        raise _error(f"is {config.redis!r}, which uses ShardClient. Use Redis Cluster to shard.")
    return cache


def _urls(cache: dict[str, Any]) -> list[str]:
    given = cache.get("LOCATION") or ""
    return [url.strip() for url in (str(given).split(",") if isinstance(given, str) else given)]


def _databases(cache: dict[str, Any]) -> set[tuple[Any, ...]]:
    """Identify the Redis databases of any cache, however its URLs are spelled."""
    options = cache.get("OPTIONS", {})
    found: set[tuple[Any, ...]] = set()
    try:
        for url in _urls(cache):
            parts = options | options.get("CONNECTION_POOL_KWARGS", {}) | parse_url(url)  # type: ignore[no-untyped-call]
            host = parts.get("path") or parts.get("host", "localhost")
            host = "localhost" if host in ("127.0.0.1", "::1") else host
            found.add((host, int(parts.get("port", 6379)), int(parts.get("db", 0))))
    except (ValueError, TypeError):
        pass  # Not a Redis cache.
    return found


def _error(text: str) -> SettingsError:
    return SettingsError([("E004", f"RELIABLE_PUBSUB['REDIS'] {text}")])
