"""Loads objects from the database that is written to, whatever their managers would hide."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

from django.db.models import QuerySet

from . import keys
from .keys import Key
from .listed import Listed, links_of
from .notes import Note, uncached

# Returns an object's fields. It is called for one object at a time, since it may raise or be slow.
Describe = Callable[[], dict[str, Any]]


def all_rows(connection: Any, model: Any) -> Any:
    return uncached(QuerySet(model, using=connection.alias).order_by())


def primary_keys(connection: Any, listed: Listed, notes: Sequence[Note]) -> list[Key | None]:
    """
    Return the primary key of each note's object.

    A note from a parent's or a many-to-many table may have none, as for another child's row.
    """
    fields = {via: keys.fields_of(listed.model, via) for via in {note.via for note in notes}}
    noted = [(note.via, keys.read(connection, fields[note.via], note.key)) for note in notes]
    owners = {
        via: _owners(connection, listed, via, {key for its, key in noted if key and its == via})
        for via in fields
        if via
    }
    return [owners[via].get(key) if via and key else key for via, key in noted]


def _owners(connection: Any, listed: Listed, via: str, noted: Collection[Key]) -> dict[Key, Key]:
    [field], pk_fields = keys.fields_of(listed.model, via), keys.fields_of(listed.model)
    rows = all_rows(connection, listed.model).filter(
        **{f"{field.attname}__in": [value for (value,) in noted]}
    )
    return {
        keys.of(connection, [field], [row[field.attname]]): _key_of(connection, pk_fields, row)
        for row in rows.values(*{each.attname for each in (field, *pk_fields)})
    }


def load(connection: Any, listed: Listed, wanted: Collection[Key]) -> dict[Key, Describe]:
    """Return those that exist."""
    pk_fields = keys.fields_of(listed.model)
    rows = all_rows(connection, listed.model).filter(pk__in=[keys.as_pk(key) for key in wanted])
    if listed.function:
        return {
            _key_of(connection, pk_fields, vars(each)): partial(_call, listed.function, each)
            for each in rows
        }
    columns = [
        links_of(field)[0].target_field if field.many_to_many else field
        for field in listed.fields.values()
    ]
    found = list(rows.values(*{each.attname for each in (*pk_fields, *columns)}))
    for field in listed.fields.values():
        if field.many_to_many:
            _add_related(connection, field, found)
    return {_key_of(connection, pk_fields, row): partial(_pick, listed, row) for row in found}


def _key_of(connection: Any, fields: list[Any], row: dict[str, Any]) -> Key:
    return keys.of(connection, fields, [row[each.attname] for each in fields])


def _call(function: Callable[[Any], Any], instance: Any) -> dict[str, Any]:
    fields = function(instance)
    if not isinstance(fields, dict):
        raise TypeError(f"The function in MODELS must return a dict, not {type(fields).__name__}.")
    return fields


def _pick(listed: Listed, row: dict[str, Any]) -> dict[str, Any]:
    return {name: keys.plain(field, row[field.attname]) for name, field in listed.fields.items()}


def _add_related(connection: Any, field: Any, rows: list[dict[str, Any]]) -> None:
    own, other = links_of(field)
    column, related = own.target_field.attname, defaultdict(list)
    links = all_rows(connection, own.model).filter(
        **{f"{own.attname}__in": [row[column] for row in rows], f"{other.attname}__isnull": False}
    )
    for value, its_other in links.order_by(other.attname).values_list(own.attname, other.attname):
        related[value].append(keys.plain(other, its_other))
    for row in rows:
        row[field.attname] = related[row[column]]
