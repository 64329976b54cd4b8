"""State's decisions about time and turns, which need neither Redis nor a clock."""

import itertools

import pytest

from reliable_pubsub.broker.exchange import Reply
from reliable_pubsub.conf import Channel
from reliable_pubsub.consumer.fetching.lane import SHARD_PATIENCE, START_WINDOW
from reliable_pubsub.consumer.fetching.places import MAX_BATCH
from reliable_pubsub.consumer.fetching.state import State
from reliable_pubsub.consumer.routes import Route
from reliable_pubsub.content.records import Delivery

POSITIONS = itertools.count(1)


class Rig:
    """A State whose channels are named by their shard, and a Redis that always has more."""

    def __init__(self, *names):
        self.state, self.now = State(lease=10, concurrency=1), 1000.0
        shards = self.state.join((Route(Channel(name), "main"), name[0]) for name in names)
        self.shards = {shard.key: shard for shard in shards}
        self.lanes = {lane.channel.name: lane for lane in self.state.lanes()}
        self.state.start()
        for key in self.shards:
            while isinstance(call := self.ask(key), list):
                self.answer(call, available=False)

    def ask(self, key="a"):
        return self.state.next_call(self.shards[key], self.now)

    def answer(self, call, available=True):
        def reply(part):
            name = part.lane.channel.name
            batch = [Delivery(name, next(POSITIONS), 0, "", b"") for _ in range(part.request.want)]
            return Reply(deliveries=batch, available=available)

        return self.state.replied(call, list(map(reply, call)), self.now)

    def wake(self, *names):
        for name in names:
            self.state.woken(self.lanes[name], self.now)

    def finish(self, run, took):
        for each in [run.first, *run.lane.work.queue]:
            each.took = took
            run.lane.work.done.append(each)
        run.lane.work.queue.clear()
        self.state.ended(run)


def test_at_full_speed_the_next_batch_is_asked_for_before_this_one_runs():
    rig = Rig("a")
    rig.wake("a")
    for _ in range(10):
        rig.finish(*rig.answer(rig.ask()), took=1e-6)

    [run] = rig.answer(rig.ask())
    [part] = rig.ask()

    assert (len(run.lane.work.queue), part.request.want) == (MAX_BATCH - 1, MAX_BATCH)


def test_slow_messages_are_fetched_one_at_a_time():
    rig = Rig("a")
    rig.wake("a")
    rig.finish(*rig.answer(rig.ask()), took=0.2)

    [run] = rig.answer(rig.ask())

    assert not run.lane.work.queue and rig.ask() > rig.now


def test_a_wake_up_during_a_call_outlasts_its_reply():
    rig = Rig("a")
    rig.now += 1
    renewal = rig.ask()
    rig.wake("a")

    rig.answer(renewal, available=False)

    assert rig.ask()[0].request.want == 1


@pytest.mark.parametrize(("late", "starts"), [(1, True), (8.1, False)])
def test_a_reply_that_is_read_after_the_lease_starts_nothing(late, starts):
    rig = Rig("a")
    rig.wake("a")
    call = rig.ask()
    rig.now += late

    assert bool(rig.answer(call)) is starts
    assert rig.lanes["a"].work.start_by <= rig.now + START_WINDOW


def test_a_call_names_no_idle_channel():
    rig = Rig("a", *(f"a{number}" for number in range(2000)))
    rig.wake("a")

    assert [part.lane.channel.name for part in rig.ask()] == ["a"]


def test_shards_take_turns_even_if_one_always_asks_first():
    rig, order = Rig("a", "b"), []
    rig.wake("a", "b")
    for _ in range(6):
        call = next(call for call in map(rig.ask, "ab") if isinstance(call, list))
        for run in rig.answer(call):
            order.append(run.lane.channel.name)
            rig.finish(run, took=1)

    assert order[:3] == ["a", "b", "a"]


def test_a_shard_that_does_not_answer_holds_the_others_up_once_and_briefly():
    rig = Rig("a", "b")
    rig.wake("b", "a")
    assert rig.ask("b")[0].request.want == 1

    rig.now = rig.ask("a")

    assert rig.now == 1000 + SHARD_PATIENCE
    for _ in range(5):
        rig.finish(*rig.answer(rig.ask("a")), took=1)


@pytest.mark.parametrize(("place", "wait"), [(0, 0), (1, 0.08), (2, 0.3)])
def test_those_further_down_the_line_look_later_in_case_the_first_is_frozen(place, wait):
    rig = Rig("a")

    rig.state.woken(rig.lanes["a"], rig.now, place, in_line=3)

    if wait:
        rig.now = rig.ask()
    assert (rig.now, rig.ask()[0].request.want) == (1000 + wait, 1)


def test_a_busy_consumer_passes_a_wake_up_on():
    rig = Rig("a", "ab")
    rig.wake("a")
    rig.answer(rig.ask(), available=False)

    rig.state.woken(rig.lanes["ab"], rig.now, 0, in_line=2)

    assert [(each.request.want, each.request.free) for each in rig.ask()][-1] == (0, 0)
