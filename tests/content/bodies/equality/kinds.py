"""Makes classes of every kind, and sends their data through the codec."""

import dataclasses
import traceback

import msgspec
import pydantic
import pytest
from pydantic import BaseModel, Field
from typing_extensions import TypedDict  # Before Python 3.12, pydantic takes no other.

from reliable_pubsub import InvalidMessage
from reliable_pubsub.conf import Channel
from reliable_pubsub.content.bodies import codec

PLAIN = Channel("orders")
RECORDS = ["dataclass", "Struct", "model", "pydantic dataclass"]
EVERY_RECORD = pytest.mark.parametrize("kind", RECORDS)
EVERY_KIND = pytest.mark.parametrize("kind", [*RECORDS, "TypedDict"])
BY_PYDANTIC = pytest.mark.parametrize("kind", ["model", "pydantic dataclass"])
PASSWORD = "hunter2"


def define(kind, fields, factories=None, base=None):
    """Make a class of any kind. `factories` has the default factories, by field."""
    if kind == "TypedDict":
        return TypedDict("Event", fields)
    make = {"Struct": msgspec.field, "dataclass": dataclasses.field}.get(kind, Field)
    members = {name: make(default_factory=each) for name, each in (factories or {}).items()}
    base = base or {"Struct": msgspec.Struct, "model": BaseModel}.get(kind, object)
    cls = type(base)("Event", (base,), members | {"__annotations__": fields})
    decorators = {
        "dataclass": dataclasses.dataclass,
        "pydantic dataclass": pydantic.dataclasses.dataclass,
    }
    return decorators[kind](cls) if kind in decorators else cls


def routes(cls, data):
    """Yield each channel that can have this class, with the data as that channel takes it."""
    yield Channel("orders", schema=cls), data
    if not issubclass(cls, dict):
        named = {"type": cls.__name__} | data if type(data) is dict else data
        yield Channel("orders", events=(cls,)), named


def arrives(cls, data, expected=None):
    for channel, each in routes(cls, data):
        assert codec.decoder(channel)(codec.encode(channel, each)) == (expected or data)


def refused(cls, data, *words):
    for channel, each in routes(cls, data):
        refused_on(channel, each, *words)


def refused_on(channel, data, *words):
    with pytest.raises(InvalidMessage) as caught:
        codec.encode(channel, data)
    for word in words:
        assert word in str(caught.value)
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))
