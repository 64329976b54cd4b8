"""Every setting, with its default and its reader."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

from ..exceptions import OperationError
from . import middleware, scope, values

Rule = tuple[str, ...] | Callable[[Any], Any] | str
Options = dict[str, tuple[str, values.Reader]]  # By key: the attribute, and its reader.
MIB = 1024 * 1024


def setting(default: Any, read: values.Reader, name: str | None = None) -> Any:
    return field(default=default, metadata={"read": read, "name": name})


@dataclass(frozen=True, eq=False)
class Channel:
    name: str
    format: str = setting("json", values.one_of("json", "text", "bytes"))
    schema: type | None = setting(None, values.optional(values.schema))
    events: tuple[type, ...] = setting((), values.events)
    type_field: str = setting("type", values.field_name)
    id_rule: Rule | None = setting(None, values.optional(values.rule("content")), "ID")
    dedup_ttl: float = setting(86400.0, values.duration(0.001))
    plain_pubsub: bool = setting(False, values.flag)
    backup_key: str = setting("msg_backup:<channel>", values.key_pattern(with_id=False))
    processed_key: str = setting("processed_msgs:<channel>:<id>", values.key_pattern(with_id=True))
    content_key: str = setting("msg_content:<id>", values.key_pattern(with_id=True))
    backup_holds: str = setting("messages", values.one_of("messages", "ids"))
    backup_push: str = setting("right", values.one_of("right", "left"))
    start: str = setting("oldest", values.one_of("oldest", "new"))
    max_attempts: int = setting(170, values.integer(1))
    retry_delay: float = setting(1.0, values.duration(0))
    retry_max_delay: float = setting(600.0, values.duration(0))
    rate_limit: values.Rate | None = setting(None, values.optional(values.rate))
    handler_timeout: float | None = setting(600.0, values.optional(values.duration(0.001)))
    max_size: int = setting(8 * MIB, values.integer(1, 512 * MIB))
    max_backlog: int = setting(1_000_000, values.integer(1))
    history: int = setting(10_000, values.integer(0))
    history_ttl: float = setting(3600.0, values.duration(0))
    db_log: bool = setting(False, values.flag)
    db_log_payload: bool = setting(False, values.flag)
    outbox: bool | str = setting(True, values.flag_or("always"))
    groups: tuple[str, ...] = setting((), values.group_names)
    broadcast: bool = setting(False, values.flag)
    ordering_key: Rule | None = setting(None, values.optional(values.rule()))
    models: dict[str, Any] = field(
        default_factory=dict, metadata={"read": values.models, "name": None}
    )

    # No setting has these. They are for the channels that a layer above adds.
    functions: Any = None  # Each message names what it runs: see Functions in consumer/routes.py.
    result_ttl: float = 0  # If set, a message can be found by its id, and so can how it ended.
    retries_errors: bool = True  # If not, any exception but Retry and Pause makes a dead letter.
    yields_to: tuple[str, ...] = ()  # Channels whose waiting messages go first.
    queue: str = ""  # The name under which `run_consumer --queue` chooses it.

    @property
    def backup_list(self) -> str:
        return self.backup_key.replace("<channel>", self.name)

    @property
    def rule_fields(self) -> list[str]:
        """The fields that ID and ORDERING_KEY name."""
        rules = (self.id_rule, self.ordering_key)
        return [name for rule in rules if isinstance(rule, tuple) for name in rule]

    def keys(self, pattern: str, ids: list[str]) -> list[str]:
        """Fill a key pattern in for each id."""
        parts = [part.replace("<channel>", self.name) for part in pattern.split("<id>")]
        return [message_id.join(parts) for message_id in ids]


@dataclass(frozen=True, eq=False)
class Config:
    channels: dict[str, Channel]
    redis: str = field(default="pubsub", repr=False, metadata={"read": values.text, "name": None})
    group: str | None = setting(None, values.optional(values.group_name))
    lease: float = setting(10.0, values.duration(0.1))
    recovery_interval: float = setting(1.0, values.duration(0.001))
    min_replicas: int | None = setting(None, values.optional(values.integer(0)))
    database: str | None = setting(None, values.optional(values.text))
    prefix: str = setting("pubsub", values.name)
    middleware: tuple[type, ...] = setting((), middleware.read)
    scope: Callable[[], Any] | None = setting(None, values.optional(scope.read))
    # Tasks may not be loaded yet, so schedules/ reads each entry later.
    schedules: dict[Any, Any] = field(
        default_factory=dict,
        metadata={"read": values.mapping("{'report': {'CRON': '0 3 * * *', ...}}"), "name": None},
    )
    test_redis: str | None = field(default=None, repr=False)
    why_no_redis: str = ""  # Set by an environment that has none, as the error for what needs one.

    @cached_property
    def middleware_instances(self) -> tuple[Any, ...]:
        return tuple(cls() for cls in self.middleware)

    def channel(self, name: str, error: type[Exception] = OperationError) -> Channel:
        try:
            return self.channels[name]
        except (KeyError, TypeError):
            advice = self._advice_on(name)
            raise error(f"{name!r} is not in RELIABLE_PUBSUB['CHANNELS']. {advice}") from None

    def _advice_on(self, name: str) -> str:
        ranks = [each.name for each in self.channels.values() if each.queue and each.queue == name]
        if ranks:
            return f"It is a queue of tasks, whose channels are {', '.join(map(repr, ranks))}."
        return values.nearest(name, self.channels)

    def select(self, *names: str) -> list[Channel]:
        """Return the named channels or, with no names, all."""
        return [self.channel(name) for name in dict.fromkeys(names or self.channels)]


def _options(kind: type[Config | Channel]) -> Options:
    return {
        each.metadata["name"] or each.name.upper(): (each.name, each.metadata["read"])
        for each in fields(kind)
        if each.metadata
    }


PER_CHANNEL = _options(Channel)
TOP_LEVEL = _options(Config) | {
    "CHANNELS": ("CHANNELS", values.mapping("{'orders': {}}")),
    "DEFAULTS": ("DEFAULTS", values.mapping("{'FORMAT': 'text'}")),
    "TEST": ("TEST", values.mapping("{'REDIS': 'redis://localhost:6379/9'}")),
}
TEST: Options = {"REDIS": ("test_redis", values.text)}
