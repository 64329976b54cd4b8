"""Finds the fields of which a class alone shows that publish() will refuse their values."""

from collections.abc import Iterator
from itertools import combinations
from types import UnionType
from typing import Any, Union, get_args, get_origin

from ...conf import classes
from .. import advice


def in_class(cls: type) -> Iterator[str]:
    """Yield a sentence for each, with the way out."""
    for owner, is_read_by_pydantic in classes.pydantic_classes_in(cls).items():
        keys = {each.attribute: each for each in classes.pydantic_fields(owner)}
        for name, field in owner.__pydantic_fields__.items():
            where, key = f"{owner.__name__}.{name}", keys[name].written_as
            if field.exclude:
                yield f"{where} is never sent. {advice.EXCLUDED}"
            elif is_read_by_pydantic and key != name and key not in keys[name].read_from:
                yield f"{where} is written as {key!r}, but not read from there. Use alias={key!r}."
            elif not _has_own_rules(owner, name, field):
                problems = _in_annotation(owner, field, is_read_by_pydantic)
                yield from dict.fromkeys(f"{where} {problem}" for problem in problems)


def _has_own_rules(owner: Any, name: str, field: Any) -> bool:
    """Only a value can show what the project's own code makes of it."""
    declared = owner.__pydantic_decorators__
    methods = [*declared.field_serializers.values(), *declared.field_validators.values()]
    return (
        bool(declared.model_serializers)
        or any({name, "*"} & set(each.info.fields) for each in methods)
        or any(map(_is_own_rule, field.metadata))
    )


def _is_own_rule(metadata: Any) -> bool:
    return hasattr(metadata, "func") or hasattr(metadata, "discriminator")


def _in_annotation(owner: Any, field: Any, is_read_by_pydantic: bool) -> Iterator[str]:
    config = classes.pydantic_config(owner)
    encodings = {config.get(option, "utf8") for option in ("ser_json_bytes", "val_json_bytes")}
    for part in _parts(field.annotation):
        if classes.is_secret(get_origin(part) or part):
            yield f"is a secret, which is never sent by accident. {advice.SECRET}"
        elif part is bytes and is_read_by_pydantic and len(encodings) > 1:
            yield f"is not read in the encoding in which it is written. {advice.BYTES}"
        elif get_origin(part) in (Union, UnionType) and not field.discriminator:
            for first, second in combinations(get_args(part), 2):
                if _shape(first) is not None and _shape(first) == _shape(second):
                    twins = f"{second.__name__} from {first.__name__}"
                    yield f"can't tell {twins}, which has the same fields. {advice.TAG}"


def _parts(annotation: Any) -> Iterator[Any]:
    if not any(map(_is_own_rule, getattr(annotation, "__metadata__", ()))):
        yield annotation
        for each in get_args(annotation):
            yield from _parts(each)


def _shape(cls: Any) -> dict[str, Any] | None:
    """Return all that tells a class's bodies from another's, if no validator has a say."""
    if not hasattr(cls, "__pydantic_fields__"):
        return None
    declared = cls.__pydantic_decorators__
    if declared.field_validators or declared.model_validators:
        return None
    return {
        each.validation_alias or name: (each.annotation, each.metadata)
        for name, each in cls.__pydantic_fields__.items()
    }
