"""Makes and changes Django's Task and TaskResult, which are frozen dataclasses."""

from collections.abc import Callable
from copy import copy
from dataclasses import fields, make_dataclass
from typing import Any


def unchecked(frozen: Any) -> Callable[..., Any]:
    """
    Return a maker of the class's instances, which doesn't run its `__post_init__()`.

    It sets the fields first and freezes the object last, which is several times as quick.
    """

    def freeze(self: Any) -> None:
        self.__class__ = frozen

    same_fields = [(each.name, each.type, copy(each)) for each in fields(frozen)]
    plain = make_dataclass("Plain", same_fields, namespace={"__post_init__": freeze}, slots=True)
    members = {
        "__init__": vars(plain)["__init__"],
        "__post_init__": freeze,
        "__setattr__": object.__setattr__,
        "__delattr__": object.__delattr__,
        "__slots__": (),  # An object can change only to a class with the same layout.
    }
    return type("Thawed", (frozen,), members)


def amend(frozen: Any, **values: Any) -> None:
    """Change some fields, as the back ends of Django itself do."""
    for name, value in values.items():
        object.__setattr__(frozen, name, value)
