"""`python -m tools.chaos [SCENARIO ...] [--seed N] [--scale X]`"""

import argparse
import dataclasses
import math
import shutil
import sys
import tempfile
import time
from pathlib import Path

from tools.chaos.deploys.run import run as run_deploys
from tools.chaos.run import run
from tools.chaos.scenarios import SCENARIOS, Scenario
from tools.testbed.programs import MissingProgram, may_skip

SHOWN_PROBLEMS = 10


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.chaos")
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help=", ".join(SCENARIOS))
    parser.add_argument("--seed", type=int, default=1, help="picks the faults (default: 1)")
    parser.add_argument("--scale", type=float, default=1, help="multiplies messages and faults")
    options = parser.parse_args()
    if unknown := set(options.scenarios) - set(SCENARIOS):
        parser.error(f"no scenario {min(unknown)!r}: choose from {', '.join(SCENARIOS)}")
    if not 0 < options.scale < math.inf:
        parser.error("--scale must be above 0")

    failed = []
    for name in options.scenarios or SCENARIOS:
        scenario = dataclasses.replace(
            SCENARIOS[name],
            messages=math.ceil(SCENARIOS[name].messages * options.scale),
            faults=math.ceil(SCENARIOS[name].faults * options.scale),
        )
        if not _report(scenario, options.seed):
            failed.append(name)
    sys.exit(f"Failed: {', '.join(failed)}." if failed else 0)


def _report(scenario: Scenario, seed: int) -> bool:
    print(f"{scenario.name}, seed {seed}", flush=True)
    directory = Path(tempfile.mkdtemp(prefix=f"chaos-{scenario.name}-"))
    began = time.monotonic()
    try:
        verdict = run(scenario, seed, directory)
        if scenario.name == "bad-day":
            verdict |= run_deploys(seed, directory / "deploys")
    except MissingProgram as error:
        print(f"  Not run: {error}\n")
        shutil.rmtree(directory)
        return scenario.is_bank and may_skip("postgres")
    except (RuntimeError, TimeoutError) as error:
        problems = [str(error)]
    else:
        problems = verdict.problems
        for name, figure in verdict.figures.items():
            print(f"  {name:<30}{figure:>10,}")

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
