"""The size of this process."""

import mmap
import sys
from pathlib import Path


def resident() -> int:
    """Return the bytes that it has in RAM or, where there is no /proc, the most that it has had."""
    try:
        return int(Path("/proc/self/statm").read_bytes().split()[1]) * mmap.PAGESIZE
    except OSError:
        import resource  # Windows lacks it, and must get as far as preflight.

        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return peak if sys.platform == "darwin" else peak * 1024


def in_words(size: int) -> str:
    return f"{size / 2**20:,.1f} MiB" if size >= 2**20 else f"{size:,} bytes"
