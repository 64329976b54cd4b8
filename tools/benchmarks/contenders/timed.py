"""This app, with clocks along a message's way. See limits/latency.py."""

import json
from collections.abc import Callable
from pathlib import Path
from time import monotonic
from typing import Any

from tools.benchmarks.contenders.ours import Ours
from tools.benchmarks.ledger import Record
from tools.benchmarks.workload import Data


def times_file(ledger: str | Path) -> Path:
    return Path(f"{ledger}.stages")


class Timed(Ours):
    """A real consumer that notes when each stage ends."""

    def consume(self, record: Record) -> None:
        from reliable_pubsub.consumer.fetching.state import State
        from reliable_pubsub.transport.client import Client
        from reliable_pubsub.transport.subscription import Subscription

        times = [0.0] * 4
        file = times_file(self.job.ledger).open("a", buffering=1)

        def timed(method: Callable[..., Any], began: int | None, ended: int) -> Any:
            def call(*args: Any, **kwargs: Any) -> Any:
                if began is not None:
                    times[began] = monotonic()
                result = method(*args, **kwargs)
                times[ended] = monotonic()
                return result

            return call

        def receive(data: Data) -> None:
            print(json.dumps([data["n"], *times, monotonic()]), file=file)
            record(data)

        Subscription.wait = timed(Subscription.wait, None, 0)  # type: ignore[method-assign]
        Client.attempt = timed(Client.attempt, 1, 2)  # type: ignore[method-assign]
        State.replied = timed(State.replied, None, 3)  # type: ignore[method-assign]
        super().consume(receive)
