"""The numbered system checks. None of these tests has a running Redis."""

import dataclasses
import functools
from typing import Annotated

import msgspec
import pydantic
import pytest
from django.core import checks
from django.core.management import call_command
from django.core.management.base import SystemCheckError

from reliable_pubsub.signals import batch_received, message_dead, messages_recovered
from tests.support.in_process import connected

LOCAL = {"BACKEND": "django.core.cache.backends.locmem.LocMemCache"}
DJANGOS_OWN = "django.core.cache.backends.redis.RedisCache"


@dataclasses.dataclass
class Order:
    order_id: int


class Renamed(msgspec.Struct, rename="camel"):
    order_id: int


class Aliased(pydantic.BaseModel):
    order_id: int = pydantic.Field(alias="orderId")


def cache(location="redis://localhost:1/0", backend="django_redis.cache.RedisCache", **options):
    return {"BACKEND": backend, "LOCATION": location, "OPTIONS": options}


@pytest.fixture
def check(settings):
    def check(caches=None, **options):
        settings.CACHES = {"default": LOCAL, "pubsub": cache()} | (caches or {})
        settings.RELIABLE_PUBSUB = {"CHANNELS": {"orders": {}}} | options
        found = checks.run_checks(tags=["reliable_pubsub"])
        assert all(each.is_serious() == (".E" in each.id) for each in found)
        return [f"{each.id.removeprefix('reliable_pubsub.')} {each.msg}" for each in found]

    return check


def codes(found):
    return [text[:4] for text in found]


def test_a_sound_project_passes_with_no_group_and_no_redis(check):
    assert check() == []
    assert check(REDIS="redis://localhost:1/3") == []


def test_installing_the_app_without_settings_passes(settings):
    settings.CACHES = {"default": LOCAL}
    del settings.RELIABLE_PUBSUB

    assert checks.run_checks(tags=["reliable_pubsub"]) == []


def test_unknown_keys_wrong_values_and_conflicts_have_a_number_each(check):
    assert codes(check(GRUOP="a", LEASE="1")) == ["E001", "E002"]
    assert codes(check(DEFAULTS={"PLAIN_PUBSUB": True})) == ["E003"]
    with pytest.raises(SystemCheckError, match=r"reliable_pubsub\.E003"):
        call_command("check", "--tag", "reliable_pubsub")


@pytest.mark.parametrize(
    ("caches", "redis", "expected"),
    [
        ({}, "pub_sub", "Did you mean 'pubsub'?"),
        ({}, "localhost:6379", "no valid Redis URL"),
        ({}, "http://localhost:1", "no valid Redis URL"),
        ({}, "redis://:hunter2#x@localhost:1/0", "percent-encoded"),
        ({}, "redis://:hunter2/x@localhost:1/0", "percent-encoded"),
        ({}, "redis://default:1234/hunter2@localhost:1/0", "percent-encoded"),
        ({}, "redis://localhost:1/db2", "no valid Redis URL"),
        ({"pubsub": LOCAL}, "pubsub", "BACKEND must be django_redis.cache.RedisCache"),
        ({"pubsub": cache(backend=DJANGOS_OWN)}, "pubsub", "BACKEND must be"),
        ({"pubsub": cache("")}, "pubsub", "no valid Redis URL"),
        ({"pubsub": cache(CLIENT_CLASS="django_redis.client.ShardClient")}, "pubsub", "Shard"),
    ],
)
def test_an_unusable_redis_is_e004(check, caches, redis, expected):
    [text] = check(caches, REDIS=redis)

    assert text.startswith("E004")
    assert expected in text
    assert "hunter2" not in text


def test_the_default_cache_is_e005(check):
    [text] = check({"default": cache("redis://localhost:1/5")}, REDIS="default")

    assert text.startswith("E005")
    assert "cache.clear()" in text


@pytest.mark.parametrize("redis", ["pubsub", "redis://:hunter2@localhost/0"])
@pytest.mark.parametrize(
    "other",
    [
        cache("redis://localhost:6379/0"),
        cache("redis://127.0.0.1"),
        cache("redis://user:hunter2@LOCALHOST:6379?db=0"),
        cache(["redis://localhost:6379/0", "redis://localhost:6380/0"]),
        cache("redis://localhost:6379/0", backend=DJANGOS_OWN),
        cache("redis://localhost:6379/0;redis://localhost:6380/0", backend=DJANGOS_OWN),
        cache("redis://localhost:6379/0") | {"KEY_PREFIX": "other"},
    ],
)
def test_a_database_shared_with_another_alias_is_e006_however_it_is_spelled(check, other, redis):
    ours = cache("redis://localhost:6379/0") if redis == "pubsub" else LOCAL

    [text] = check({"pubsub": ours, "sessions": other}, REDIS=redis)

    assert text.startswith("E006 CACHES['sessions']")
    assert "several databases" in text and "docs/how-to/hosted-redis.md" in text
    assert "hunter2" not in text


def test_other_databases_servers_and_backends_are_not_shared(check, tmp_path):
    files = "django.core.cache.backends.filebased.FileBasedCache"
    others = {
        "default": cache("redis://localhost:1/1"),
        "port": cache("redis://localhost:2/0"),
        "option": cache("redis://localhost:1", backend=DJANGOS_OWN, db="4"),
        "files": {"BACKEND": files, "LOCATION": tmp_path},
    }

    assert check(others) == []


def test_an_unknown_database_is_e007(check):
    assert check(DATABASE="defualt") == [
        "E007 RELIABLE_PUBSUB['DATABASE'] 'defualt' is unknown. Did you mean 'default'?"
    ]


def test_tables_in_a_database_that_never_commits_are_e008(check, settings, monkeypatch):
    monkeypatch.setitem(settings.DATABASES["default"], "AUTOCOMMIT", False)

    [text] = check()

    assert text.startswith("E008 DATABASES['default'] has AUTOCOMMIT off")
    assert codes(check(DEFAULTS={"OUTBOX": False, "DB_LOG": True})) == ["E008"]
    assert check(DEFAULTS={"OUTBOX": False}) == []


def test_a_receiver_or_observer_of_an_unknown_channel_is_w001(check):
    with connected(lambda **kwargs: None), connected(lambda **kwargs: None, sender="order"):
        [receiver] = check()
    with connected(lambda **kwargs: None, message_dead, sender="odrers"):
        [observer] = check()

    assert receiver.startswith("W001") and "'order'" in receiver
    assert observer.startswith("W001") and "Did you mean 'orders'?" in observer
    assert check() == []


def test_a_receiver_that_needs_an_argument_it_never_gets_is_w002(check):
    def notify(channel, message, **kwargs):
        pass

    @functools.wraps(notify)
    def supplying(sender, **kwargs):
        notify(sender, **kwargs)

    with connected(notify):
        [text] = check(CHANNELS={"a": {}, "b": {}})
    with connected(lambda message, **kwargs: None, messages_recovered):
        assert codes(check()) == ["W002"]
    with connected(supplying), connected(functools.partial(notify, "orders")):
        assert check() == []

    assert text.startswith("W002") and "notify" in text and "'channel'" in text


def test_a_rules_field_that_the_schema_lacks_is_w003(check):
    [text] = check(DEFAULTS={"SCHEMA": Order, "ID": ["orderId"]})

    assert text.startswith("W003") and "Did you mean 'order_id'?" in text
    assert codes(check(DEFAULTS={"SCHEMA": Renamed, "ORDERING_KEY": ["order_id"]})) == ["W003"]
    assert check(DEFAULTS={"SCHEMA": Renamed, "ID": ["orderId"]}) == []


def test_a_rules_field_that_an_event_or_a_model_lacks_is_w003(check):
    events = {"EVENTS": [Order, Renamed, Aliased], "TYPE_FIELD": "kind"}

    [text] = check(DEFAULTS=events | {"ID": ["kind", "orderId"], "ORDERING_KEY": ["orderId"]})

    assert text.startswith("W003") and f"event {__name__}.Order. Did you mean 'order_id'?" in text
    assert codes(check(DEFAULTS=events | {"ORDERING_KEY": ["type"]})) == ["W003"] * 3
    assert codes(check(DEFAULTS={"SCHEMA": Aliased, "ID": ["order_id"]})) == ["W003"]
    assert check(DEFAULTS={"SCHEMA": Aliased, "ID": ["orderId"]}) == []


def test_an_id_that_events_of_two_types_can_share_is_w005(check):
    events = {"EVENTS": [Renamed, Aliased]}
    unique = [dataclasses.make_dataclass(name, [("event_id", str)]) for name in "AB"]

    [text] = check(DEFAULTS=events | {"ID": ["orderId"]})

    assert text.startswith("W005") and "Write ['type', 'orderId']." in text
    assert check(DEFAULTS=events | {"ID": ["orderId", "type"]}) == []
    assert check(DEFAULTS=events | {"ID": "content"}) == []
    assert check(DEFAULTS={"EVENTS": [Renamed], "ID": ["orderId"]}) == []
    assert check(DEFAULTS={"EVENTS": unique, "ID": ["event_id"]}) == []


def test_channels_that_share_their_processed_keys_are_w004(check):
    plain, channels = {"PLAIN_PUBSUB": True, "ID": "content"}, {"a": {}, "b": {}}

    [text] = check(CHANNELS=channels, DEFAULTS=plain | {"PROCESSED_KEY": "done:<id>"})

    assert text.startswith("W004") and "'a'" in text and "'b'" in text
    assert check(CHANNELS=channels, DEFAULTS=plain) == []


def test_a_batch_receiver_must_be_alone_in_its_group(check):
    def index(messages, **kwargs): ...

    with connected(lambda message, **kwargs: None):
        with connected(index, batch_received):
            [problem] = check()
        with connected(index, batch_received, group="search"):
            assert check() == []

    assert problem.startswith("E010") and "group= of its own" in problem


def test_a_class_sender_must_be_in_some_events(check):
    with connected(lambda message, **kwargs: None, sender=Order):
        [problem] = check()
        assert check(CHANNELS={"orders": {"EVENTS": [Order]}}) == []

    assert problem.startswith("W006") and "Order" in problem


def test_groups_must_not_list_a_group_that_nothing_serves(check):
    with connected(lambda message, **kwargs: None, group="search"):
        [problem] = check(GROUP="main", CHANNELS={"orders": {"GROUPS": ["main"]}})
        assert check(GROUP="main", CHANNELS={"orders": {"GROUPS": ["main.search"]}}) == []

    assert problem.startswith("W007") and "['main.search']" in problem


class Twin(pydantic.BaseModel):
    order_id: int = pydantic.Field(alias="orderId")


class Lossy(pydantic.BaseModel, ser_json_bytes="base64"):
    either: list[Aliased | Twin | None]
    token: pydantic.SecretStr | None
    note: str = pydantic.Field("", exclude=True)
    image: bytes


@dataclasses.dataclass
class AroundLossy:
    inside: list[Lossy]


class Deliberate(pydantic.BaseModel, ser_json_bytes="base64", val_json_bytes="base64"):
    either: Aliased | Lossy  # These differ, so only Lossy's own fields are named.
    token: pydantic.SecretStr
    image: bytes

    @pydantic.field_serializer("token")
    def reveal(self, token):
        return token.get_secret_value()


@pytest.mark.parametrize(
    "options", [{"SCHEMA": Lossy}, {"EVENTS": [AroundLossy]}, {"SCHEMA": Deliberate}]
)
def test_a_field_that_would_not_arrive_is_named_with_the_way_out(check, options):
    found = check(CHANNELS={"orders": options})

    expected = [
        ("E012", "either", "Literal"),
        ("W008", "token", "get_secret_value()"),
        ("W008", "note", "exclude=True"),
        ("E012", "image", "val_json_bytes"),
    ]
    for text, (code, field, way_out) in zip(found, expected, strict=True):
        assert text.startswith(code) and f"Lossy.{field} " in text and way_out in text


class Credit(pydantic.BaseModel):
    amount: int

    def model_post_init(self, context):
        if self.amount < 0:
            raise ValueError("not a credit")


class Debit(pydantic.BaseModel):
    amount: int


class Sound(pydantic.BaseModel, ser_json_bytes="base64"):
    by_code: Credit | Debit
    by_function: Annotated[
        Annotated[Aliased, pydantic.Tag("a")] | Annotated[Twin, pydantic.Tag("b")],
        pydantic.Discriminator(lambda value: "a"),
    ]
    image: pydantic.Base64Bytes


def test_a_class_whose_own_code_decides_is_left_to_publish(check):
    assert check(CHANNELS={"orders": {"SCHEMA": Sound}}) == []
