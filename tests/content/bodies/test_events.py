"""Bodies on a channel with EVENTS, and pydantic models on any channel."""

import dataclasses
import enum
import json
import math
from codecs import BOM_UTF8
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any, ClassVar, Literal

import msgspec
import pydantic
import pytest
from django.core.management import call_command
from django.utils.functional import SimpleLazyObject, lazystr
from pydantic.alias_generators import to_camel

from reliable_pubsub import InvalidMessage, Message, Outgoing, publish
from reliable_pubsub.conf import Channel
from reliable_pubsub.content import identity
from reliable_pubsub.content.bodies import codec, events
from reliable_pubsub.content.entries import prepare
from reliable_pubsub.testing import capture_published
from tests.support.in_process import data_of, dead_letters, drain


@dataclasses.dataclass
class Placed:
    order_id: int


class Paid(msgspec.Struct, forbid_unknown_fields=True):
    order_id: int


class Shipped(pydantic.BaseModel, extra="forbid"):
    order_id: int = pydantic.Field(gt=0)


class Reordered(Placed):
    pass


def channel_of(*classes, **options):
    return Channel("orders", events=classes or (Placed, Paid, Shipped), **options)


ORDERS = channel_of()
EVERY_KIND = pytest.mark.parametrize("cls", ORDERS.events)


def body_of(name, **fields):
    return msgspec.json.encode({"type": name} | fields)


@EVERY_KIND
def test_an_instance_a_dict_and_raw_json_give_one_body_that_reads_back(cls):
    event, body = cls(order_id=1), body_of(cls.__name__, order_id=1)

    for data in (event, SimpleLazyObject(lambda: event), json.loads(body), msgspec.Raw(body)):
        assert codec.encode(ORDERS, data) == body
    for stored in (body, BOM_UTF8 + body):
        assert events.of(ORDERS).class_of(stored) is cls
        assert events.of(ORDERS).decode(cls, stored) == codec.decoder(ORDERS)(stored) == event


class Kind(enum.StrEnum):
    PAID = "paid"


@dataclasses.dataclass
class ByAttribute:
    event_type = Kind.PAID


class Inherited(ByAttribute):
    pass


class ByClassVar(pydantic.BaseModel, extra="allow"):
    event_type: ClassVar[str] = "paid"


@dataclasses.dataclass(slots=True)
class ByField:
    event_type: str = "paid"


class ByModelField(pydantic.BaseModel):
    event_type: str = "paid"


class ByLiteral(pydantic.BaseModel, extra="forbid"):
    type: Literal["paid"] = "paid"


class ByOmittedLiteral(msgspec.Struct, omit_defaults=True):
    type: Literal["paid"] = "paid"


class ByTag(msgspec.Struct, tag="paid", forbid_unknown_fields=True):
    pass


class Audit(msgspec.Struct, rename="camel"):
    event_type: str


@pytest.mark.parametrize(
    ("event", "field", "body"),
    [
        (ByAttribute(), "type", b'{"type":"paid"}'),
        (Inherited(), "@type", b'{"@type":"paid"}'),
        (ByClassVar(), "type", b'{"type":"paid"}'),
        (ByField(), "type", b'{"type":"paid","event_type":"paid"}'),
        (ByField(), "event_type", b'{"event_type":"paid"}'),
        (ByModelField(), "event_type", b'{"event_type":"paid"}'),
        (ByLiteral(), "type", b'{"type":"paid"}'),
        (ByOmittedLiteral(), "type", b'{"type":"paid"}'),
        (ByTag(), "type", b'{"type":"paid"}'),
        (ByTag(), "kind", b'{"kind":"ByTag","type":"paid"}'),
        (Audit("login"), "type", b'{"type":"Audit","eventType":"login"}'),
    ],
)
def test_a_class_names_its_type_once_however_it_declares_it(event, field, body):
    channel = channel_of(type(event), type_field=field)

    assert codec.encode(channel, event) == body
    assert codec.decoder(channel)(body) == event
    assert events.of(channel).by_name == {json.loads(body)[field]: type(event)}


def test_an_instance_cannot_pass_itself_off_as_another_type():
    with pytest.raises(InvalidMessage, match="a 'paid' can't have 'Placed' as its 'event_type'"):
        codec.encode(channel_of(ByField, Placed, type_field="event_type"), ByField("Placed"))
    with pytest.raises(InvalidMessage, match="a 'paid' can't have 'Placed' as its 'type'"):
        codec.encode(channel_of(ByClassVar, Placed), ByClassVar(type="Placed"))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (Reordered(1), "Reordered is not in its EVENTS."),
        (ByLiteral(), "ByLiteral is not in its EVENTS."),
        ({"type": "paid"}, "the type 'paid' is not in its EVENTS. Did you mean 'Paid'?"),
        ({"order_id": 1}, "it has no 'type' field to name its event type."),
        ([Placed(1)], "Expected `object`, got `array`."),
        (Placed("1"), "not a valid 'Placed': Expected `int`, got `str` - at `$.order_id`."),
        ({"type": "Shipped", "order_id": 0}, "greater than 0 - at `$.order_id`."),
        (Shipped.model_construct(order_id=0), "greater than 0 - at `$.order_id`."),
        (b'{"type":"Placed","order_id":1}', "this is bytes."),
        (Outgoing(Placed(1)), "publish() takes id= and headers=."),
    ],
)
def test_what_is_not_a_listed_event_is_refused_with_its_cause(data, cause):
    with pytest.raises(InvalidMessage) as caught:
        codec.encode(ORDERS, data)

    assert str(caught.value).endswith(cause)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b'{"order": {"type": "Paid"}}', "has no 'type' field"),
        (b'{"type": null}', "has no 'type' field"),
        (b'{"type": 7}', "'type' names its type: Expected `str`, got `int`"),
        (b'{"type": ""}', "length >= 1"),
        (b'"Paid"', "must be an object"),
        (b'{"type": "Paid", "total": NaN}', "JSON has no NaN"),
        (b'{"type": "\xff"}', "not UTF-8"),
    ],
)
def test_a_body_that_names_no_type_cannot_be_read(body, cause):
    with pytest.raises(msgspec.DecodeError, match=cause):
        events.of(ORDERS).class_of(body)


def test_finding_the_class_reads_only_the_type():
    assert events.of(ORDERS).class_of(b'{"order_id": [], "type": "Paid"}') is Paid
    assert events.of(ORDERS).class_of(body_of("Refunded")) is None


def test_unknown_fields_are_ignored_unless_the_class_forbids_them():
    read = codec.decoder(channel_of(Placed, Paid, Shipped, Audit, ByModelField))

    assert read(body_of("Placed", order_id=1, coupon="a")) == Placed(1)
    assert read(body_of("Audit", eventType="a", coupon="a")) == Audit("a")
    assert read(body_of("paid", coupon="a")) == ByModelField()
    for name in ("Paid", "Shipped"):
        with pytest.raises(msgspec.ValidationError, match=f"not a valid '{name}'.*coupon"):
            read(body_of(name, order_id=1, coupon="a"))


@EVERY_KIND
def test_a_content_hashs_strings_are_converted(cls):
    body = body_of(cls.__name__, order_id="1")

    assert events.of(ORDERS).class_of(body) is cls
    assert codec.decoder(ORDERS, True)(body) == cls(order_id=1)


def test_rules_can_name_the_type_field():
    channel = channel_of(id_rule=("type", "order_id"), ordering_key=("type",))

    entry = prepare(channel, Paid(7))

    assert (entry.id, entry.details.key) == ("Paid:7", "Paid")


@dataclasses.dataclass
class Shop:
    name: str


class Opened(msgspec.Struct, rename="camel"):
    order_id: int
    shops: list[Shop]
    tags: dict[str, str]


class Closed(Opened):
    pass


def test_a_rule_function_gives_the_same_result_whether_or_not_the_type_is_listed():
    def rule(event):
        return f"{type(event).__name__}:{event.order_id}:{event.shops[0].name}:{event.tags['a']}"

    body = body_of("Closed", orderId=7, shops=[{"name": "north"}], tags={"a": "b"})

    for listed in ([Opened], [Opened, Closed]):
        channel = channel_of(*listed, id_rule=rule, ordering_key=rule)
        assert identity.message_id(channel, body) == "Closed:7:north:b"
        assert identity.ordering_key(channel, body) == "Closed:7:north:b"


def order_of(event):
    return event.order_id


def test_a_rule_function_that_fails_is_forgiven_only_for_an_unlisted_type(caplog):
    channel = channel_of(ByTag, id_rule=order_of, ordering_key=order_of)
    body = body_of("Refunded")

    assert identity.message_id(channel, body) == identity.content_id(body)
    assert identity.ordering_key(channel, body) == ""
    assert caplog.text.count("unlisted event type 'Refunded': AttributeError") == 1
    with pytest.raises(AttributeError):
        identity.message_id(channel, body_of("paid"))


LISTED = {"EVENTS": [f"{__name__}.{cls.__name__}" for cls in ORDERS.events]}


def test_events_arrive_from_python_the_command_and_outside_publishers(project, client):
    rules = {"ID": ["type", "order_id"], "ORDERING_KEY": f"{__name__}.order_of"}
    project.configure({"orders": LISTED | rules | {"PLAIN_PUBSUB": True}})
    publish("orders", Placed(1))
    call_command("pubsub", "publish", "orders", '{"type": "Paid", "order_id": 1}')
    outside = [body_of(name, order_id=1) for name in ("Paid", "Refunded", "Shipped")]
    client.rpush("msg_backup:orders", *outside, '{"order_id": 1}')

    listed = [each for each in data_of(drain()) if type(each) in ORDERS.events]

    assert listed == [Placed(1), Paid(1), Shipped(order_id=1)]
    [letter] = dead_letters()
    assert "has no 'type' field" in letter.report.error


def test_captured_messages_hold_instances(settings):
    settings.RELIABLE_PUBSUB = {"CHANNELS": {"orders": LISTED}}

    with capture_published() as published:
        publish("orders", {"type": "Shipped", "order_id": 1})

    assert data_of(published) == [Shipped(order_id=1)]


class Line(pydantic.BaseModel, strict=True, alias_generator=to_camel):
    unit_price: Decimal
    count: int = 1


class Invoice(pydantic.BaseModel, strict=True, extra="forbid"):
    number: str = pydantic.Field(alias="No")
    due: date
    lines: list[Line]

    @pydantic.field_validator("number")
    @classmethod
    def upper(cls, number):
        if not number:
            raise ValueError("it is blank")
        return number.upper()

    @pydantic.computed_field
    def size(self) -> int:
        return len(self.lines)


class Loose(pydantic.BaseModel):
    code: str = pydantic.Field("", validation_alias="Code")
    score: float | None = None
    note: Any = None


@dataclasses.dataclass
class Sent:
    at: datetime
    lines: list[Line]


LINE = Line(unitPrice=Decimal("1.10"))
INVOICE = Invoice(No="A", due=date(2030, 1, 2), lines=[LINE])
FIELDS = {"No": "A", "due": "2030-01-02", "lines": [{"unitPrice": "1.10", "count": 1}]}


@pytest.mark.parametrize(
    ("channel", "named"),
    [(Channel("orders", schema=Invoice), {}), (channel_of(Invoice), {"type": "Invoice"})],
)
def test_a_model_keeps_its_aliases_validators_and_strictness(channel, named):
    read, fields = codec.decoder(channel), named | FIELDS
    as_strings = fields | {"lines": [{"unitPrice": "1.10", "count": "1"}]}

    assert json.loads(codec.encode(channel, INVOICE)) == fields
    assert read(BOM_UTF8 + msgspec.json.encode(fields | {"No": "a"})) == INVOICE
    assert codec.decoder(channel, True)(msgspec.json.encode(as_strings)) == INVOICE
    with pytest.raises(InvalidMessage, match=r"valid integer - at `\$.lines\[0\].count`"):
        codec.encode(channel, as_strings)
    with pytest.raises(InvalidMessage, match=r"it is blank - at `\$.No`"):
        codec.encode(channel, fields | {"No": ""})


def test_a_field_with_only_a_validation_alias_survives():
    channel = Channel("orders", schema=Loose)

    assert codec.decoder(channel)(codec.encode(channel, Loose(Code="a"))).code == "a"


@pytest.mark.parametrize(
    ("schema", "data"),
    [(Shipped, Placed(1)), (Placed, Shipped(order_id=1)), (Loose, Shipped(order_id=1))],
)
def test_a_schema_refuses_another_class_where_either_is_a_model(schema, data):
    with pytest.raises(InvalidMessage, match=f"Expected `.*{schema.__name__}`, got"):
        codec.encode(Channel("orders", schema=schema), data)


def test_a_model_inside_a_dataclass_is_written_and_validated():
    channel, sent = channel_of(Sent), Sent(datetime(2030, 1, 2, tzinfo=UTC), [LINE])
    read = codec.decoder(channel)

    assert read(codec.encode(channel, sent)) == sent
    assert read(body_of("Sent", at="2030-01-02T00:00Z", lines=FIELDS["lines"])) == sent
    with pytest.raises(msgspec.ValidationError, match=r"unitPrice` of Line - at `\$.lines\[0\]`"):
        read(body_of("Sent", at=sent.at, lines=[{}]))


def test_a_plain_channel_takes_a_model_but_not_what_json_cannot_hold():
    plain = Channel("orders")

    assert json.loads(codec.encode(plain, {"a": [INVOICE]})) == {"a": [FIELDS | {"size": 1}]}
    assert json.loads(codec.encode(plain, Loose(note=lazystr("a"))))["note"] == "a"
    with pytest.raises(InvalidMessage, match="JSON has no nan"):
        codec.encode(plain, Loose(score=math.nan))
    with pytest.raises(InvalidMessage, match="can't hold a object"):
        codec.encode(plain, Loose(note=object()))


def test_a_message_takes_its_datas_type():
    message = Message[Paid]("1", "orders", Paid(1))

    assert type(message) is Message
    assert msgspec.json.decode(msgspec.json.encode(message), type=Message[Paid]) == message
