"""
What a rule function gets for an event whose type this service doesn't list.

Whichever service admits an outside publisher's message settles its id and key for every group.
So the stand-in looks as much like the real event as it can, down to its class's name.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import msgspec

from .reading import json_reader

Keys = Mapping[str, tuple[str, ...]]  # By attribute: the keys that listed classes give it.

_read = json_reader(msgspec.json.Decoder().decode)


class Object(dict[str, Any]):
    """A JSON object inside an event, where the real one may have a dict or an instance."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


class Unlisted:
    """Has the body's fields as attributes."""

    def __repr__(self) -> str:
        return f"<unlisted {type(self).__name__} {vars(self)}>"


def stand_in(name: str, body: bytes, keys: Keys) -> Unlisted:
    event = _class_named(name)()
    members = _with_attributes(_read(body))
    renamed = {
        attribute: members[key] for attribute in keys for key in keys[attribute] if key in members
    }
    vars(event).update(renamed | members)
    return event


@lru_cache(maxsize=256)
def _class_named(name: str) -> type[Unlisted]:
    # A class's name can't hold a NUL.
    return type(name.replace("\0", ""), (Unlisted,), {"event_type": name})


def _with_attributes(value: Any) -> Any:
    if isinstance(value, dict):
        return Object({key: _with_attributes(part) for key, part in value.items()})
    return [_with_attributes(part) for part in value] if isinstance(value, list) else value
