"""Reading RELIABLE_PUBSUB: defaults, accepted spellings, and what a mistake is told."""

import dataclasses
from datetime import timedelta

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.db.models import TextChoices

from reliable_pubsub import publish
from reliable_pubsub.conf import SettingsError, get_config
from reliable_pubsub.conf.environment import PRODUCTION, pinned


@dataclasses.dataclass
class Order:
    order_id: int


@dataclasses.dataclass
class Unresolved:
    customer: "Customer"  # noqa: F821


@dataclasses.dataclass
class Ambiguous:
    either: Order | dict


def order_id(data):
    return data["order_id"]


async def async_order_id(data):
    return data["order_id"]


def two_arguments(channel, data):
    return data["order_id"]


@pytest.fixture
def read(settings):
    def read(value):
        settings.RELIABLE_PUBSUB = value
        return get_config()

    return read


def only_problem(read, value):
    with pytest.raises(SettingsError) as caught:
        read(value)
    [(code, text)] = caught.value.problems
    return f"{code} {text}"


def test_the_defaults_are_the_documented_ones(read):
    with pinned(PRODUCTION):
        config = read({"CHANNELS": {"orders": {}}})
    channel = config.channel("orders")

    assert (config.redis, config.group, config.prefix) == ("pubsub", None, "pubsub")
    assert (config.lease, config.recovery_interval, config.min_replicas) == (10, 1, None)
    assert (channel.format, channel.schema, channel.id_rule) == ("json", None, None)
    assert (channel.dedup_ttl, channel.plain_pubsub, channel.start) == (86400, False, "oldest")
    assert (channel.backup_holds, channel.backup_push) == ("messages", "right")
    assert channel.backup_list == "msg_backup:orders"
    assert channel.keys(channel.processed_key, ["7"]) == ["processed_msgs:orders:7"]
    assert channel.keys(channel.content_key, ["7"]) == ["msg_content:7"]
    assert (channel.max_attempts, channel.retry_delay, channel.retry_max_delay) == (170, 1, 600)
    assert (channel.handler_timeout, channel.ordering_key) == (600, None)
    assert (channel.max_size, channel.max_backlog) == (8 * 2**20, 1_000_000)
    assert (channel.history, channel.history_ttl) == (10_000, 3600)
    assert (channel.db_log, channel.db_log_payload, channel.outbox) == (False, False, True)


def test_a_channels_own_options_win_over_defaults(read):
    config = read(
        {
            "DEFAULTS": {"FORMAT": "text", "ID": "content"},
            "CHANNELS": {"a": {}, "b": {"FORMAT": "bytes", "ID": None}},
        }
    )

    assert [(c.format, c.id_rule) for c in config.select()] == [
        ("text", "content"),
        ("bytes", None),
    ]


def test_durations_are_seconds_fractions_or_timedeltas(read):
    options = {"DEDUP_TTL": timedelta(hours=2), "RETRY_DELAY": 0.25, "HANDLER_TIMEOUT": None}
    config = read({"LEASE": 3, "CHANNELS": {"a": options}})
    [a] = config.select()

    assert (config.lease, a.dedup_ttl, a.retry_delay, a.handler_timeout) == (3, 7200, 0.25, None)


def test_dotted_paths_are_imported(read):
    options = {"SCHEMA": f"{__name__}.Order", "ID": f"{__name__}.order_id"}
    [channel] = read({"CHANNELS": {"a": options}}).select()

    assert (channel.schema, channel.id_rule) == (Order, order_id)


def test_a_channel_may_be_named_by_an_enum(read):
    class Channels(TextChoices):
        ORDERS = "orders"

    name = read({"CHANNELS": {Channels.ORDERS: {}}}).channel(Channels.ORDERS).name

    assert (type(name), name) == (str, "orders")


def test_an_id_that_looks_like_a_placeholder_stays_as_it_is(read):
    [channel] = read(
        {"DEFAULTS": {"PROCESSED_KEY": "done:{channel}:{id}"}, "CHANNELS": {"a": {}}}
    ).select()

    assert channel.keys(channel.processed_key, ["<channel>"]) == ["done:a:<channel>"]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"GRUOP": "a"}, "E001 RELIABLE_PUBSUB has no option 'GRUOP'. Did you mean 'GROUP'?"),
        ({"group": "a"}, "Did you mean 'GROUP'?"),
        ({"CHANNEL": {}}, "Did you mean 'CHANNELS'?"),
        ({"KEYS": 1}, "The choices are: "),
        ({"DEDUP_TTL": 5}, "It belongs in a channel's options, or in 'DEFAULTS'."),
        ({"DEFAULTS": {"FROMAT": "text"}}, "['DEFAULTS'] has no option 'FROMAT'. Did you mean"),
        ({"TEST": {"REDDIS": "a"}}, "E001 RELIABLE_PUBSUB['TEST'] has no option 'REDDIS'. Did"),
        ([], "E002 RELIABLE_PUBSUB must be a dict, not list."),
        (({"GROUP": "a"},), "must be a dict, not tuple."),
        ({"CHANNELS": ["orders"]}, "['CHANNELS'] must be a dict such as {'orders': {}}, not list"),
        ({"CHANNELS": {"orders": None}}, "['orders'] must be a dict, not NoneType."),
        ({"CHANNELS": {"a{b}": {}}}, "without braces, not 'a{b}'"),
        ({"CHANNELS": {"orders ": {}}}, "trailing spaces"),
        ({"CHANNELS": {7: {}}}, "A channel's name must be"),
        ({"GROUP": ""}, "['GROUP'] must be 1 to 100 letters"),
        ({"GROUP": "a:held"}, "['GROUP'] must be 1 to 100 letters"),
        ({"LEASE": "10"}, "['LEASE'] must be seconds or a timedelta"),
        ({"LEASE": 0}, "from 0.1 s"),
        ({"LEASE": True}, "not True"),
        ({"RECOVERY_INTERVAL": float("nan")}, "not nan"),
        ({"MIN_REPLICAS": -1}, "a whole number from 0"),
        ({"TEST": "redis://localhost"}, "['TEST'] must be a dict such as {'REDIS'"),
        ({"TEST": {"REDIS": ""}}, "['TEST']['REDIS'] can't be empty."),
        ({"REDIS": ""}, "['REDIS'] can't be empty."),
        ({"REDIS": None}, "['REDIS'] must be a string, not NoneType."),
    ],
)
def test_a_mistake_at_the_top_level_is_named(read, value, expected):
    assert expected in only_problem(read, value)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"DEDUPE_TTL": 1}, "has no option 'DEDUPE_TTL'. Did you mean 'DEDUP_TTL'?"),
        ({"GROUP": "a"}, "It belongs at the top level."),
        ({"SELECT": "a"}, "The choices are: "),
        ({"FORMAT": "JSON"}, "can't be 'JSON'. Did you mean 'json'?"),
        ({"FORMAT": "pickle"}, "The choices are: 'json', 'text', 'bytes'."),
        ({"PLAIN_PUBSUB": "False"}, "must be True or False, not 'False'."),
        ({"MAX_SIZE": "8MB"}, "must be a whole number"),
        ({"MAX_BACKLOG": 0}, "must be a whole number from 1"),
        ({"ID": "orderId"}, "For a field, write ['orderId']."),
        ({"ID": "contents"}, "Did you mean 'content'?"),
        ({"ID": []}, "one or more field names"),
        ({"ID": {"a", "b"}}, "a list of field names"),
        ({"ID": "shop.nothing"}, "names 'shop.nothing', which can't be imported"),
        ({"ID": ".rules.order_id"}, "names '.rules.order_id', which can't be imported"),
        ({"ID": f"{__name__}.async_order_id"}, "a plain function of one argument"),
        ({"ORDERING_KEY": f"{__name__}.two_arguments"}, "a plain function of one argument"),
        ({"ORDERING_KEY": "content"}, "For a field, write ['content']."),
        ({"SCHEMA": "Order"}, "can't be imported"),
        ({"SCHEMA": "builtins.dict"}, "a dataclass, TypedDict or Struct"),
        ({"SCHEMA": f"{__name__}.Unresolved"}, "name 'Customer' is not defined"),
        ({"SCHEMA": f"{__name__}.Ambiguous"}, "has a field that can't be read from JSON"),
        ({"PROCESSED_KEY": "processed:"}, "a key name that contains <id>"),
        ({"BACKUP_KEY": "backup:<id>"}, "a key name without <id>"),
        ({"BACKUP_KEY": "backup:<chanel>"}, "Did you mean '<channel>'?"),
        ({"SCHEMA": Order, "FORMAT": "text"}, "E003 Channel 'orders' has a SCHEMA, which needs"),
        ({"FORMAT": "bytes", "ID": ["a"]}, "has no fields"),
        ({"FORMAT": "text", "ID": ["orderId,status"]}, "'orderId,status'"),
        ({"DB_LOG_PAYLOAD": True}, "needs DB_LOG"),
        ({"PLAIN_PUBSUB": True}, "needs an ID rule"),
        (
            {"PLAIN_PUBSUB": True, "BACKUP_HOLDS": "ids", "PROCESSED_KEY": "msg_content:<id>"},
            "same PROCESSED_KEY and CONTENT_KEY",
        ),
    ],
)
def test_a_mistake_in_a_channel_is_named(read, options, expected):
    text = only_problem(read, {"CHANNELS": {"orders": options}})

    assert "'orders'" in text
    assert expected in text


def test_a_module_that_fails_on_import_is_reported_with_its_error(read, tmp_path, monkeypatch):
    (tmp_path / "broken_rules.py").write_text("{}['SHOP']")
    monkeypatch.syspath_prepend(tmp_path)

    text = only_problem(read, {"DEFAULTS": {"ID": "broken_rules.order_id"}})

    assert "can't be imported: KeyError: 'SHOP'" in text


def test_two_channels_cannot_share_a_backup_list(read):
    defaults = {"PLAIN_PUBSUB": True, "ID": "content", "BACKUP_KEY": "backup"}

    text = only_problem(read, {"DEFAULTS": defaults, "CHANNELS": {"a": {}, "b": {}}})

    assert "Channel 'b' has the same BACKUP_KEY as 'a'" in text


def test_publishing_reports_every_mistake_at_once(settings):
    settings.RELIABLE_PUBSUB = {"LEESE": 1, "CHANNELS": {"orders": {"START": "old"}}}

    with pytest.raises(ImproperlyConfigured, match=r"'LEASE'\?.*'oldest'\?"):
        publish("orders", 1)


@pytest.mark.parametrize(
    "value",
    [
        {"REDIS": {"PASSWORD": "hunter2"}},
        {"TEST": "redis://:hunter2@localhost"},
        {"TEST": {"REDIS": ["redis://:hunter2@localhost"]}},
        {"REDIS": ["redis://:hunter2@localhost"]},
        {"REDIS_URL": "redis://:hunter2@localhost"},
        "redis://:hunter2@localhost",
    ],
)
def test_a_misplaced_password_is_not_repeated(read, value):
    assert "hunter2" not in only_problem(read, value)


def test_the_configuration_shows_no_password(read):
    assert "hunter2" not in repr(read({"REDIS": "redis://:hunter2@localhost"}))


def test_a_long_retry_delay_lifts_the_default_cap(settings):
    settings.RELIABLE_PUBSUB = {"CHANNELS": {"orders": {"RETRY_DELAY": 3600}}}

    assert get_config().channels["orders"].retry_max_delay == 3600


def test_backup_options_without_plain_pubsub_are_refused(settings):
    settings.RELIABLE_PUBSUB = {"CHANNELS": {"orders": {"BACKUP_KEY": "mine"}}}

    with pytest.raises(ImproperlyConfigured, match="BACKUP_KEY, which needs PLAIN_PUBSUB"):
        get_config()
