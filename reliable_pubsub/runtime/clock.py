"""The time as the app's tables keep it."""

import time


def now_in_ms() -> int:
    return time.time_ns() // 10**6
