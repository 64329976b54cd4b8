from dataclasses import dataclass


@dataclass
class Paid:
    key: int
    number: int


@dataclass
class Refunded:
    key: int
    number: int
