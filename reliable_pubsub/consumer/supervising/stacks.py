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
    found = []
    for stack in _all_stacks(loop):
        frames = list(dropwhile(lambda frame: not _concerns(frame, wanted), stack))
        if frames:
            summary = traceback.StackSummary.extract((frame, frame.f_lineno) for frame in frames)
            found.append("".join(summary.format()))
    return "\n".join(found)


def _all_stacks(loop: asyncio.AbstractEventLoop | None) -> list[list[FrameType]]:
    """Return the frames of every other thread and of every task, outermost first."""
    stacks = []
    for thread, innermost in sys._current_frames().items():
        if thread != threading.get_ident():
            frames = [frame for frame, _ in traceback.walk_stack(innermost)]
            stacks.append(frames[::-1])
    if loop:
        stacks += [list(_awaiting(task)) for task in asyncio.all_tasks(loop)]
    return stacks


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
