"""Writes and reads the bodies of a channel with EVENTS: JSON objects that name their type."""

from functools import lru_cache, partial
from typing import Annotated, Any

import msgspec

from ...conf import Channel, classes
from ...conf.values import nearest
from . import unlisted, writing
from .equality import comparison
from .reading import Reader, json_reader, typed_reader
from .structure import is_record

_read_members = json_reader(msgspec.json.Decoder(dict[str, msgspec.Raw]).decode)


class Events:
    """A body that can't be read raises msgspec.DecodeError, or its subclass ValidationError."""

    def __init__(self, channel: Channel) -> None:
        field = channel.type_field
        self._field = field
        self._names = {cls: classes.event_name(cls, field) for cls in channel.events}
        self.by_name: dict[str, type] = {name: cls for cls, name in self._names.items()}
        self._read_head = _head_reader(field)
        self._readers = {cls: self._reader(cls, strict=True) for cls in channel.events}
        self._hash_readers = {cls: self._reader(cls, strict=False) for cls in channel.events}
        # How each class's bodies start, such as `{"type":"Paid"`.
        self._openings = {
            cls: msgspec.json.encode({field: name})[:-1] for cls, name in self._names.items()
        }
        # A model may write any key, through its extras or its serializer.
        self._may_write_type = {
            cls for cls in channel.events if classes.is_model(cls) or _declares(cls, field)
        }
        self._keys = {
            each.attribute: each.keys for cls in channel.events for each in classes.fields(cls)
        }

    def name_of(self, body: bytes) -> str:
        """Return the type that a body names, listed or not. The rest of it is only skipped."""
        name: str = self._read_head(body).name
        if not name:
            raise msgspec.ValidationError(f"it has no {self._field!r} field to name its event type")
        return name

    def class_of(self, body: bytes) -> type | None:
        """Return None for a type that isn't listed."""
        return self.by_name.get(self.name_of(body))

    def decode(self, cls: type, body: bytes, from_hash: bool = False) -> Any:
        readers = self._hash_readers if from_hash else self._readers
        try:
            return readers[cls](body)
        except msgspec.ValidationError as error:
            raise msgspec.ValidationError(f"not a valid {self._names[cls]!r}: {error}") from None

    def read(self, body: bytes, from_hash: bool = False) -> Any:
        """Return a body's event or, if its type isn't listed, a stand-in for rule functions."""
        name = self.name_of(body)
        cls = self.by_name.get(name)
        if cls is None:
            return unlisted.stand_in(name, body, self._keys)
        return self.decode(cls, body, from_hash)

    def encode(self, data: Any) -> bytes:
        """Take a listed class's instance, or a dict or Raw that names a listed type."""
        cls: Any = type(data)
        if cls in self._names:
            body = self._with_type(cls, writing.write(data, typed=True))
        elif is_record(cls):
            # Even a subclass: sent under its parent's name, it would run the wrong receivers.
            raise TypeError(f"{classes.label(cls)} is not in its EVENTS")
        else:
            body = writing.write(data, typed=True)
            name = self.name_of(body)
            cls = self.by_name.get(name)
            if cls is None:
                advice = nearest(name, self.by_name)
                raise ValueError(f"the type {name!r} is not in its EVENTS. {advice}")
        comparison.check_body(body, data, cls, partial(self.decode, cls), self._field)
        return body

    def _with_type(self, cls: type, body: bytes) -> bytes:
        """Put the type field first in a body, unless the class has written it."""
        written = self._read_head(body).name if cls in self._may_write_type else None
        if written is None:
            rest = b"}" if body == b"{}" else b"," + body[1:]
            return self._openings[cls] + rest
        name = self._names[cls]
        if written != name:
            raise ValueError(f"a {name!r} can't have {written!r} as its {self._field!r}")
        return body

    def _reader(self, cls: type, strict: bool) -> Reader:
        read = typed_reader(cls, strict)
        field = self._field
        if _declares(cls, field) or _ignores_unknown_fields(cls):
            return read

        def read_without_type(body: bytes) -> Any:
            members = _read_members(body)
            members.pop(field, None)
            return read(msgspec.json.encode(members))

        return read_without_type


of = lru_cache(maxsize=4096)(Events)


def _head_reader(field: str) -> Reader:
    """Return a reader of the type field alone, which it gives as `.name`."""
    name: Any = Annotated[str, msgspec.Meta(min_length=1)] | None
    head = msgspec.defstruct("Head", [("name", name, None)], rename={"name": field}, gc=False)
    decode = msgspec.json.Decoder(head).decode

    def read(body: bytes) -> Any:
        try:
            return decode(body)
        except msgspec.ValidationError as error:
            cause = str(error).replace("str | null", "str")
            text = f"an event must be an object whose {field!r} names its type: {cause}"
            raise msgspec.ValidationError(text) from None

    return json_reader(read)


def _declares(cls: type, field: str) -> bool:
    return classes.tag(cls, field) is not None or classes.field_at(cls, field) is not None


def _ignores_unknown_fields(cls: Any) -> bool:
    if classes.is_model(cls):
        return cls.model_config.get("extra") in (None, "ignore")
    return not (issubclass(cls, msgspec.Struct) and cls.__struct_config__.forbid_unknown_fields)
