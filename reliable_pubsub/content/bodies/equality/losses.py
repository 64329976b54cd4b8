"""Finds the fields whose values would not arrive, where a class alone shows it."""

from collections.abc import Iterator
from itertools import combinations
from types import UnionType
from typing import Any, NamedTuple, Union, get_args, get_origin

from ....conf import classes
from .. import advice


class Loss(NamedTuple):
    field: str
    text: str  # Names the class and the field, and gives the way out.
    can_receive: bool  # Whether the class is right for a service that never publishes it.


def in_class(cls: type) -> Iterator[Loss]:
    for owner, is_read_by_pydantic in classes.pydantic_classes_in(cls).items():
        for name, field in owner.__pydantic_fields__.items():
            if field.exclude:
                problems = {f"is never sent. {advice.EXCLUDED}": True}
            elif _has_own_rules(owner, name, field):
                continue
            else:
                problems = dict(_in_annotation(owner, field, is_read_by_pydantic))
            for problem, can_receive in problems.items():
                yield Loss(name, f"{owner.__name__}.{name} {problem}", can_receive)


def _has_own_rules(owner: Any, name: str, field: Any) -> bool:
    """Only a value can show what the project's own code makes of it."""
    declared = owner.__pydantic_decorators__
    methods = [*declared.field_serializers.values(), *declared.field_validators.values()]
    return (
        bool(declared.model_serializers or declared.model_validators)
        or any({name, "*"} & set(each.info.fields) for each in methods)
        or any(map(_is_own_rule, field.metadata))
    )


def _is_own_rule(metadata: Any) -> bool:
    """Recognise a validator, a serializer, a discriminator, or a rule such as Base64Bytes's."""
    hooks = ("__get_pydantic_core_schema__", "discriminator")
    return any(getattr(metadata, each, None) is not None for each in hooks)


def _in_annotation(owner: Any, field: Any, is_read_by_pydantic: bool) -> Iterator[tuple[str, bool]]:
    """Yield each problem with a field's type, and whether the class can still be received."""
    config = classes.pydantic_config(owner)
    written = config.get("ser_json_bytes", "utf8")
    read = config.get("val_json_bytes", "utf8")
    for part in _parts(field.annotation):
        if classes.is_secret(get_origin(part) or part):
            yield f"is a secret, which is never sent by accident. {advice.SECRET}", True
        elif part is bytes and is_read_by_pydantic and written != read:
            yield f"is written as {written} but read as {read}. {advice.BYTES}", written == "utf8"
        elif get_origin(part) in (Union, UnionType) and not field.discriminator:
            for first, second in combinations(get_args(part), 2):
                if _shape(first) is not None and _shape(first) == _shape(second):
                    twins = f"{second.__name__} as a {first.__name__}"
                    yield f"reads every {twins}, which has the same fields. {advice.TAG}", False


def _parts(annotation: Any) -> Iterator[Any]:
    if not any(map(_is_own_rule, getattr(annotation, "__metadata__", ()))):
        yield annotation
        for each in get_args(annotation):
            yield from _parts(each)


def _shape(cls: Any) -> Any:
    """Return all that decides which bodies a class reads, or None if its own code has a say."""
    if not hasattr(cls, "__pydantic_fields__"):
        return None
    declared = cls.__pydantic_decorators__
    has_hooks = getattr(cls, "__pydantic_custom_init__", None) or any(
        getattr(cls, each, None) for each in ("__pydantic_post_init__", "__post_init__")
    )
    if has_hooks or declared.field_validators or declared.model_validators:
        return None
    fields = {
        name: (each.validation_alias, each.annotation, each.metadata, each.is_required())
        for name, each in cls.__pydantic_fields__.items()
    }
    return fields, classes.pydantic_config(cls)
