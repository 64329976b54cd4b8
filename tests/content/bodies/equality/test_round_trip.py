"""What arrives equals what was published, or publish() refuses it and names the field."""

import dataclasses
import enum
import itertools
import math
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated, Any, NotRequired
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import msgspec
import pydantic
import pytest
from django.db import models
from django.utils import timezone
from django.utils.functional import lazystr
from freezegun import freeze_time
from pydantic import AliasChoices, AliasPath, BaseModel, Field, SecretStr
from pydantic.alias_generators import to_camel

from reliable_pubsub import publish
from reliable_pubsub.conf import Channel
from reliable_pubsub.content.bodies import codec
from tests.content.bodies.equality.kinds import (
    BY_PYDANTIC,
    EVERY_KIND,
    EVERY_RECORD,
    PASSWORD,
    PLAIN,
    RECORDS,
    arrives,
    define,
    refused,
    refused_on,
    routes,
)
from tests.support.in_process import data_of, drain

NESTINGS = pytest.mark.parametrize(
    ("annotate", "wrap", "path"),
    [
        (lambda cls: cls, lambda value: value, "$.part"),
        (lambda cls: cls | None, lambda value: value, "$.part"),
        (lambda cls: dict[str, list[cls]], lambda value: {"a": [value]}, "$.part.a[0]"),
    ],
    ids=["direct", "optional", "deep"],
)


class Charge(BaseModel):
    amount: int


class Refund(BaseModel):
    amount: int


@NESTINGS
def test_a_unions_member_cannot_arrive_as_its_twin(annotate, wrap, path):
    cls = define("model", {"part": annotate(Charge | Refund)})

    arrives(cls, cls(part=wrap(Charge(amount=5))))
    for data in (cls(part=wrap(Refund(amount=5))), {"part": wrap(Refund(amount=5))}):
        refused(cls, data, f"`{path}`", "Refund", "Charge", "Literal")


@EVERY_RECORD
@NESTINGS
def test_a_subclass_cannot_arrive_as_its_base(kind, annotate, wrap, path):
    base = define(kind, {"amount": int})
    child = define(kind, {"card": str}, base=base)(amount=1, card=PASSWORD)

    refused_on(Channel("orders", schema=base), child, "`$`")
    for outer in (kind, "TypedDict"):
        cls = define(outer, {"part": annotate(base)})
        arrives(cls, cls(part=wrap(base(amount=1))))
        refused(cls, cls(part=wrap(child)), f"`{path}`", "Declare")


@pytest.mark.parametrize("kind", ["model", "dataclass"])
def test_a_model_cannot_drop_a_subclasss_fields_on_a_channel_without_a_class(kind):
    base = define(kind, {"amount": int})
    child = define(kind, {"card": str}, base=base)(amount=1, card=PASSWORD)
    cls = define("model", {"part": base})
    whole = define("model", {"part": type(child)})

    refused_on(PLAIN, cls(part=child), "Event.card", "`$.part`", "Declare")
    assert codec.encode(PLAIN, cls(part=base(amount=1))) == b'{"part":{"amount":1}}'
    assert b"card" in codec.encode(PLAIN, whole(part=child))


Cents = Annotated[Decimal, pydantic.AfterValidator(lambda amount: amount * 100)]
WrittenInCents = Annotated[Decimal, pydantic.PlainSerializer(lambda amount: int(amount * 100))]


@BY_PYDANTIC
def test_a_validator_runs_once_or_not_at_all(kind):
    cls = define(kind, {"total": Cents})

    refused(cls, cls(total="12.50"), "`$.total`", "validator")
    arrives(cls, {"total": "12.50"}, cls(total="12.50"))


def test_a_serializer_must_be_undone():
    one_way = define("model", {"total": WrittenInCents})
    undo = pydantic.BeforeValidator(lambda sent: Decimal(sent) / 100 if type(sent) is int else sent)
    both_ways = define("model", {"total": Annotated[WrittenInCents, undo]})

    refused(one_way, one_way(total="12.50"), "`$.total`", "serializer")
    arrives(both_ways, both_ways(total="12.50"))


@dataclasses.dataclass
class Doubled:
    total: int = dataclasses.field(compare=False)

    def __post_init__(self):
        self.total *= 2


@dataclasses.dataclass
class Stamped:
    stamp: UUID | None = None

    def __post_init__(self):
        self.stamp = self.stamp or uuid4()


def test_post_init_is_held_to_the_same_rule():
    refused(Doubled, Doubled(1), "`$.total`", "__post_init__")
    arrives(Stamped, Stamped())
    refused(Stamped, {}, "`$.stamp`", "each attempt")


@BY_PYDANTIC
@NESTINGS
def test_a_secret_is_neither_sent_nor_shown(kind, annotate, wrap, path):
    inner = define(kind, {"token": SecretStr})
    cls = define(kind, {"part": annotate(inner)})
    words = (f"`{path}.token`", "get_secret_value()")

    refused(cls, cls(part=wrap(inner(token=PASSWORD))), *words)
    refused(cls, {"part": wrap({"token": SecretStr(PASSWORD)})}, *words)
    refused_on(PLAIN, cls(part=wrap(inner(token=PASSWORD))), *words)


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (pydantic.SecretBytes, PASSWORD.encode()),
        (pydantic.Secret[int], 1234),
        (Any, [SecretStr(PASSWORD)]),
        (set[SecretStr], {PASSWORD}),
        (dict[SecretStr, int], {PASSWORD: 1}),
    ],
    ids=["bytes", "int", "any", "set", "key"],
)
def test_every_kind_of_secret_is_refused(annotation, value):
    cls = define("model", {"token": annotation})

    refused(cls, cls(token=value), "`$.token", "get_secret_value()")
    refused_on(PLAIN, cls(token=value), "`$.token", "get_secret_value()")


def test_a_computed_secret_is_refused():
    class Login(BaseModel):
        @pydantic.computed_field
        def token(self) -> SecretStr:
            return SecretStr(PASSWORD)

    refused_on(PLAIN, Login(), "`$.token`", "get_secret_value()")


def test_a_secret_is_sent_if_its_class_says_so():
    reveal = pydantic.PlainSerializer(lambda secret: secret.get_secret_value(), when_used="json")
    cls = define("model", {"token": Annotated[SecretStr, reveal]})

    arrives(cls, cls(token=PASSWORD))
    assert codec.encode(PLAIN, cls(token="a")) == b'{"token":"a"}'


def test_a_value_of_the_wrong_type_is_not_shown_in_a_warning(recwarn):
    cls = define("model", {"count": int})

    refused(cls, cls.model_construct(count=PASSWORD), "`$.count`")
    assert not recwarn.list


@BY_PYDANTIC
def test_an_excluded_field_may_hold_only_its_default(kind):
    required = define(kind, {"note": Annotated[str, Field(exclude=True)]})
    cls = define(kind, {"note": Annotated[str, Field(exclude=True)]}, {"note": lambda: "default"})

    refused(required, required(note=PASSWORD), "note", "exclude=True")
    refused(cls, cls(note=PASSWORD), "`$.note`", "exclude=True")
    arrives(cls, cls())
    assert codec.encode(Channel("orders", schema=cls), cls()) == b"{}"
    assert codec.encode(PLAIN, cls(note=PASSWORD)) == b"{}"


@EVERY_KIND
@pytest.mark.parametrize("value", [math.nan, Decimal(1), date(2030, 1, 2), b"a", Charge(amount=1)])
def test_an_any_field_takes_only_what_json_gives_back(kind, value):
    cls = define(kind, {"extra": dict[str, Any]})

    for data in (cls(extra={"a": [value]}), {"extra": {"a": [value]}}):
        refused(cls, data, "`$.extra.a[0]`")
    refused(cls, cls(extra={"a": {1: 2}}), "`$.extra.a")
    arrives(cls, cls(extra={"a": [1.5, None, {"b": "c"}]}))


def test_nan_in_a_models_any_field_is_refused_without_a_class_too():
    cls = define("model", {"extra": Any})

    refused_on(PLAIN, [cls(extra={"a": math.nan})], "`$[0].extra.a`", "JSON has no nan")


class Encoded(BaseModel, ser_json_bytes="base64"):
    image: bytes


class Decoded(Encoded, val_json_bytes="base64"):
    pass


def test_bytes_must_be_read_as_they_are_written():
    as_text = define("model", {"image": bytes})

    refused(Encoded, Encoded(image=b"abc"), "`$.image`", "val_json_bytes")
    refused(as_text, {"image": b"abc"}, "`$.image`", "val_json_bytes")
    refused(as_text, as_text(image=b"\xff"), "`$.image`", "val_json_bytes")
    arrives(Decoded, Decoded(image=b"\xff"))


@EVERY_RECORD
@NESTINGS
def test_a_dict_cannot_leave_out_what_a_factory_would_make_up(kind, annotate, wrap, path):
    factories = {"ref": uuid4, "day": date.today, "tags": list, "codes": lambda: ["a"]}
    inner = define(kind, {"ref": UUID, "day": date, "tags": list, "codes": list}, factories)
    cls, whole = define(kind, {"part": annotate(inner)}), {"ref": uuid4(), "day": date.min}

    arrives(cls, {"part": wrap(whole)}, cls(part=wrap(inner(**whole))))
    for name in whole:
        rest = {key: value for key, value in whole.items() if key != name}
        refused(cls, {"part": wrap(rest)}, f"`{path}.{name}`", "default_factory")


@EVERY_KIND
@NESTINGS
def test_a_dict_cannot_have_a_key_that_nothing_reads(kind, annotate, wrap, path):
    inner = define(kind, {"currency": str}, {"currency": str})
    if kind == "TypedDict":
        inner = define(kind, {"currency": NotRequired[str]})
    cls, data = define(kind, {"part": annotate(inner)}), {"part": wrap({"curency": "USD"})}

    refused(cls, data, f"`{path}.curency`")
    refused_on(Channel("orders", schema=cls), msgspec.Raw(msgspec.json.encode(data)), "curency")


def test_a_typed_dict_in_a_model_cannot_make_up_a_value_either():
    inner = define("TypedDict", {"ref": NotRequired[Annotated[UUID, Field(default_factory=uuid4)]]})

    refused(define("model", {"part": inner}), {"part": {}}, "`$.part.ref`", "each attempt")


def test_two_keys_cannot_become_one():
    refused_on(PLAIN, {"counts": {1: 2, "1": 3}}, "`$.counts`", "one type")
    assert codec.encode(PLAIN, {1: 2, "2": 3}) == b'{"1":2,"2":3}'


class Line(BaseModel, extra="allow"):
    count: int

    @pydantic.computed_field
    def double(self) -> int:
        return self.count * 2


@EVERY_KIND
def test_a_computed_field_is_left_out_at_any_depth(kind):
    cls = define(kind, {"line": Line})

    arrives(cls, cls(line=Line(count=1)))


def test_a_dict_cannot_contradict_a_computed_field():
    class Closed(Line, extra="ignore"):
        pass

    arrives(Closed, Closed(count=1).model_dump(), Closed(count=1))
    refused(Closed, {"count": 1, "double": 3}, "`$.double`")


@dataclasses.dataclass
class Address:
    post_code: str = ""


class Camel(BaseModel, alias_generator=to_camel, extra="allow"):
    order_id: int = 0
    address: Address = Field(default_factory=Address)


class EitherWay(Camel, populate_by_name=True):
    city: str = Field("", validation_alias=AliasChoices("city", AliasPath("place", 0)))


class Renamed(msgspec.Struct, rename="camel", tag=True):
    order_id: int = 0


def test_a_dict_has_the_keys_that_its_class_reads():
    for cls in (Camel, Renamed):
        refused(cls, {"order_id": 1}, "`$.order_id`", "Did you mean 'orderId'?")
    refused(Camel, {"address": {"post_code": "a"}}, "Did you mean 'postCode'?")
    refused(EitherWay, {"orderId": 1, "order_id": 2}, "`$.order_id`")

    arrives(Renamed, {"type": "Renamed", "orderId": 1}, Renamed(1))
    arrives(Camel, {"address": {"postCode": "a"}, "more": 1}, Camel(address=Address("a"), more=1))
    arrives(EitherWay, {"order_id": 1, "place": ["a"]}, EitherWay(order_id=1, city="a"))
    refused(Camel, Camel(more=date.min), "`$.more`")


def test_a_field_must_be_read_from_the_key_it_is_written_under():
    cls = define("model", {"shop": Annotated[int, Field(default=0, serialization_alias="Shop")]})

    refused(cls, cls(shop=1), "`$.shop`", "the key it is written under")


LONG = "12.345678901234567891"


@pytest.mark.parametrize(
    ("kind", "inner_kind"),
    [
        (outer, inner)
        for outer, inner in itertools.product([*RECORDS, "TypedDict"], repeat=2)
        if inner != "Struct" or outer not in ("model", "pydantic dataclass")
    ],
)
def test_another_writers_long_decimals_keep_their_digits(kind, inner_kind):
    inner = define(inner_kind, {"price": Decimal | None, "rate": float, "note": str})
    cls = define(kind, {"total": Decimal, "lines": dict[str, list[inner]]})
    body = """{"type": "Event", "total": 1e-400,
        "lines": {"a": [{"price": N, "rate": N, "note": "N"}]}}""".replace("N", LONG)
    line = inner(price=Decimal(LONG), rate=float(LONG), note=LONG)

    for channel, _ in routes(cls, None):
        arrived = codec.decoder(channel)(body.encode())
        assert arrived == cls(total=Decimal("1e-400"), lines={"a": [line]})


def test_long_decimals_are_found_under_aliases_and_in_strict_models():
    class Priced(BaseModel, strict=True):
        price: Decimal = Field(alias="Price")
        pair: tuple[float, Decimal]
        either: float | Decimal

    body = '{"Price": N, "pair": [N, N], "either": N}'.replace("N", LONG)
    near, exact = float(LONG), Decimal(LONG)

    arrived = codec.decoder(Channel("orders", schema=Priced))(body.encode())

    assert arrived == Priced(Price=exact, pair=(near, exact), either=near)


def test_bodies_that_publish_now_refuses_still_open():
    cls = define("model", {"token": SecretStr, "ref": UUID}, {"ref": uuid4})
    read = codec.decoder(Channel("orders", schema=cls))

    assert read(b'{"token":"**********","curency":1}').token == SecretStr("**********")


SCALARS = [
    "a",
    7,
    1.5,
    Decimal("1.10"),
    UUID(int=1),
    datetime(2030, 1, 2, 3, 4, 5, 6, UTC),
    date(2030, 1, 2),
    time(3, 4, 5, 6),
    timedelta(1, 2, 3),
]


def of_a_subclass(value):
    subclass = type("Special", (type(value),), {})
    if isinstance(value, date | time | timedelta):
        return subclass(*value.__reduce__()[1])
    return subclass(str(value))


@pytest.mark.parametrize("value", SCALARS, ids=repr)
def test_a_subclass_of_a_scalar_is_sent_as_the_scalar(value):
    special = of_a_subclass(value)

    assert codec.encode(PLAIN, [special, {special: 1}]) == codec.encode(PLAIN, [value, {value: 1}])
    for kind in [*RECORDS, "TypedDict"]:
        cls = define(kind, {"value": type(value)})
        for data in (cls(value=special), {"value": special}):
            arrives(cls, data, cls(value=value))


def test_nan_is_refused_in_a_subclass_of_float():
    refused_on(PLAIN, {"a": of_a_subclass(math.nan)}, "`$.a`", "JSON has no nan")


def test_frozen_time_can_be_published(project):
    # A class that is first read under freezegun has its stand-in for datetime as the field's type.
    before = {kind: define(kind, {"at": datetime}) for kind in RECORDS}
    with freeze_time("2030-01-02 03:04:05"):
        now = timezone.now()
        assert codec.encode(PLAIN, [now, now.date()]) == b'["2030-01-02T03:04:05Z","2030-01-02"]'
        for cls in [*before.values(), define("dataclass", {"at": type(now)})]:
            arrives(cls, cls(at=now))
        publish("orders", {"at": now})

    assert data_of(drain()) == [{"at": "2030-01-02T03:04:05Z"}]


class Status(models.TextChoices):
    PAID = "paid"


Colour = enum.Enum("Colour", {"RED": "red"}, type=str)
Signal = enum.Enum("Signal", {"RED": "red"}, type=str)
EQUAL = {"status": "paid", "price": 5.0, "at": datetime(2030, 10, 27, 1, 30, tzinfo=UTC)}


@EVERY_KIND
def test_an_equal_value_of_another_type_is_accepted(kind):
    cls = define(kind, {"status": str, "price": float, "at": datetime})
    # Python never calls a time in the repeated hour equal to one in another zone.
    at = datetime(2030, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris"))

    arrives(cls, cls(status=Status.PAID, price=5, at=at), cls(**EQUAL))
    arrives(cls, {"status": lazystr("paid"), "price": 5, "at": at}, cls(**EQUAL))
    refused(cls, EQUAL | {"price": 2**53 + 1}, "`$.price`")


@pytest.mark.parametrize("kind", ["dataclass", "Struct"])
def test_an_instance_may_hold_the_text_that_a_django_instance_was_given(kind):
    cls = define(kind, {"total": Decimal, "ref": UUID, "day": date})
    expected = cls(Decimal("19.90"), UUID(int=1), date(2030, 1, 2))

    for total in ("19.90", 19.9):
        arrives(cls, cls(total, str(UUID(int=1)), "2030-01-02"), expected)


def test_a_string_cannot_arrive_as_another_member_of_its_union():
    cls = define("model", {"code": Decimal | str})

    refused(cls, cls(code="007"), "`$.code`")


def test_an_enum_cannot_arrive_as_another_with_the_same_value():
    cls = define("model", {"colour": Colour | Signal})

    refused(cls, cls(colour=Signal.RED), "`$.colour`")
