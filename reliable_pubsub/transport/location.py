"""Reads where Redis is, and how to log in, from django-redis's settings or a URL."""

import re
from typing import Any
from urllib.parse import urlsplit

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import import_string
from django_redis.cache import RedisCache
from django_redis.pool import get_connection_factory
from redis import Redis
from redis.connection import parse_url

from ..conf import Config, SettingsError
from ..conf.values import nearest
from ..exceptions import OperationError

_LOGIN_OPTIONS = ("username", "password", "credential_provider")


def pools(config: Config) -> list[Any]:
    """
    Return an unused redis-py pool for each LOCATION, as a template for our connections.

    They are built anew, since django-redis shares one pool among all aliases with the same URL.
    """
    cache = _cache(config)
    try:
        urls, options = _address(cache)
        if any(map(_is_misread, urls)):
            raise ValueError
        factory = get_connection_factory(options)
        found = [factory.get_connection_pool(factory.make_connection_params(url)) for url in urls]
    except (ImproperlyConfigured, ImportError) as error:
        raise _error(f"has OPTIONS that django-redis refuses: {error}") from None
    except (ValueError, TypeError, AttributeError):
        # The parser's own words may quote the password.
        raise _error(
            "has no valid Redis URL, such as redis://localhost:6379/0, or has invalid pool "
            "options. Special characters in a password must be percent-encoded."
        ) from None
    if options.get("SENTINELS") and not uses_sentinel(found[0]):
        raise _error(
            "has SENTINELS, so its OPTIONS need 'CONNECTION_FACTORY': "
            "'django_redis.pool.SentinelConnectionFactory'."
        )
    return found


def uses_sentinel(pool: Any) -> bool:
    return hasattr(pool, "sentinel_manager")


def describe(config: Config) -> str:
    pool = pools(config)[0]
    options = pool.connection_kwargs
    if uses_sentinel(pool):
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


def caches_on_same_server(config: Config) -> dict[int, str]:
    """Return the other database numbers that caches use on our server, each with an alias."""
    if "reliable_pubsub.E006" in settings.SILENCED_SYSTEM_CHECKS:
        return {}
    ours = _databases(_cache(config))
    servers = {(host, port) for host, port, _ in ours}
    return {
        number: alias
        for alias, cache in settings.CACHES.items()
        for host, port, number in _databases(cache) - ours
        if (host, port) in servers
    }


def _is_url(setting: str) -> bool:
    """Mistyped ones count too, so that no error quotes their password as an unknown alias."""
    if "/" in setting or "@" in setting:
        return True
    return ":" in setting and setting not in settings.CACHES


def _cache(config: Config) -> dict[str, Any]:
    """Return the entry of CACHES that REDIS names, or make one up for a URL."""
    if config.why_no_redis:
        raise OperationError(config.why_no_redis)
    if _is_url(config.redis):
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
    # Django's own backend also splits at ";", which here may instead be part of a password.
    urls = re.split(r",|;(?=\s*\w+://)", given) if isinstance(given, str) else given
    return [url.strip() for url in urls]


def _address(cache: dict[str, Any]) -> tuple[list[str], dict[str, Any]]:
    """Return the URLs and OPTIONS. A RedisCluster may get its own through REDIS_CLIENT_KWARGS."""
    urls = _urls(cache)
    options = dict(cache.get("OPTIONS", {}))
    arguments = options.get("REDIS_CLIENT_KWARGS")
    if not arguments:
        return urls, options
    client_class = import_string(options.get("REDIS_CLIENT_CLASS", "redis.Redis"))
    if isinstance(client_class, type) and issubclass(client_class, Redis):
        return urls, options  # Given a pool, redis.Redis ignores these arguments.

    urls = _cluster_urls(arguments) or urls
    if arguments.get("ssl"):
        urls = [url.replace("redis://", "rediss://", 1) for url in urls]
    secure = urls[0].startswith("rediss://")
    options["CONNECTION_POOL_KWARGS"] = options.get("CONNECTION_POOL_KWARGS", {}) | {
        name: value
        for name, value in arguments.items()
        if name in _LOGIN_OPTIONS or (secure and name.startswith("ssl_"))
    }
    return urls, options


def _cluster_urls(arguments: dict[str, Any]) -> list[str]:
    """Return the servers that a RedisCluster's arguments name, if any."""
    if arguments.get("url"):
        return [arguments["url"]]
    addresses = [(node.host, node.port) for node in arguments.get("startup_nodes") or ()]
    if arguments.get("host"):
        addresses.append((arguments["host"], arguments.get("port", 6379)))
    urls = []
    for host, port in addresses:
        is_ipv6 = ":" in host
        urls.append(f"redis://[{host}]:{port}" if is_ipv6 else f"redis://{host}:{port}")
    return urls


def _is_misread(url: str) -> bool:
    """redis-py ignores a path that is no number, even when it is the rest of a password."""
    parts = urlsplit(url)
    if parts.scheme == "unix":
        return False
    # A "?" or "#" in a password moves the "@" out of the host's part.
    has_stray_at = "@" in parts.query.partition("=")[0] + parts.fragment
    return has_stray_at or not re.fullmatch(r"/?\d*/?", parts.path)


def _databases(cache: dict[str, Any]) -> set[tuple[Any, ...]]:
    """Return the host, port and number of a cache's Redis databases, however they are spelled."""
    options = cache.get("OPTIONS", {})
    found: set[tuple[Any, ...]] = set()
    try:
        for url in _urls(cache):
            parts = options | options.get("CONNECTION_POOL_KWARGS", {}) | parse_url(url)  # type: ignore[no-untyped-call]
            host = parts.get("path") or parts.get("host", "localhost")
            if host in ("127.0.0.1", "::1"):
                host = "localhost"
            found.add((host, int(parts.get("port", 6379)), int(parts.get("db", 0))))
    except (ValueError, TypeError, AttributeError):
        pass  # Not a Redis cache.
    return found


def _error(text: str) -> SettingsError:
    return SettingsError([("E004", f"RELIABLE_PUBSUB['REDIS'] {text}")])
