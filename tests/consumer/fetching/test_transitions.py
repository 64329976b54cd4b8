"""Random runs of the broker and of a consumer's State and Runner, held to a model at every step."""

import itertools
import sys
import types

import msgspec
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from reliable_pubsub.broker import admission, dead, exchange, inspection, roster, upkeep
from reliable_pubsub.broker.inspection.servers import describe_servers
from reliable_pubsub.broker.scripts import base_key
from reliable_pubsub.conf import get_config
from reliable_pubsub.consumer.failures.attempt import AttemptError
from reliable_pubsub.consumer.fetching.jobs import Run
from reliable_pubsub.consumer.fetching.places import GIVE_BACK_AFTER
from reliable_pubsub.consumer.fetching.state import State
from reliable_pubsub.consumer.routes import Route
from reliable_pubsub.consumer.running.runner import Runner
from reliable_pubsub.content.records import Delivery, Details, Entry, Failure, Report
from reliable_pubsub.exceptions import OperationError, Refused, Unavailable
from reliable_pubsub.operations import groups
from reliable_pubsub.transport.client import get_client
from tests.support import model
from tests.support.by_hand import EXPIRED, HOUR_MS, counts, key_names

MAX_BACKLOG, HISTORY, RATE = 14, 3, 12
CONCURRENCY = {"a1": 2, "a2": 1, "b1": 2}
FAILURE_NUMBERS = itertools.count()
DELAYS = {"due": 0, "later": 3600, "dead": None, "aside": 0}
CHANNEL_KEYS = {"meta", "stream", "ids", "groups", "samples"}

GROUPS = st.sampled_from("aab")
STARTS = st.sampled_from(["oldest", "new"])
SOMETIMES = st.sampled_from([False, False, False, True])
MESSAGES = st.lists(st.tuples(SOMETIMES, st.sampled_from("xy")), min_size=2, max_size=6)
FATES = st.lists(st.sampled_from(["done", "done", "keep", "slow", *DELAYS]), min_size=1)


@types.coroutine
def next_fate():
    return (yield)


class Receivers:
    """Stands in for Runner's dispatcher, judge and caller. A message runs until it gets a fate."""

    def __init__(self, consumer):
        self.consumer, self.judge = consumer, self

    def in_clean_context(self, steps, now):
        return steps

    async def run(self, attempt, caller):
        [delivery] = attempt.deliveries
        self.consumer.note_start(delivery)
        delivery.counts_as_start = True
        fate = await next_fate()
        # Time passes only between steps, so this is how a message comes to have a pace.
        delivery.started_at = self.consumer.now - self.consumer.pace
        if fate == "done":
            self.consumer.done.add(delivery.position)
        else:
            attempt.errors = (AttemptError(None, Exception(fate)),)

    def verdict(self, attempt):
        return self.consumer.failure(attempt.deliveries[0], str(attempt.errors[0].exception))


class Consumer:
    """The real State and Runner, with the test in place of their threads and their clock."""

    def __init__(self, name, channel, groups):
        self.groups, self.done = groups, set()
        self.name, self.group, self.now = name, name[0], 1000.0
        self.pace = 0.003 if name == "a2" else 0.03
        self.state = State(lease=10, concurrency=CONCURRENCY[name])
        [self.shard] = self.state.join([(Route(channel, self.group), None)])
        [self.lane] = self.shard.lanes
        if name == "a2":  # No consumer here lives long enough to learn that it should prefetch.
            self.lane.estimates.pace = self.pace
        self.lane.planner.plan().has = lambda receiver: True
        self.state.start()
        self.receivers = Receivers(self)
        self.runner = Runner(
            self.state,
            meter=None,
            dispatcher_of=lambda lane: self.receivers,
            on_news=lambda: None,
            clock=lambda: self.now,
        )
        self.runs = []  # Runner's coroutines, each waiting for the fate of a message.
        self.expected = {}  # For each failure not yet announced: whether Redis has recorded it.
        self.last_command = None

    def running(self):
        """Runner still lists an abandoned run, since in life the process ends with it."""
        attempts = self.runner.running() if self.runs else []
        return {each.attempt.deliveries[0] for each in attempts}

    def work(self, fates):
        """Give each running message its fate."""
        for run, fate in zip(list(self.runs), itertools.cycle(fates)):
            if fate == "slow":
                self.now += GIVE_BACK_AFTER
            elif fate != "keep":
                try:
                    run.send(fate)
                except StopIteration:
                    self.runs.remove(run)
        self.take(self.state.next_jobs(self.now))

    def abandon(self):
        while self.runs:
            self.runs.pop().close()

    def note_start(self, delivery):
        group = self.groups.get(self.group)
        if group and group.places.get(delivery.position) == self.name:
            assert set(group.ahead(delivery.position)) <= self.done
        self.done.discard(delivery.position)

    def failure(self, delivery, fate):
        label = f"{fate} {next(FAILURE_NUMBERS)}"
        failure = Failure(delivery.attempts + 1, DELAYS[fate], Report(label))

        def announce(recorded):
            assert recorded == self.expected.pop(label)

        if fate == "aside":  # Not announced, so the run goes on.
            failure.awaits = ["mail"]
        else:
            failure.announce, self.expected[label] = announce, False
        return failure

    def take(self, jobs):
        for job in jobs:
            if isinstance(job, Run):
                assert self.now <= job.start_by
                self.runs.append(self.runner.run(job, self.receivers))
                self.runs[-1].send(None)
            else:
                job.tell(job.recorded)
                self.state.ended(job)
                self.take(self.state.next_jobs(self.now))
        assert len(self.runs) <= CONCURRENCY[self.name]

    def next_request(self):
        """Let time pass until State has something to say, which is within a heartbeat."""
        asked_at = self.now
        while not isinstance(call := self.state.next_call(self.shard, self.now), list):
            assert self.now < call <= asked_at + self.state.heartbeat
            self.now = call
        [part] = call
        return part

    def send(self, part, lease):
        body = msgspec.structs.replace(part.request, lease=lease, standing=None)
        self.last_command = exchange.command("orders", self.group, self.name, body)
        return exchange.parse("orders", get_client().call(self.last_command))


class Transitions(RuleBasedStateMachine):
    def __init__(self, client):
        super().__init__()
        client.flushall()
        roster._rosters.clear()  # Or this process would register the last run's groups again.
        self.client = client
        self.channel = get_config().channel("orders")
        self.ordered = self.channel.ordering_key is not None
        self.model = model.Channel(MAX_BACKLOG)
        self.consumers = {
            name: Consumer(name, self.channel, self.model.groups) for name in ("a1", "a2", "b1")
        }

    @initialize(messages=MESSAGES)
    def begin(self, messages):
        self.admit(messages)

    @rule(messages=MESSAGES)
    def admit(self, messages):
        messages = [
            ("m1" if repeated else f"m{len(self.model.entries) + n}", key if self.ordered else None)
            for n, (repeated, key) in enumerate(messages, 1)
        ]
        entries = [Entry(id, id.encode(), details=Details(key=key)) for id, key in messages]
        assert admission.admit(self.channel, entries).accepted == self.model.admit(messages)

    @rule(
        name=st.sampled_from(["a1", "a2", "b1"]),
        calls=st.lists(st.tuples(FATES, SOMETIMES, SOMETIMES), min_size=2, max_size=6),
        alive=st.booleans(),
        trimmed=st.booleans(),
    )
    def work(self, name, calls, alive, trimmed):
        for fates, in_flight, reply_is_lost in calls:
            before, meanwhile = (["keep"], fates) if in_flight else (fates, ["keep"])
            self.exchange(name, before, reply_is_lost, alive, meanwhile)
        if trimmed:
            self.trim(short_of_memory=True)

    @rule(name=st.sampled_from(["a1", "a2", "b1"]), times=st.integers(1, 4))
    def crash(self, name, times):
        for _ in range(times):
            for _ in range(3):
                self.exchange(name, ["keep"], alive=False)
            self.free()
            self.consumers[name] = Consumer(name, self.channel, self.model.groups)

    @rule(name=st.sampled_from(["a1", "a2", "b1"]), fates=FATES, reply_is_lost=SOMETIMES)
    def leave(self, name, fates, reply_is_lost):
        consumer = self.consumers[name]
        consumer.state.stop()
        consumer.work(fates)
        consumer.state.leave()
        consumer.abandon()
        self.exchange(name, fates, reply_is_lost)
        if not consumer.state.has_left:
            self.exchange(name, fates)
        assert consumer.state.has_left and not consumer.expected
        self.consumers[name] = Consumer(name, self.channel, self.model.groups)

    def exchange(self, name, fates, reply_is_lost=False, alive=True, meanwhile=("keep",)):
        consumer = self.consumers[name]
        consumer.work(fates)
        part = consumer.next_request()
        sent, group = part.request, self.model.add_group(consumer.group, "oldest")
        reply = consumer.send(part, HOUR_MS if alive else EXPIRED)

        named = {*sent.done, *sent.kept, *(each.position for each in sent.failed)}
        out_of_date = not named <= set(group.at(name))
        group.is_down = bool(sent.outages.get("mail", group.is_down))
        group.note_starts(name, sent)
        self.settle(consumer, group, sent, reply)
        positions, want = [each.position for each in reply.deliveries], sent.want
        if sent.rate_limit:
            want = min(want, RATE - group.starts - sum(map(len, group.unstarted.values())))
            group.unstarted[name].update(positions)
        # A consumer that is out of date may be told so before it gets more.
        if positions or not out_of_date:
            want = 0 if group.is_paused else want
            assert positions == self.model.fetch(group, name, sent, want, positions)
        assert [each[:2] for each in reply.down] == [
            ("mail", len(group.at("aside")))
        ] * group.is_down
        for each in reply.deliveries:
            assert each.id == each.body.decode() == self.model.entries[each.position][0]
            assert each.attempts == group.attempts[each.position]
        assert reply.vanished == 0
        waiting = group.at("ready") if group.is_down else group.at("ready", "aside")
        assert reply.available == bool(
            (waiting or self.model.unread(group)) and not group.is_paused
        )
        group.leases[name], group.alone[name] = alive, sent.alone
        if sent.leaving:
            del group.leases[name]

        consumer.work(meanwhile)
        before = consumer.running()
        heard = Unavailable() if reply_is_lost else reply
        consumer.take(consumer.state.replied([part], [heard], consumer.now))
        started = {each.position for each in consumer.running() - before}
        assert started | {each.position for each in consumer.lane.work.queue} <= set(group.at(name))
        for position in started & group.suspects():
            assert sent.alone == position and len(consumer.runs) == 1

    def settle(self, consumer, group, sent, reply):
        mine = set(group.at(consumer.name))
        # What is running is never given back.
        assert {each.position for each in consumer.running()} & mine <= set(sent.kept)
        for position in sorted(set(sent.done) & mine, key=lambda each: len(group.ahead(each))):
            assert not group.ahead(position)
            group.finish(position)
        for each in sent.failed:
            label = each.error
            if each.position in group.at(consumer.name):
                group.fail(each.position, label.split()[0], each.attempts)
                group.last_failure[each.position] = label
            # One whose reply was lost is no news once a peer has run the message again.
            if not each.awaits:
                consumer.expected[label] = group.last_failure.get(each.position) == label
        while given_back := set(group.at(consumer.name)) - set(sent.kept):
            group.give_back(min(given_back))
        assert (
            set(reply.lost)
            == set(sent.kept) - mine
            == set(sent.kept) - set(group.at(consumer.name))
        )

    @rule(name=st.sampled_from(["a1", "a2", "b1"]), is_down=st.booleans())
    def the_receiver_goes_down_or_comes_back(self, name, is_down):
        consumer = self.consumers[name]
        for number in range(10 * is_down):
            consumer.lane.breaker.failed("mail", Delivery("", number, 0, "", b""), "no")
        if not is_down:
            consumer.lane.breaker.succeeded("mail")
        self.exchange(name, ["keep"])

    @rule(name=GROUPS, pause=SOMETIMES)
    def pause_or_resume(self, name, pause):
        if group := self.model.groups.get(name):
            if pause:
                groups.pause(self.channel, name, None, "a test")
            else:
                assert groups.resume(self.channel, name).was_paused == group.is_paused
            group.is_paused = pause

    @rule(name=st.sampled_from(["a1", "a2", "b1"]))
    def an_old_call_arrives_late(self, name):
        if any(name in group.leases for group in self.model.groups.values()):
            with pytest.raises(Refused, match="STALE"):
                get_client().call(self.consumers[name].last_command)

    @rule()
    def free(self):
        freed = 0
        for group in self.model.groups.values():
            for name in [name for name, alive in group.leases.items() if not alive]:
                freed += len(group.at(name))
                group.crash(name)
        assert upkeep.free(self.channel, None) == freed

    @rule()
    def an_hour_passes(self):
        for each in self.consumers.values():
            each.state.woken(each.lane, each.now)
        for name, group in self.model.groups.items():
            self.client.delete(f"{base_key('orders')}:group:{name}:starts")
            group.starts = 0
            for position in group.at("later"):
                self.make_due(name, position)
                group.places[position] = "due"

    def make_due(self, name, position):
        key = f"{base_key('orders')}:group:{name}"
        self.client.zincrby(f"{key}:retry", -HOUR_MS, position)
        record = msgspec.msgpack.decode(self.client.hget(f"{key}:records", position))
        record["due"] -= HOUR_MS
        self.client.hset(f"{key}:records", position, msgspec.msgpack.encode(record))

    @rule(short_of_memory=st.booleans())
    def trim(self, short_of_memory):
        [server] = describe_servers([self.channel])
        server = server._replace(short_of_memory=short_of_memory)
        assert any(upkeep.trim([(self.channel, server)]) == [0] for _ in range(2))
        lowest, highest = self.model.trimming_range(0 if short_of_memory else HISTORY)
        [state] = inspection.states([self.channel])
        self.model.first = state.added - state.length + 1
        assert lowest <= self.model.first <= highest

    @rule(name=GROUPS, step=st.integers(1, 2), replay=st.booleans())
    def replay_or_discard(self, name, step, replay):
        if not (group := self.model.groups.get(name)):
            return
        positions = list(self.model.entries)[::step]  # Most are no dead letters, and must stay.
        letters = [each for each in positions if each in group.at("dead")]
        act = dead.replay if replay else dead.discard
        assert act(self.channel, name, positions) == len(letters)
        for position in letters:
            if replay:
                group.attempts[position] = 0
                self.model.reopen(group, position)
            else:
                group.finish(position)

    @rule(name=GROUPS)
    def rewind(self, name):
        if group := self.model.groups.get(name):
            finished = self.model.finished_and_kept(group)
            assert sum(groups.rewind(self.channel, name, None, False)) == len(finished)
            for position in finished:
                self.model.reopen(group, position)

    @rule(name=GROUPS, start=STARTS)
    def add_group(self, name, start):
        assert groups.add(self.channel, name, start) == (name not in self.model.groups)
        self.model.add_group(name, start)

    @rule(name=GROUPS)
    def remove_group(self, name):
        group = self.model.groups.get(name)
        if group and any(group.leases.values()):
            with pytest.raises(OperationError, match="live consumer"):
                list(groups.remove(self.channel, name))
        elif group:
            assert sum(groups.remove(self.channel, name)) == self.model.unfinished(group)
            del self.model.groups[name]

    @invariant()
    def the_counts_are_true(self):
        [state] = inspection.states([self.channel])
        added = len(self.model.entries)
        assert (state.added, state.length) == (added, added - self.model.first + 1)
        assert state.duplicates == self.model.duplicates
        assert {each.name for each in state.groups} == set(self.model.groups)
        for found in state.groups:
            group = self.model.groups[found.name]
            assert counts(found) == (
                self.model.unread(group) + len(group.at("ready", "parked")),
                len(group.at(*self.consumers)),
                len(group.at("due", "later", "aside")),
                len(group.at("dead")),
            )
            assert found.parked == len(group.at("parked"))
            assert found.finished == added - self.model.unfinished(group)
            assert (found.oldest_at is not None) == bool(found.backlog)
            alive = {name for name, alive in group.leases.items() if alive}
            assert {each.name for each in found.consumers} == alive
            for key in ("consumers", "held"):
                known = self.client.hkeys(f"{base_key('orders')}:group:{found.name}:{key}")
                assert set(map(bytes.decode, known)) == set(group.leases)

    def teardown(self):
        if sys.exception():
            return
        # Whatever has happened, all can be finished. Half of the time, a group goes instead.
        for name in self.consumers:
            self.leave(name, ["keep"], False)
        if len(self.model.entries) % 2:
            self.remove_group("a")
        self.an_hour_passes()
        for name, group in self.model.groups.items():
            self.pause_or_resume(name, pause=False)
            self.exchange(f"{name}1", ["done"])
            self.the_receiver_goes_down_or_comes_back(f"{name}1", is_down=False)
            self.replay_or_discard(name, 2, replay=False)
            self.replay_or_discard(name, 1, replay=True)
            for _ in range(4 * self.model.unfinished(group)):  # State must not dawdle.
                self.exchange(f"{name}1", ["done"])
                if self.channel.rate_limit:
                    self.an_hour_passes()
            self.leave(f"{name}1", ["done"], False)
        self.an_hour_passes()
        self.trim(short_of_memory=True)
        self.the_counts_are_true()
        assert self.model.first == len(self.model.entries) + 1
        own = {f"group:{name}" for name in self.model.groups}
        noted = {"removed", "discarded", "discarders"}  # A discard is known for DEDUP_TTL, a day.
        assert key_names(self.client) - noted == CHANNEL_KEYS | own


@pytest.mark.parametrize(
    "options",
    [{}, {"ORDERING_KEY": ["key"]}, {"RATE_LIMIT": f"{RATE}/h"}],
    ids=["unordered", "ordered", "limited"],
)
def test_the_broker_agrees_with_its_model_and_leaves_no_key_behind(project, client, options):
    project.configure({"orders": options | {"MAX_BACKLOG": MAX_BACKLOG, "HISTORY": HISTORY}})
    run_state_machine_as_test(
        lambda: Transitions(client),
        settings=settings(
            max_examples=40,
            stateful_step_count=40,
            derandomize=True,
            deadline=None,
            suppress_health_check=list(HealthCheck),
        ),
    )
