"""Measure this app beside its peers, each on a private Redis.

Tables go to standard output and progress to standard error. The exit status is 1 if a trial
failed, as when a message went missing; a missed target is only reported.
"""

import argparse
import sys
import time
import traceback
from collections import deque
from pathlib import Path

from tools.benchmarks import report
from tools.benchmarks.chart import CHARTED, chart
from tools.benchmarks.measure import Case, Measure, Result
from tools.benchmarks.measures import MEASURES


def parse_arguments() -> argparse.Namespace:
    contenders = list({name: None for each in MEASURES.values() for name in each.contenders})
    listing = "\n".join(f"  {name:20}{measure.title}" for name, measure in MEASURES.items())
    parser = argparse.ArgumentParser(
        prog="python -m tools.benchmarks",
        description=__doc__,
        epilog=f"measures:\n{listing}\n\ncontenders:\n  {', '.join(contenders)}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("measures", nargs="*", default=list(MEASURES), metavar="MEASURE", help="default: all")
    add("--only", type=lambda text: text.split(","), default=contenders, help="e.g. ours,bare")
    add("--runs", type=int, default=3, help="report the median of this many (default: 3)")
    add("--scale", type=float, default=1, help="multiply the numbers of messages")
    add("--write", type=Path, metavar="DIR", help="write benchmarks.md and benchmarks.svg there")
    arguments = parser.parse_args()
    for given, known in ((arguments.measures, MEASURES), (arguments.only, contenders)):
        if unknown := [name for name in given if name not in known]:
            parser.error(f"{', '.join(unknown)}: choose from {', '.join(known)}")
    if arguments.runs < 1 or arguments.scale <= 0:
        parser.error("--runs and --scale must be positive")
    arguments.measures = [
        MEASURES[name]
        for name in arguments.measures
        if set(arguments.only) & set(MEASURES[name].contenders)
    ]
    if not arguments.measures:
        parser.error("none of those contenders takes part in those measures")
    return arguments


def run(measure: Measure, arguments: argparse.Namespace) -> Result:
    result = Result(measure)
    # Contenders take turns within a round, so that a slow spell doesn't fall on one alone.
    for round_number in range(1 if measure.once else arguments.runs):
        names = [n for n in measure.contenders if n in arguments.only and n not in result.failed]
        _run_round(result, [Case(name, round_number, arguments.scale) for name in names])
    return result


def _run_round(result: Result, cases: list[Case]) -> None:
    measure = result.measure
    waiting = deque((case.contender, measure.turns(case), 0.0) for case in cases)
    while waiting:
        name, turns, seconds = waiting.popleft()
        started = time.monotonic()
        try:
            next(turns)
        except StopIteration as end:
            result.trials[name].append(end.value)
            figure, value = next(iter(end.value.items()))
            outcome = f"{figure}: {report.number(value)}"
        except Exception:
            # The other trials are still worth having, but none of this contender's are.
            outcome = f"failed\n{traceback.format_exc()}"
            result.failed.append(name)
            result.trials.pop(name, None)
        else:
            outcome = ""
        seconds += time.monotonic() - started
        if outcome:
            print(f"[{seconds:5.1f} s] {measure.name}, {name}: {outcome}", file=sys.stderr)
        else:
            waiting.append((name, turns, seconds))


def write(directory: Path, results: list[Result], runs: int) -> None:
    command = " ".join(["python -m tools.benchmarks", *sys.argv[1:]])
    once = ", ".join(f"`{r.measure.name}`" for r in results if r.measure.once)
    method = f"Command: `{command}`. Medians of {runs}" + (f"; one run of {once}." if once else ".")
    parts = [method, report.environment(), report.targets(results), *map(report.section, results)]
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "benchmarks.md").write_text("\n\n".join(filter(None, parts)) + "\n", "utf-8")
    if charted := [r for r in results if r.measure.name in CHARTED and r.trials]:
        (directory / "benchmarks.svg").write_text(chart(charted), "utf-8")


def main() -> int:
    arguments = parse_arguments()
    print(report.environment(), end="\n\n", flush=True)
    results = []
    for measure in arguments.measures:
        results.append(run(measure, arguments))
        print(report.section(results[-1]), end="\n\n", flush=True)
    print(report.targets(results))
    if arguments.write:
        write(arguments.write, results, arguments.runs)
    return int(any(result.failed for result in results))


if __name__ == "__main__":
    sys.exit(main())
