"""Draws the last hour as SVG paths, in a box that the page stretches: 60 wide and 100 high."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..operations.status import Minute


class Series(NamedTuple):
    name: str  # Its class in the style sheet, too.
    peak: int
    path: str


class Chart(NamedTuple):
    title: str
    top: int
    series: list[Series]


def draw(minutes: Sequence[Minute]) -> list[Chart]:
    """Return throughput and backlog, or nothing for an empty hour."""
    charts = [
        _chart("Messages a minute", minutes, "finished", "published"),
        _chart("Backlog, with retries and dead letters", minutes, "unfinished"),
    ]
    return charts if any(each.peak for chart in charts for each in chart.series) else []


def _chart(title: str, minutes: Sequence[Minute], *names: str) -> Chart:
    values = {name: [max(getattr(each, name), 0) for each in minutes] for name in names}
    peaks = {name: max(values[name], default=0) for name in names}
    top = _round_up(max(peaks.values()))
    series = [Series(name, peaks[name], _steps(values[name], top)) for name in names]
    return Chart(title, top, series)


def _round_up(peak: int) -> int:
    """Round up to one significant digit: 372 becomes 400."""
    unit: int = 10 ** (len(str(peak)) - 1)
    return max(math.ceil(peak / unit) * unit, 1)


def _steps(values: Sequence[int], top: int) -> str:
    return "M0 100" + "".join(f"V{100 - 100 * value / top:.3g}h1" for value in values) + "V100"
