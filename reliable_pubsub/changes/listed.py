"""Reads MODELS: which models a channel lists, what it sends of them, and from which tables."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from django.apps import apps
from django.core.exceptions import FieldDoesNotExist, ImproperlyConfigured
from django.db import router
from django.db.models import ManyToManyField

from ..conf import Channel, get_config, values
from . import keys


class Source(NamedTuple):
    """A table that holds part of an object."""

    table: str
    columns: tuple[str, ...]
    via: str  # The model's field that the columns match. Empty for its own table and primary key.
    is_primary_key: bool = True  # The columns are the table's own key.


@dataclass(frozen=True, eq=False)
class Listed:
    channel: str
    model: Any
    fields: dict[str, Any]  # By the name under which each is sent.
    function: Callable[[Any], Any] | None = None

    @property
    def label(self) -> str:
        return str(self.model._meta.label_lower)

    @property
    def alias(self) -> str:
        return str(router.db_for_write(self.model))

    @property
    def sources(self) -> list[Source]:
        options = self.model._meta.concrete_model._meta
        found = [Source(options.db_table, tuple(each.column for each in options.pk_fields), "")]
        for parent in self._parents():
            key = parent._meta.pk
            found.append(Source(parent._meta.db_table, (key.column,), key.name))
        for field in self._many_to_many():
            link, _ = links_of(field)
            via = "pk" if link.target_field == options.pk else link.target_field.name
            found.append(Source(link.model._meta.db_table, (link.column,), via, False))
        return list(dict.fromkeys(found))

    @property
    def stored_in(self) -> list[Any]:
        """The models of those tables."""
        throughs = [field.remote_field.through for field in self._many_to_many()]
        return [self.model._meta.concrete_model, *self._parents(), *throughs]

    def _parents(self) -> list[Any]:
        ancestors = self.model._meta.concrete_model._meta.all_parents
        return [each for each in ancestors if not each._meta.proxy]

    def _many_to_many(self) -> list[Any]:
        """A function may read any of them."""
        fields = self.model._meta.many_to_many if self.function else self.fields.values()
        return [each for each in fields if isinstance(each, ManyToManyField)]


def links_of(many_to_many: Any) -> tuple[Any, Any]:
    """Return the through model's foreign keys: to the field's own model, and to the other."""
    get_field = many_to_many.remote_field.through._meta.get_field
    return get_field(many_to_many.m2m_field_name()), get_field(
        many_to_many.m2m_reverse_field_name()
    )


def everywhere() -> Iterator[Listed]:
    for channel in get_config().channels.values():
        yield from on(channel).values()


@lru_cache(maxsize=1024)
def on(channel: Channel) -> dict[str, Listed]:
    """Return them by their labels, in lower case. Raise ImproperlyConfigured for a mistake."""
    found: dict[str, Listed] = {}
    for label in channel.models:
        each = read(channel, label)
        if found.setdefault(each.label, each) is not each:
            raise ImproperlyConfigured(f"Channel {channel.name!r} lists {label!r} twice in MODELS.")
    return found


def read(channel: Channel, label: str) -> Listed:
    try:
        model, given = _model(label), channel.models[label]
        if isinstance(given, tuple):
            found = Listed(channel.name, model, {name: _field(model, name) for name in given})
        else:
            found = Listed(channel.name, model, {}, _function(given))
        for source in found.sources:
            keys.require_supported(keys.fields_of(model, source.via))
    except ValueError as error:
        text = f"In the MODELS of channel {channel.name!r}, {label!r} {error}"
        raise ImproperlyConfigured(text) from error
    return found


def _model(label: str) -> Any:
    try:
        model = apps.get_model(label)
    except (LookupError, ValueError):
        advice = values.nearest(label, [each._meta.label for each in apps.get_models()])
        raise ValueError(f"is not an installed model. {advice}") from None
    if model._meta.swapped:
        raise ValueError(f"has been swapped for {model._meta.swapped!r}. List that instead.")
    if model._meta.app_label == "reliable_pubsub":
        raise ValueError("is one of this app's own, which publishing itself changes.")
    return model


def _field(model: Any, name: str) -> Any:
    options = model._meta
    try:
        field = options.get_field(name)
    except FieldDoesNotExist:
        names = [each.name for each in (*options.concrete_fields, *options.many_to_many)]
        raise ValueError(f"has no field {name!r}. {values.nearest(name, names)}") from None
    if field not in options.concrete_fields and not isinstance(field, ManyToManyField):
        raise ValueError(
            f"lists {name!r}, which is neither a column nor a ManyToManyField. List the model that "
            "stores it instead."
        )
    return field


def _function(given: Any) -> Callable[[Any], Any]:
    function: Callable[[Any], Any] = values.imported(given)
    is_plain = callable(function) and not inspect.iscoroutinefunction(function)
    if not (is_plain and values.accepts(function, 1)):
        raise ValueError(f"names {given!r}, which must be a plain def that takes an instance.")
    return function
