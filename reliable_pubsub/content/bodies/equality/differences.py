"""Says how a value would differ on arrival. No text shows a value, since it may be a secret."""

import re
from collections.abc import Iterable
from math import isfinite
from typing import Any

from ....conf import classes
from ....conf.values import nearest
from .. import advice, structure
from ..pydantic_support.core_schemas import Key
from . import losses


class Difference(ValueError):
    """Each container that it passes on its way out puts its own key in front of `steps`."""

    def __init__(self, problem: str, way_out: str, *steps: Key) -> None:
        self.problem, self.way_out, self.steps = problem, way_out, list(steps)

    def __str__(self) -> str:
        return f"{self.problem} - at `{structure.spelt(self.steps)}`. {self.way_out}"


def changed(given: Any, arrived: Any) -> Difference:
    old, new = type(given), type(arrived)
    if classes.is_secret(old):
        return Difference("a secret would arrive as asterisks", advice.SECRET)
    if isinstance(given, bytes | bytearray) and isinstance(arrived, bytes):
        return Difference("the bytes would arrive still encoded", advice.BYTES)
    if isinstance(given, float) and arrived is None and not isfinite(given):
        return Difference(f"JSON has no {given}", advice.CONVERT)
    if old is new:
        return Difference("the value would change on the way", advice.CONVERSION)
    if structure.is_record(old) and structure.is_record(new):
        return wrong_class(old, new)
    return Difference(
        f"a value of type {old.__name__} would arrive as an unequal {new.__name__}",
        "Declare the field with the type that you send, or convert the value first.",
    )


def wrong_class(given: type, declared: type) -> Difference:
    problem = f"Expected `{classes.label(declared)}`, got `{classes.label(given)}`"
    if declared in given.__mro__:  # issubclass() refuses a TypedDict.
        return Difference(problem, advice.SUBCLASS)
    return Difference(problem, f"{advice.SUBCLASS} {advice.TAG}")


def unread_key(cls: type, key: Any, known: Iterable[str]) -> Difference:
    way_out = f"{nearest(key, known)} Correct the key, remove it, or publish an instance."
    return Difference(f"no field of {classes.label(cls)} reads this key", way_out, str(key))


def unreadable_by(cls: type, error: Exception) -> ValueError:
    """Add the way out to a reader's error, if the class shows why it can't read that field."""
    quoted = re.findall(r"`(.*?)`", str(error))
    words = re.findall(r"\w+", " ".join(quoted))
    reasons = [loss.text for loss in losses.in_class(cls) if loss.field in words]
    return ValueError(". ".join([str(error), *reasons[:1]]))
