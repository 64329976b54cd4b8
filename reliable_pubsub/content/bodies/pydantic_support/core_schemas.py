"""
Asks a pydantic model's core schema how it reads JSON.

Annotations are not enough: only the schema has the aliases that a model gives to the plain
dataclasses inside it, and has its generics and type aliases resolved.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

Node = dict[str, Any]
Key = str | int
Path = tuple[Key, ...]

# Where a node keeps the schemas for the very value that it describes.
_SAME_VALUE = ("schema", "lax_schema", "json_schema", "arguments_schema", "choices", "steps")
_INNER_VALUES = ("fields", "items_schema", "keys_schema", "values_schema", "extras_schema")


class Slot(NamedTuple):
    """A field, as a body fills it."""

    attribute: str
    paths: tuple[Path, ...]  # The first that a body has is read.
    factory: Callable[..., Any] | None


def _children(node: Node, *names: str) -> Iterator[Node]:
    for name in names:
        found = node.get(name, [])
        if isinstance(found, dict):
            is_node = isinstance(found.get("type"), str)
            found = [found] if is_node else found.values()
        for each in found:
            child = each[0] if isinstance(each, tuple) else each  # A union's choice and its label.
            if isinstance(child, dict):
                yield child


def _descendants(node: Node) -> Iterator[Node]:
    yield node
    for child in _children(node, *_SAME_VALUE, *_INNER_VALUES, "definitions"):
        yield from _descendants(child)


class CoreSchema:
    def __init__(self, model: Any) -> None:
        self._root = model.__pydantic_core_schema__
        nodes = list(_descendants(self._root))
        types = {node.get("type", "") for node in nodes}
        self._by_ref = {node["ref"]: node for node in nodes if "ref" in node}
        self._by_class = {node["cls"]: node for node in nodes if "cls" in node and "schema" in node}
        self.has_decimals = "decimal" in types
        self.classes = self._by_class.keys()
        has_validators = any(each.startswith("function") for each in types)
        self.runs_code = has_validators or any(map(_has_hook, nodes))
        has_extras = any(_config(node).get("extra_fields_behavior") == "allow" for node in nodes)
        has_computed = any(node.get("computed_fields") for node in nodes)
        is_open = self.runs_code or has_extras or has_computed or types & {"any", "is-instance"}
        is_nested = len(self.classes) > 1 or "definitions" in types
        # Whether it holds no other class, and only types that pydantic itself reads and writes.
        self.is_flat_and_typed = not (is_open or is_nested)
        self.has_times = bool(types & {"datetime", "time"})

    def slots(self, cls: type, by_name: bool) -> list[Slot] | None:
        """Return the fields of a class inside the model, or None if it reads no such class."""
        node = self._by_class.get(cls)
        if node is None:
            return None
        by_name = by_name or _config(node).get("validate_by_name", False)
        node = node["schema"]
        while "fields" not in node:  # Validators wrap the node that has the fields.
            if "schema" not in node:
                return None
            node = node["schema"]
        found = []
        for name, field in _fields(node):
            paths = _paths(name, field)
            if by_name:
                paths.append((name,))
            found.append(Slot(name, tuple(paths), field["schema"].get("default_factory")))
        return found

    def wants_decimal(self, path: Path) -> bool:
        """Tell whether a number at this place in a body becomes a Decimal."""
        return self._wants_decimal(self._root, path)

    def _wants_decimal(self, node: Node, path: Path) -> bool:
        choices = list(self._choices(node))
        if not path:
            types = {each.get("type") for each in choices}
            return "decimal" in types and "float" not in types
        return any(
            self._wants_decimal(inner, rest)
            for each in choices
            for inner, rest in _inside(each, path)
        )

    def _choices(self, node: Node) -> Iterator[Node]:
        yield node
        if node.get("type") == "definition-ref":
            yield from self._choices(self._by_ref[node["schema_ref"]])
        elif node.get("type") != "arguments":
            for child in _children(node, *_SAME_VALUE):
                yield from self._choices(child)


of = lru_cache(maxsize=4096)(CoreSchema)


def _has_hook(node: Node) -> bool:
    if node.get("type") == "typed-dict-field":  # layouts.py sees only other classes' factories.
        return "default_factory" in node["schema"]
    return bool(node.get("post_init") or node.get("custom_init"))


def _config(node: Node) -> Node:
    return node.get("config") or {}


def _fields(node: Node) -> list[tuple[str, Node]]:
    if node.get("type") == "arguments":  # A NamedTuple, in older versions of pydantic.
        return [(each["name"], each) for each in node["arguments_schema"]]
    fields = node.get("fields", [])
    if isinstance(fields, dict):
        return list(fields.items())
    return [(each["name"], each) for each in fields if isinstance(each, dict)]


def _paths(name: str, field: Node) -> list[Path]:
    alias = field.get("validation_alias", name)
    if isinstance(alias, str):
        return [(alias,)]
    return [tuple(each) for each in alias] if isinstance(alias[0], list) else [tuple(alias)]


def _inside(node: Node, path: Path) -> Iterator[tuple[Node, Path]]:
    """Yield the schemas that a path may lead to first, each with the rest of the path."""
    for index, (name, field) in enumerate(_fields(node)):
        for start in (*_paths(name, field), (name,), (index,)):
            if path[: len(start)] == start:
                yield field["schema"], path[len(start) :]
                break
    items: Sequence[Node] = list(_children(node, "items_schema", "values_schema", "extras_schema"))
    if node.get("type") == "tuple" and isinstance(path[0], int):
        index = min(path[0], node.get("variadic_item_index", path[0]))
        items = items[index : index + 1]
    for each in items:
        yield each, path[1:]
