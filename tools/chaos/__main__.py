"""`python -m tools.chaos [SCENARIO ...] [--seed N] [--scale X]`"""

import argparse
import dataclasses
import math
import shutil
import sys
import tempfile
import time
from pathlib import Path

from tools.chaos.broadcast.run import run as run_broadcast
from tools.chaos.checker.verdict import Verdict
from tools.chaos.deploys.run import run as run_deploys
from tools.chaos.run import run
from tools.chaos.scenarios import SCENARIOS
from tools.testbed.programs import MissingProgram, may_skip

NAMES = [*SCENARIOS, "broadcast"]
SHOWN_PROBLEMS = 10


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.chaos")
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help=", ".join(NAMES))
    parser.add_argument("--seed", type=int, default=1, help="picks the faults (default: 1)")
    parser.add_argument("--scale", type=float, default=1, help="multiplies messages and faults")
    options = parser.parse_args()
    if unknown := set(options.scenarios) - set(NAMES):
        parser.error(f"no scenario {min(unknown)!r}: choose from {', '.join(NAMES)}")
    if not 0 < options.scale < math.inf:
        parser.error("--scale must be above 0")

    names = options.scenarios or NAMES
    failed = [name for name in names if not _report(name, options.seed, options.scale)]
    sys.exit(f"Failed: {', '.join(failed)}." if failed else 0)


def _run(name: str, seed: int, scale: float, directory: Path) -> Verdict:
    if name == "broadcast":
        return run_broadcast(seed, scale, directory)
    scenario = dataclasses.replace(
        SCENARIOS[name],
        messages=math.ceil(SCENARIOS[name].messages * scale),
        faults=math.ceil(SCENARIOS[name].faults * scale),
    )
    verdict = run(scenario, seed, directory)
    return verdict | run_deploys(seed, directory / "deploys") if name == "bad-day" else verdict


def _report(name: str, seed: int, scale: float) -> bool:
    print(f"{name}, seed {seed}", flush=True)
    directory = Path(tempfile.mkdtemp(prefix=f"chaos-{name}-"))
    began = time.monotonic()
    try:
        verdict = _run(name, seed, scale, directory)
    except MissingProgram as error:
        print(f"  Not run: {error}\n")
        shutil.rmtree(directory)
        return name in SCENARIOS and SCENARIOS[name].is_bank and may_skip("postgres")
    except (RuntimeError, TimeoutError) as error:
        problems = [str(error)]
    else:
        problems = verdict.problems
        for label, figure in verdict.figures.items():
            print(f"  {label:<30}{figure:>10,}")

    for problem in problems[:SHOWN_PROBLEMS]:
        print(f"  {problem}")
    if problems:
        print(f"  FAILED, problems: {len(problems):,}. Journals and logs are in {directory}\n")
    else:
        print(f"  Passed in {time.monotonic() - began:.0f} s.\n")
        shutil.rmtree(directory)
    return not problems


if __name__ == "__main__":
    main()
