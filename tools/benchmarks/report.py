"""Results as Markdown, padded so that it also reads well in a terminal."""

import os
import platform
import re
import subprocess
from collections.abc import Iterable, Sequence
from contextlib import suppress
from importlib.metadata import version

import psutil

from tools.benchmarks.contenders import ENTRIES, TASKS_PYTHON
from tools.benchmarks.measure import Result
from tools.testbed.programs import MissingProgram, find

_PACKAGES = (
    *("django-reliable-pubsub", "Django", "redis", "hiredis", "msgspec"),
    *("faststream", "huey", "dramatiq", "celery", "procrastinate", "django-tasks-db"),
    "channels-redis",
)


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 or value == int(value) else f"{value:#.3g}"


def section(result: Result) -> str:
    """Return a measure's heading and figures."""
    parts = [f"### {result.measure.title}"]
    if result.trials:
        parts.append(_comparison(result) if len(result.measure.contenders) > 1 else _ours(result))
    parts += [f"**Failed:** {ENTRIES[name].label}." for name in result.failed]
    return "\n\n".join(parts)


def targets(results: Iterable[Result]) -> str:
    rows = []
    for result in results:
        for target in result.measure.targets:
            reached, verdict = "", "not measured"
            if (value := target.value(result)) is not None:
                reached, verdict = number(value), "met" if target.met_by(value) else "**missed**"
            bound = f"{target.relation} {target.bound:g}"
            rows.append([f"`{result.measure.name}`", target.text, reached, bound, verdict])
    header = ["Measure", "Figure", "Reached", "Target", "Verdict"]
    return f"### Targets\n\n{_table(header, rows, text_columns=2)}" if rows else ""


def environment() -> str:
    memory = psutil.virtual_memory().total / (1 << 30)
    software = [f"Python {platform.python_version()}"]
    for program in ("redis", "postgres"):
        with suppress(MissingProgram):
            found = re.search(r"\d+(\.\d+)+", _output(find(program), "--version"))
            software.append(f"{os.path.basename(find(program))} {found[0] if found else '?'}")
    software += [f"{name} {version(name)}" for name in _PACKAGES]
    return (
        f"Hardware: {os.cpu_count()} cores ({_processor()}), {memory:.0f} GiB, "
        f"{platform.system()}.\n\nSoftware: {', '.join(software)}.{_software_for_tasks()}"
    )


def _software_for_tasks() -> str:
    if not TASKS_PYTHON.exists():
        return ""
    listed = _output(str(TASKS_PYTHON), "-m", "pip", "list", "--format=freeze")
    found = re.findall(r"(?im)^(django(?:-vtasks|-tasks-db)?)==(\S+)", listed)
    python = _output(str(TASKS_PYTHON), "--version").strip()
    return f" For the measures of tasks: {', '.join([python, *map(' '.join, found)])}."


def _processor() -> str:
    with suppress(OSError):
        if found := re.search(r"Model name:\s*(.+)", _output("lscpu")):
            return f"{found[1]}, {platform.machine()}"
    return platform.machine()


def _output(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout


def _comparison(result: Result) -> str:
    headline, *others = result.figures()
    rows = [
        [
            ENTRIES[name].label,
            _median(result, name, headline),
            _range(result, name, headline),
            *(_median(result, name, figure) for figure in others),
        ]
        for name in result.trials
    ]
    return _table(["Contender", headline, "Range", *others], rows)


def _ours(result: Result) -> str:
    rows = [
        [figure, _median(result, "ours", figure), _range(result, "ours", figure)]
        for figure in result.figures()
    ]
    return _table(["Figure", "Value", "Range"], rows)


def _median(result: Result, contender: str, figure: str) -> str:
    return number(result.median(contender, figure)) if result.values(contender, figure) else ""


def _range(result: Result, contender: str, figure: str) -> str:
    values = result.values(contender, figure)
    return f"{number(min(values))} to {number(max(values))}" if len(set(values)) > 1 else ""


def _table(header: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int = 1) -> str:
    columns = []
    for index, (title, *cells) in enumerate(zip(header, *rows, strict=True)):
        if any(cells):
            width = max(map(len, [title, *cells]))
            pad, rule = (str.ljust, "-") if index < text_columns else (str.rjust, ":")
            columns.append([pad(cell, width) for cell in (title, rule.rjust(width, "-"), *cells)])
    return "\n".join(f"| {' | '.join(line)} |" for line in zip(*columns, strict=True))
