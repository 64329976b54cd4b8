"""The types of the commands' arguments."""

import argparse
import re
from collections.abc import Callable

from ..exceptions import LONGEST_DURATION

TIME_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
SIZE_UNITS = {"": 1, "k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40}


def seconds(text: str) -> float:
    """Read a duration such as 90, 1.5s, 15m, 12h, 30d or "2 weeks"."""
    units = r"s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:ours?)?|d(?:ays?)?|w(?:eeks?)?"
    match = re.fullmatch(rf"(\d+\.?\d*|\.\d+) *({units})?", text.strip().lower())
    if match:
        number, unit = match.groups(default="s")
        value = float(number) * TIME_UNITS[unit[0]]
        if value <= LONGEST_DURATION:
            return value
    raise argparse.ArgumentTypeError(f"{text!r} is not a duration such as 90s, 15m, 12h or 30d")


def size(text: str) -> int:
    """Read bytes, or a size such as 512M, 1.5GB or 512MiB. Like Docker's, each unit is binary."""
    match = re.fullmatch(r"(\d{1,15}(?:\.\d*)?|\.\d+) *(?:([kmgt])i?)?b?", text.strip().lower())
    if match:
        number, unit = match.groups(default="")
        value = int(float(number) * SIZE_UNITS[unit])
        if value > 0:
            return value
    raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 512M or 1.5GB")


def whole_number(least: int, most: int) -> Callable[[str], int]:
    def read(text: str) -> int:
        if not text.strip().isdecimal() or not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"{text!r} is not a number from {least} to {most:,}")
        return int(text)

    return read
