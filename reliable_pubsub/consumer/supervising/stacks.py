"""Tells where a stuck message is."""

import asyncio
import sys
import threading
import traceback
from collections.abc import Iterator, Sequence
from itertools import dropwhile
from types import FrameType
from typing import Any

from ...content.records import Delivery
from ...message import Message


def find(deliveries: Sequence[Delivery], loop: asyncio.AbstractEventLoop | None) -> str:
    """Return the stacks of the threads and tasks that are working on them."""
    wanted = {(each.channel, each.id) for each in deliveries}
    stacks = [
        [frame for frame, _ in traceback.walk_stack(top)][::-1]
        for thread, top in sys._current_frames().items()
        if thread != threading.get_ident()
    ]
    stacks += [list(_awaiting(task)) for task in (asyncio.all_tasks(loop) if loop else ())]
    relevant = (dropwhile(lambda frame: not _concerns(frame, wanted), each) for each in stacks)
    summaries = (traceback.StackSummary.extract((f, f.f_lineno) for f in each) for each in relevant)
    return "\n".join("".join(summary.format()) for summary in summaries if summary)


def _awaiting(task: asyncio.Task[Any]) -> Iterator[FrameType]:
    step: Any = task.get_coro()
    while frame := getattr(step, "cr_frame", None) or getattr(step, "gi_frame", None):
        yield frame
        # LoopCaller.in_clean_context() doesn't await its coroutine, but keeps it in `steps`.
        step = getattr(step, "cr_await", None) or frame.f_locals.get("steps")


def _concerns(frame: FrameType, wanted: set[tuple[str, str]]) -> bool:
    # A message can span a thread and a task, and every receiver has it under one of these names.
    message, messages = frame.f_locals.get("message"), frame.f_locals.get("messages")
    if type(messages) is list and messages:
        message = messages[0]
    return type(message) is Message and (message.channel, message.id) in wanted
