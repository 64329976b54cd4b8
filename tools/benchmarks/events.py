"""The classes that a project would have for the real events."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

tenant: ContextVar[str] = ContextVar("tenant", default="acme")


@dataclass
class Customer:
    id: int
    name: str
    email: str | None


@dataclass
class Line:
    sku: str
    title: str
    quantity: int
    price: float


@dataclass
class Paid:
    n: int
    key: int
    customer: Customer
    lines: list[Line]
    coupon: str | None
    type: str = "Paid"  # The workload has this key under SCHEMA too, where a field must read it.


class Tenant:
    def publishing(self, channel: str, headers: dict[str, str]) -> None:
        headers["tenant"] = tenant.get()

    @contextmanager
    def receiving(self, message: Any) -> Iterator[None]:
        tenant.set(message.headers["tenant"])
        yield
