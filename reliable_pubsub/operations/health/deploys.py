"""Judges what a deploy has left undecided in a group."""

from collections import Counter
from collections.abc import Iterator

from ...broker.inspection import ChannelState
from ...content.lacks import Fate, Lack
from ..status import Status
from ..troubles import Trouble
from ..wording import counted


def judge(state: ChannelState, row: Status) -> Iterator[Trouble]:
    group = next((each for each in state.groups if each.name == row.group), None)
    if group is None:
        return
    if group.has_stalled_release:
        text = (
            "a release has lost the lead, since it finished nothing. The others go on, without "
            "the receivers that only it has. Mend it or stop it"
        )
        yield Trouble(row.channel, row.group, "stalled_release", text)
    held = Counter[str]()
    for need, count in group.needs:
        lack = Lack.of_need(need)
        if lack.fate is not Fate.PEER:
            held[str(lack)] += count
    for lacked, count in sorted(held.items()):
        text = (
            f"no consumer has {lacked}, with {counted(count, 'message')} held for it. Deploy a "
            "release that has it, or give them up with `pubsub retry discard`"
        )
        yield Trouble(row.channel, row.group, "held", text)
