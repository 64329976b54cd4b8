"""Bodies as .NET, Java, JavaScript and PostgreSQL write them."""

import dataclasses
import gzip
import pickle
from codecs import BOM_UTF8
from datetime import datetime, time
from decimal import Decimal
from typing import Annotated, NamedTuple, TypedDict

import msgspec
import pytest
from django.utils.dateparse import parse_datetime

from reliable_pubsub import publish
from reliable_pubsub.conf import Channel
from reliable_pubsub.content.bodies import codec
from reliable_pubsub.content.identity import ordering_key
from reliable_pubsub.content.records import Delivery
from reliable_pubsub.db import payload
from tests.support.in_process import data_of, dead_letters, drain

LIST = "msg_backup:orders"
JAVA = b"\xac\xed\x00\x05t\x00\x09orderId:1"
SHORT = "2026-03-01T10:15Z"


@dataclasses.dataclass
class Paid:
    at: datetime
    name: str = ""


class Slot(NamedTuple):
    label: str
    start: datetime


class Shipped(msgspec.Struct, tag=True, rename="camel"):
    sent_at: Annotated[datetime, msgspec.Meta(tz=True, title="Sent")]


class Noted(msgspec.Struct, tag=True, rename="camel"):
    sent_at: str


class Row(msgspec.Struct, tag=True, array_like=True):
    label: str
    at: datetime


class History(TypedDict, total=False):
    steps: list[Shipped | Noted | None]
    slots: dict[datetime, Slot]
    pair: tuple[str, datetime]
    row: Row
    opens: time
    total: Decimal
    earlier: "History"


def plain(project, **options):
    project.configure({"orders": {"PLAIN_PUBSUB": True, "ID": "content"} | options})


def order_id(data):
    return data["orderId"]


@pytest.mark.parametrize(
    ("format", "rule", "body", "data"),
    [
        ("json", ["orderId"], b'{"orderId": 7}', {"orderId": 7}),
        ("json", f"{__name__}.order_id", b'{"orderId": 7}', {"orderId": 7}),
        ("text", ["orderId"], b"orderId:7", "orderId:7"),
    ],
)
def test_a_byte_order_mark_is_skipped(project, client, format, rule, body, data):
    plain(project, FORMAT=format, ID=rule, ORDERING_KEY=rule)
    client.rpush(LIST, BOM_UTF8 + body)

    assert [(each.id, each.data) for each in drain()] == [("7", data)]
    channel = Channel("orders", format=format, plain_pubsub=True, ordering_key=("orderId",))
    assert ordering_key(channel, BOM_UTF8 + body) == "7"
    assert payload.of(channel, Delivery("orders", 1, 0, "7", BOM_UTF8 + body)) == data


def test_text_keeps_its_mark_where_only_publish_writes(project):
    project.configure({"orders": {"FORMAT": "text"}})
    publish("orders", "\ufeffa")

    assert data_of(drain()) == ["\ufeffa"]


def test_a_schema_reads_the_times_that_django_does(project, client):
    plain(project, SCHEMA=f"{__name__}.Paid")
    times = [SHORT, "2026-03-01 10:15:00+00", "2026-3-1 9:05", "2026-03-01T10:15:00,5 +0530"]
    times += ["20260301T101500Z", "2026-03-01", "1880-03-01 10:15:00+00:53:28"]
    client.rpush(LIST, *[BOM_UTF8 + msgspec.json.encode({"at": each}) for each in times])

    assert data_of(drain()) == [Paid(parse_datetime(each)) for each in times]


@pytest.mark.parametrize("from_hash", [False, True])
def test_times_are_read_at_any_depth_and_nothing_else_changes(from_hash):
    body = """{"earlier": {
        "steps": [{"type": "Shipped", "sentAt": "T"}, {"sentAt": "T", "type": "Noted"}, null,
                  {"type": "Shipped", "sentAt": "2026-03-01T10:15:00.0000009Z"}],
        "slots": {"T": ["T", "T"]}, "pair": ["T", "T"], "row": ["Row", "T", "T"],
        "opens": "09:30", "total": 0.10000000000000000001, "unknown": 1e999
    }}""".replace('"T"', f'"{SHORT}"')
    at = parse_datetime(SHORT)

    assert codec.decoder(Channel("orders", schema=History), from_hash)(body.encode()) == {
        "earlier": {
            "steps": [Shipped(at), Noted(SHORT), None, Shipped(at.replace(microsecond=1))],
            "slots": {at: Slot(SHORT, at)},
            "pair": (SHORT, at),
            "row": Row(SHORT, at),
            "opens": time(9, 30),
            "total": Decimal("0.10000000000000000001"),
        }
    }


PADDING = b'"padding": "%b", ' % ("é".encode() * 500)
UNREADABLE = {
    "json": [
        (b'{%b"price": NaN}' % PADDING, "JSON has no NaN", 'éé", "price": NaN}'),
        (b'{"a": "NaN", "b": -Infinity}', "JSON has no -Infinity", '"b": -Infinity}'),
        (rb'{"name": "Zo\ud83c"}', "half of a character", r'"Zo\ud83c"'),
        (rb'["\ud83c\udf89 \ud83c and more"]', "half of a character", r"\ud83c and more"),
        (rb'["\udf89"]', "half of a character", r"\udf89"),
        (rb'["\\ud83c"', "truncated", r'["\\ud83c"'),
        (rb'["\ud83c\ud', "truncated", r'["\ud83c\ud'),
        (b'{%b"name": "Zo\xeb"}' % PADDING, "not UTF-8", r'"Zo\xeb"'),
        (b'{"a": \x1b[2J}', "malformed", r'"a": \x1b[2J'),
        (BOM_UTF8 + b"{'a': 1}", "malformed", "{'a': 1}"),
        (JAVA, "StringRedisTemplate", r"\xac\xed\x00\x05"),
        ("{}".encode("utf-16"), "UTF-16", r"\xff\xfe{"),
        (gzip.compress(b"{}"), "gzip", r"\x1f\x8b"),
        (pickle.dumps({}, 4), "pickle", r"\x80\x04"),
    ],
    "text": [
        (JAVA, "StringRedisTemplate", r"\xac\xed\x00\x05"),
        (PADDING + b"name:Zo\xeb,a:1", "not UTF-8", r"name:Zo\xeb,a:1"),
    ],
}


@pytest.mark.parametrize("options", [{}, {"ID": ["a"]}, {"ORDERING_KEY": ["a"]}], ids=str)
@pytest.mark.parametrize("format", UNREADABLE)
def test_a_dead_letter_names_the_cause_and_quotes_the_spot(project, client, format, options):
    plain(project, FORMAT=format, **options)
    client.rpush(LIST, *[body for body, _, _ in UNREADABLE[format]])

    assert drain() == []

    errors = {letter.body: letter.report.error for letter in dead_letters()}
    for body, cause, spot in UNREADABLE[format]:
        assert cause in errors[body] and spot in errors[body]
        assert errors[body].isprintable() and len(errors[body]) < 400


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b'{"at": "1 March"}', r"`1 March` is not a valid datetime - at `\$.at`"),
        (b'{"at": "2026-02-30 10:15"}', "`2026-02-30 10:15` is not a valid datetime"),
        (b'{"at": 5}', "Expected `datetime`, got `int`"),
        (b'{"at": "2026-03-01T10:15Z", "a": NaN}', "JSON has no NaN, at byte 33"),
        (rb'{"at": "2026-03-01T10:15Z", "name": "\ud83c", "more": "after it"}', "half of a char"),
        pytest.param(BOM_UTF8 * 5000 + b"{}", "malformed", id="many marks"),
    ],
)
def test_a_time_that_stays_unreadable_is_quoted(body, cause):
    with pytest.raises(msgspec.DecodeError, match=cause):
        codec.decoder(Channel("orders", schema=Paid))(body)
