"""Run this as `python -m tools.benchmarks.limits`, on a machine that does nothing else."""

from tools.benchmarks.limits import latency, sketches

if __name__ == "__main__":
    sketches.main()
    print()
    latency.main()
