"""What publish() makes of Django's containers and lazy values, and what a SCHEMA refuses."""

import dataclasses
import enum
import math
from collections import Counter, OrderedDict, defaultdict, namedtuple
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Annotated, Any, TypedDict
from zoneinfo import ZoneInfo

import msgspec
import pydantic
import pytest
from django import forms
from django.http import QueryDict
from django.utils.functional import SimpleLazyObject, lazy, lazystr
from django.utils.safestring import mark_safe
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from reliable_pubsub import InvalidMessage, publish
from reliable_pubsub.conf import Channel
from reliable_pubsub.content.bodies import codec
from tests.support.in_process import data_of, dead_letters, drain

JSON = Channel("orders")
REQUIRED = ["This field is required."]


class Signup(forms.Form):
    email = forms.EmailField()


@dataclasses.dataclass(frozen=True, slots=True)
class Box:
    content: Any


class Crate(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True, tag=True):
    the_content: Any
    spare: tuple = ()


class Elsewhere(dict):
    def __iter__(self):
        return iter("a")

    def __getitem__(self, key):
        return 1


class Hidden(list):
    def __len__(self):
        return 1


@dataclasses.dataclass
class Hybrid(dict):
    number: int


def moved():
    items = OrderedDict(a=1, b=2)
    items.move_to_end("a")
    return items


def as_json(value):
    return msgspec.json.encode(value)


def test_a_forms_errors_arrive(project):
    publish("orders", {"errors": Signup({}).errors})

    assert data_of(drain()) == [{"errors": {"email": REQUIRED}}]


@pytest.mark.parametrize(
    ("make", "content"),
    [
        (lambda: Signup({}).errors, {"email": REQUIRED}),
        (lambda: QueryDict("a=1&a=2&b="), {"a": ["1", "2"], "b": [""]}),
        (moved, {"b": 2, "a": 1}),
        (Elsewhere, {"a": 1}),
        (lambda: SimpleLazyObject(lambda: {"a": [None]}), {"a": [None]}),
        (lambda: SimpleLazyObject(lambda: lazystr("text")), "text"),
        (lambda: SimpleLazyObject(lambda: Box(moved())), {"content": {"b": 2, "a": 1}}),
        (lazy(lambda: ["a", lazystr("b")], list), ["a", "b"]),
        (lazy(lambda: 7, int), 7),
        (lazy(lambda: 7, str), "7"),
        (lambda: {lazystr("a"): 1, mark_safe("b"): 2}, {"a": 1, "b": 2}),
    ],
)
def test_containers_and_lazy_values_keep_their_content_at_any_depth(make, content):
    for wrap in (
        lambda value: value,
        lambda value: {"a": [0, (value,)], "b": None},
        lambda value: defaultdict(list, a=Box(value)),
        lambda value: namedtuple("Pair", "a b")(Crate(value), date(2030, 1, 2)),
    ):
        assert codec.encode(JSON, wrap(make())) == as_json(wrap(content))


def test_the_callers_data_is_left_alone():
    errors = Signup({}).errors
    box, crate = Box(errors), Crate(errors)

    codec.encode(JSON, [box, crate])

    assert box.content is crate.the_content is errors


Level = enum.Enum("Level", {"LOW": 1, "PAIR": (1, 2), "UNKNOWN": math.nan})
leaves = st.one_of(
    *(st.none(), st.booleans(), st.integers(), st.text(), st.binary(), st.uuids(), st.decimals()),
    *(st.floats(allow_nan=False, allow_infinity=False), st.datetimes(), st.timedeltas()),
    st.sampled_from([Level.LOW, Level.PAIR, Counter("aab"), msgspec.Raw(b"[ 1.0 ]")]),
    st.frozensets(st.integers()),
)
trees = st.recursive(
    leaves,
    lambda inner: st.one_of(
        *(st.lists(inner), st.tuples(inner), st.builds(Box, inner), st.builds(Crate, inner)),
        st.dictionaries(st.text() | st.integers(), inner),
        st.dictionaries(st.text(), inner).map(OrderedDict),
    ),
    max_leaves=8,
)


@seed(1)
@settings(max_examples=150, deadline=None, database=None)
@given(trees)
def test_what_msgspec_writes_rightly_keeps_its_bytes(tree):
    assert codec.encode(JSON, [tree]) == as_json([tree])
    assert codec.encode(JSON, [tree, lazystr("a")]) == as_json([tree, "a"])


@pytest.mark.parametrize(
    ("format", "make", "cause"),
    [
        ("json", lambda: [Hidden()], "Hidden hides its content"),
        ("json", lambda: [Hybrid(1)], "Hybrid hides its content"),
        ("json", lambda: [SimpleLazyObject(Signup)], "can't hold a Signup"),
        ("json", lambda: [lazy(Signup, Signup)()], "can't hold a Signup"),
        ("json", lambda: Signup({}).errors.as_data(), "can't hold a ValidationError"),
        ("json", lazy(lambda: b"{}", bytes), "this is bytes"),
        ("json", lambda: Crate([Box({math.inf})]), "Out of range float"),
        ("json", lambda: [Level.UNKNOWN], "Out of range float"),
        ("json", lambda: [lazy(lambda: math.nan, float)()], "Out of range float"),
        ("text", lazy(lambda: ["a"], list), "this is a list"),
    ],
)
def test_what_would_lose_its_content_is_refused(format, make, cause):
    with pytest.raises(InvalidMessage, match=cause):
        codec.encode(Channel("orders", format=format), make())


def test_lazy_text_serves_as_body_id_and_header(project):
    project.configure({"orders": {"FORMAT": "text"}})
    text = SimpleLazyObject(lambda: "a")
    publish("orders", text, id=text, headers={"one": text, "two": lazystr("b")})

    [message] = drain()
    assert (message.data, message.id, message.headers) == ("a", "a", {"one": "a", "two": "b"})


@dataclasses.dataclass
class Paid:
    order_id: int


@dataclasses.dataclass
class Cancelled:
    order_id: int
    reason: str


class PaidStruct(msgspec.Struct):
    order_id: int


class PaidDict(TypedDict):
    order_id: int


class Day(msgspec.Struct, rename="camel"):
    by_shop: dict[str, list[Paid | None]]
    note: Any = None


@pytest.mark.parametrize("schema", [Paid, PaidStruct, PaidDict])
def test_another_class_than_the_schema_is_refused(project, schema):
    project.configure({"orders": {"SCHEMA": f"{__name__}.{schema.__name__}"}})
    for data in (Cancelled(1, "fraud"), SimpleLazyObject(lambda: Cancelled(1, "fraud"))):
        with pytest.raises(InvalidMessage, match=f"Expected `.*{schema.__name__}`, got `.*Cancel"):
            publish("orders", data)
    publish("orders", SimpleLazyObject(lambda: schema(order_id=2)))

    assert data_of(drain()) == [schema(order_id=2)]


def test_another_class_inside_the_data_is_refused():
    channel, wrong = Channel("orders", schema=Day), {"a": [None, Cancelled(1, "fraud")]}
    for data in (Day(wrong), {"byShop": wrong}):
        with pytest.raises(InvalidMessage, match=r"Cancelled` - at `\$.byShop.a\[1\]`"):
            codec.encode(channel, data)


@pydantic.dataclasses.dataclass(frozen=True, config={"strict": True, "extra": "forbid"})
class Line:
    count: int = pydantic.Field(gt=0)
    price: Annotated[Decimal, pydantic.Field(ge=0)] = Decimal(1)
    code: str = pydantic.Field(default="none", alias="Code")
    image: bytes = b""
    seen: int = dataclasses.field(default=0, init=False)

    @pydantic.field_validator("code")
    @classmethod
    def lower(cls, code):
        return code.lower()


@dataclasses.dataclass
class Basket:
    lines: list[Line]


def test_a_pydantic_dataclass_is_validated_at_both_ends(project, client):
    plain = {"PLAIN_PUBSUB": True, "ID": "content"}
    project.configure({"orders": plain | {"SCHEMA": f"{__name__}.Line"}})
    with pytest.raises(InvalidMessage, match=r"greater than 0 - at `\$.count`"):
        publish("orders", {"count": -1})
    publish("orders", whole := Line(1, Decimal("1.10"), "a", b"\xff"))
    client.rpush("msg_backup:orders", '{"count": -1}', '{"count": 2, "code": "B"}')

    assert data_of(drain()) == [whole, Line(2, Decimal(1), "b")]
    [letter] = dead_letters()
    assert "greater than 0" in letter.report.error


def test_a_pydantic_dataclass_is_validated_inside_another_schema():
    read = codec.decoder(Channel("orders", schema=Basket))

    [line] = read(b'{"lines": [{"count": 1, "seen": 5}]}').lines
    assert (line.code, line.seen) == ("none", 5)
    with pytest.raises(msgspec.ValidationError, match=r"equal to 0 - at `\$.lines\[1\].price`"):
        read(b'{"lines": [{"count": 1}, {"count": 1, "price": -1}]}')
    with pytest.raises(msgspec.ValidationError, match=r"required - at `\$.lines\[0\].count`"):
        read(b'{"lines": [{}]}')


PARIS_MEAN_TIME = datetime(1900, 1, 1, tzinfo=ZoneInfo("Europe/Paris"))  # 9 min 21 s ahead of UTC.


class Birth(pydantic.BaseModel):
    content: datetime


@pytest.mark.parametrize("holder", [dict, Box])
def test_a_datetime_whose_offset_has_seconds_keeps_its_instant(holder):
    body = codec.encode(JSON, holder(content=PARIS_MEAN_TIME))
    assert datetime.fromisoformat(msgspec.json.decode(body)["content"]) == PARIS_MEAN_TIME


@pytest.mark.parametrize(
    "value",
    [
        time(12, tzinfo=timezone(timedelta(seconds=561))),
        {PARIS_MEAN_TIME: 1},
        Birth(content=PARIS_MEAN_TIME),
        datetime.min.replace(tzinfo=ZoneInfo("Europe/Paris")),  # UTC can't hold it.
    ],
)
def test_an_offset_with_seconds_is_refused_where_utc_cannot_stand_in(value):
    with pytest.raises(ValueError, match=r"offset from UTC has seconds.* at `\$\.born"):
        codec.encode(JSON, {"born": value})


def test_a_schema_gets_the_same_instant_or_refuses_an_offset_with_seconds():
    channel = Channel("orders", schema=dataclasses.make_dataclass("Born", [("at", datetime)]))
    body = codec.encode(channel, channel.schema(PARIS_MEAN_TIME))
    assert codec.decoder(channel)(body).at == PARIS_MEAN_TIME

    with pytest.raises(InvalidMessage, match="content"):
        codec.encode(Channel("orders", schema=Birth), Birth(content=PARIS_MEAN_TIME))
