"""What the classes of SCHEMA and EVENTS declare. Nothing here imports pydantic."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple, get_args, get_origin

from msgspec import inspect as types
from msgspec.structs import astuple


class Field(NamedTuple):
    attribute: str
    written_as: str
    read_from: tuple[str, ...]
    default: Any
    literals: tuple[Any, ...]  # The values that a Literal allows.

    @property
    def keys(self) -> tuple[str, ...]:
        return (self.written_as, *self.read_from)


def is_model(cls: type) -> bool:
    """Tell whether this is a pydantic 2 BaseModel."""
    return hasattr(cls, "model_validate_json")


def is_secret(cls: Any) -> bool:
    """Tell whether this is pydantic's SecretStr, or one of its kind."""
    return hasattr(cls, "get_secret_value")


def label(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def types_within(value: Any, found: dict[int, types.Type]) -> Iterable[types.Type]:
    """Return all the types inside a type, which may contain itself."""
    for part in value if isinstance(value, tuple) else astuple(value):
        if isinstance(part, types.Type | types.Field | tuple) and id(part) not in found:
            if isinstance(part, types.Type):
                found[id(part)] = part
            types_within(part, found)
    return found.values()


def models_in(cls: type) -> list[Any]:
    """Return the pydantic models at which msgspec stops: the class itself, or those inside it."""
    kinds = types_within((types.type_info(cls),), {})
    return [each.cls for each in kinds if isinstance(each, types.CustomType) and is_model(each.cls)]


def fields(cls: Any) -> list[Field]:
    if is_model(cls):
        return _pydantic_fields(cls)
    found = []
    for each in getattr(types.type_info(cls), "fields", ()):
        key = each.encode_name
        literals = getattr(each.type, "values", ())
        found.append(Field(each.name, key, (key,), each.default, literals))
    return found


def pydantic_config(cls: Any) -> Any:
    return cls.model_config if is_model(cls) else cls.__pydantic_config__


def _pydantic_fields(cls: Any) -> list[Field]:
    config = pydantic_config(cls)
    by_name = config.get("validate_by_name") or config.get("populate_by_name")
    found = []
    for name, each in cls.__pydantic_fields__.items():
        alias = each.validation_alias or name
        # An alias is a key, an AliasPath that starts with one, or AliasChoices of those.
        choices = getattr(alias, "choices", [alias])
        read_from = tuple(getattr(choice, "path", [choice])[0] for choice in choices)
        if by_name:
            read_from += (name,)
        literals = get_args(each.annotation) if get_origin(each.annotation) is Literal else ()
        written_as = each.serialization_alias or name
        found.append(Field(name, written_as, read_from, each.default, literals))
    return found


def one_way_fields(model: type) -> list[tuple[type, Field]]:
    """Return the fields, nested ones too, that a model reads from another key than it writes."""
    return [
        (cls, each)
        for cls in _pydantic_classes(model, set())
        for each in _pydantic_fields(cls)
        if each.written_as not in each.read_from
    ]


def pydantic_classes_in(cls: type) -> dict[Any, bool]:
    """Return the models and pydantic dataclasses in a class, and whether pydantic reads each."""
    inside = [getattr(each, "cls", None) for each in types_within((types.type_info(cls),), {})]
    found = {each: False for each in inside if hasattr(each, "__pydantic_fields__")}
    for model in models_in(cls):
        found |= dict.fromkeys(_pydantic_classes(model, set()), True)
    return found


def _pydantic_classes(annotation: Any, seen: set[type]) -> Iterator[type]:
    inside = get_args(annotation)
    if isinstance(annotation, type) and annotation not in seen:
        seen.add(annotation)
        if own := getattr(annotation, "__pydantic_fields__", None):
            yield annotation
            inside = tuple(each.annotation for each in own.values())
    for each in inside:
        yield from _pydantic_classes(each, seen)


def tag(cls: type, key: str) -> Any:
    """Return what a tagged Struct writes under a key, or None."""
    config = getattr(cls, "__struct_config__", None)
    return config.tag if config and config.tag_field == key else None


def field_at(cls: type, key: str) -> Field | None:
    return next((each for each in fields(cls) if key in each.keys), None)


def event_name(cls: type, type_field: str) -> str:
    """Return an event's name in bodies. Raise ValueError if its class contradicts itself."""
    own = field_at(cls, type_field)
    fixed = tag(cls, type_field)  # The one value that the class allows there, if any.
    if own and len(own.literals) == 1:
        [fixed] = own.literals
    name = next(each for each in (_event_type(cls), fixed, cls.__name__) if each is not None)
    if not (isinstance(name, str) and name):
        raise ValueError(f"whose event type must be a non-empty string, not {name!r}.")
    name = str.__str__(name)
    if fixed is not None and fixed != name:
        raise ValueError(f"whose event_type is {name!r}, but whose {type_field!r} is {fixed!r}.")
    if own and fixed is None and own.default != name:
        raise ValueError(
            f"whose field {own.attribute!r} clashes with TYPE_FIELD {type_field!r}. Rename the "
            f"field, set another TYPE_FIELD, or declare the field as Literal[{name!r}]."
        )
    return name


def _event_type(cls: type) -> Any:
    for each in fields(cls):
        if each.attribute == "event_type":
            # A field names the class only if it has one evident value. Otherwise it is data.
            value = each.literals[0] if len(each.literals) == 1 else each.default
            return value if isinstance(value, str) else None
    return getattr(cls, "event_type", None)
