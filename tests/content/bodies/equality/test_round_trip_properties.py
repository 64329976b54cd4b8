"""Generated classes and values either arrive equal, or are refused."""

import enum
from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated, Any
from uuid import UUID, uuid4

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import SecretStr

from reliable_pubsub import InvalidMessage
from reliable_pubsub.content.bodies import codec
from tests.content.bodies.equality.kinds import EVERY_KIND, define, routes

EXAMPLES = settings(max_examples=60, deadline=None, database=None, derandomize=True)
Colour = enum.Enum("Colour", {"RED": "red"})
LEAVES = {
    int: st.integers(-(2**63), 2**63),
    float: st.floats(allow_nan=False, allow_infinity=False),
    str: st.text(max_size=3),
    Decimal: st.decimals(allow_nan=False, allow_infinity=False),
    UUID: st.uuids(),
    datetime: st.datetimes(timezones=st.none() | st.just(UTC)),
    Colour: st.just(Colour.RED),
}
ANYTHING = st.recursive(
    st.one_of(*LEAVES.values(), st.none(), st.floats(), st.binary(max_size=2)),
    lambda inner: st.one_of(
        st.lists(inner, max_size=2),
        st.tuples(inner),
        st.dictionaries(st.sampled_from(["1", 1]), inner),
    ),
    max_leaves=3,
)


Charge, Refund = define("model", {"amount": int}), define("model", {"amount": int})
# Only a model follows all of these rules. Each has values that would not arrive.
HAZARDS = [
    (Charge | Refund, st.builds(Charge) | st.builds(Refund)),
    (Annotated[int, pydantic.AfterValidator(lambda amount: amount * 100)], st.integers(0, 2)),
    (Annotated[int, pydantic.PlainSerializer(lambda amount: amount * 100)], st.integers(0, 2)),
    (SecretStr, st.builds(SecretStr, st.text(max_size=1))),
    (bytes, st.binary(max_size=2)),
]


@st.composite
def typed_values(draw, kind, depth):
    """Return a type, a value for it, and whether that value has to be accepted."""
    shapes = ["leaf", "any", *(["list", "dict", "optional", "record", "subclass"] * bool(depth))]
    shape = draw(st.sampled_from(shapes + ["hazard"] * (kind == "model")))
    if shape == "hazard":
        annotation, values = draw(st.sampled_from(HAZARDS))
        return annotation, draw(values), False
    if shape == "leaf":
        cls = draw(st.sampled_from(list(LEAVES)))
        return cls, draw(LEAVES[cls]), True
    if shape == "any":
        return Any, draw(ANYTHING), False
    inner, value, sound = draw(typed_values(kind, depth - 1))
    if shape == "list":
        return list[inner], [value], sound
    if shape == "dict":
        return dict[int, inner], {1: value}, sound
    if shape == "optional":
        return inner | None, draw(st.sampled_from([value, None])), sound
    cls = define(kind, {"value": inner})
    if shape == "record" or kind == "TypedDict":
        return cls, cls(value=value), sound
    return cls, define(kind, {"more": int}, base=cls)(value=value, more=1), False


@EVERY_KIND
@EXAMPLES
@given(st.data())
def test_what_arrives_is_equal_or_was_refused(kind, source):
    annotation, value, sound = source.draw(typed_values(kind, depth=2))
    cls = define(kind, {"value": annotation})

    for channel, data in routes(cls, cls(value=value)):
        try:
            body = codec.encode(channel, data)
        except InvalidMessage as error:
            assert not sound
            assert "`$.value" in str(error)
        else:
            arrived = codec.decoder(channel)(body)
            if kind == "TypedDict":  # In a dict, a tuple is one way to write an array.
                data = with_lists(data)
            assert arrived == data


def with_lists(value):
    if isinstance(value, dict):
        return {key: with_lists(part) for key, part in value.items()}
    return [with_lists(part) for part in value] if isinstance(value, list | tuple) else value


@EVERY_KIND
@EXAMPLES
@given(st.lists(st.sampled_from(["ref", "tags", "total", "totl"]), unique=True), st.data())
def test_a_dict_arrives_whole_and_the_same_at_each_attempt_or_was_refused(kind, keys, source):
    fields = {"ref": UUID, "tags": list[str], "total": Decimal}
    cls = define(kind, fields, {"ref": uuid4, "tags": list, "total": Decimal})
    values = {"ref": st.uuids(), "tags": st.lists(LEAVES[str], max_size=2)}
    sent = {key: source.draw(values.get(key, LEAVES[Decimal])) for key in keys}
    needed = fields.keys() if kind == "TypedDict" else {"ref"}

    for channel, data in routes(cls, sent):
        if not needed <= sent.keys() <= fields.keys():
            with pytest.raises(InvalidMessage, match=r"ref|tags|total|totl"):
                codec.encode(channel, data)
            continue
        body, read = codec.encode(channel, data), codec.decoder(channel)
        assert read(body) == read(body) == cls(**sent)
