"""The chaos checker catches what it should, and the app passes a short chaos run."""

import dataclasses
import subprocess
import sys

import pytest

from tools.chaos import journal
from tools.chaos.broadcast import checker as broadcast_checker
from tools.chaos.checker.bank import Books, check_bank
from tools.chaos.checker.batches import check_batches
from tools.chaos.checker.debouncing import Edit, Edits, check_debouncing
from tools.chaos.checker.delays import Reminders, check_delays, check_reminders
from tools.chaos.checker.delivery import check_delivery
from tools.chaos.checker.order import check_order
from tools.chaos.checker.outages import check_outages
from tools.chaos.checker.pauses import check_pauses
from tools.chaos.checker.takeovers import check_takeovers
from tools.chaos.fleet import ROOT
from tools.chaos.history import (
    KEYS_PER_PUBLISHER,
    REDIS,
    SWEEPER,
    Fault,
    History,
    Item,
    Life,
    Outcome,
    Receiver,
    Run,
)
from tools.chaos.run import run as run_scenario
from tools.chaos.scenarios import BAD_DAY, SCENARIOS, Scenario
from tools.chaos.scenarios import OUTAGE as OUTAGE_SECONDS
from tools.testbed.redis_servers import RedisServer
from tools.testbed.snapshots import NO_DATA, replace_data, take_snapshot

FIRST, SECOND, THIRD = (Item("ordered", "p", n * KEYS_PER_PUBLISHER) for n in range(3))
OTHER_KEY = Item("ordered", "p", 1)
KEPT = ["kept"]
BOOKS = Books({"kept": (1, 2, 5)}, KEPT, KEPT, {1: -5, 2: 5}, KEPT, KEPT, KEPT, 0)
FAILURE, OUTAGE = Outcome.FAILURE, Outcome.OUTAGE

HANDLE = Receiver("billing", "handle", ("ordered",))
MAIL = HANDLE._replace(name="mail", needs_service=True)
ADDED = HANDLE._replace(name="added", release=1)
INDEX = HANDLE._replace(name="index", size=3)


def ran(item, start, end=None, process="a", cpu=0.0, group="billing", **fields):
    end = start + 0.001 if end is None else end
    return Run(item, group, process, start, end, cpu, cpu, **fields)


def attempt(*runs):
    for run in runs:
        run.attempt = runs
    return runs


def batch(items, start, end=None, **fields):
    return attempt(
        *(ran(i, start, end, receiver="index", among=len(items), **fields) for i in items)
    )


def history(*runs, faults=(), receivers=(HANDLE,), **fields):
    items = {run.item for run in runs}
    return History(2, list(receivers), set(items), set(items), list(runs), list(faults), **fields)


def deploy(*runs, **fields):
    """The consumer "new" has the added receiver, and is ready at 10."""
    lives = {"a": Life("billing", 0, 0), "new": Life("billing", 1, 10)}
    return history(*runs, receivers=[HANDLE, ADDED], lives=lives, **fields)


def on_new(item, start, outcome=Outcome.OK):
    added = ran(item, start + 0.002, process="new", receiver="added", outcome=outcome)
    return attempt(ran(item, start, process="new"), added)


def kinds(verdict):
    return [problem.split(":")[0] for problem in verdict.problems]


def test_a_clean_history_passes():
    clean = history(ran(FIRST, 1, outcome=FAILURE), ran(FIRST, 2), ran(SECOND, 3))
    verdict = check_delivery(clean) | check_order(clean, ["ordered"])
    assert verdict.problems == []
    assert verdict.figures["repeats"] == 0


def test_a_message_that_was_never_handled_is_lost():
    lossy = history(ran(FIRST, 1))
    lossy.accepted.add(SECOND)
    assert kinds(check_delivery(lossy)) == ["Lost"]


def test_a_message_that_one_group_missed_is_lost():
    receivers = HANDLE, HANDLE._replace(group="shipping")
    assert kinds(check_delivery(history(ran(FIRST, 1), receivers=receivers))) == ["Lost"]


def test_a_message_that_one_receiver_missed_is_lost():
    runs = attempt(ran(FIRST, 1), ran(FIRST, 1.002, receiver="mail", outcome=OUTAGE))
    assert kinds(check_delivery(history(*runs, receivers=[HANDLE, MAIL]))) == ["Lost"]


def test_a_dead_letter_is_a_problem():
    dead = history(ran(FIRST, 1), dead={("billing", FIRST): ""})
    assert kinds(check_delivery(dead)) == ["Dead letter"]


@pytest.mark.parametrize("run", [ran(FIRST, 1, outcome=FAILURE), ran(FIRST, 1, float("inf"))])
def test_a_message_that_never_succeeded_is_lost(run):
    assert kinds(check_delivery(history(run, faults=[Fault("kill", "a", 2, 2)]))) == ["Lost"]


def test_a_message_that_nobody_published_is_invented():
    assert kinds(check_delivery(History(2, [], runs=[ran(FIRST, 1)]))) == ["Invented"]


@pytest.mark.parametrize(
    "faults",
    [
        [Fault("kill", "a", 10.002, 10.01)],
        [Fault("freeze", "a", 10.002, 13)],
        [Fault("silence", "a", 9.99, 13)],
        [Fault("failover", REDIS, 10.1, 13)],
        [Fault("crash", REDIS, 10.002, 12), Fault("kill", "a", 11, 11)],
    ],
    ids=lambda faults: faults[0].kind,
)
def test_a_fault_explains_the_repeat_of_what_it_interrupted(faults):
    verdict = check_delivery(history(ran(FIRST, 10), ran(FIRST, 20, process="b"), faults=faults))
    assert verdict.problems == []
    assert verdict.figures["repeats"] == 1


@pytest.mark.parametrize(
    "faults",
    [
        pytest.param([], id="no fault"),
        pytest.param([Fault("kill", "c", 10.002, 10.01)], id="another process"),
        pytest.param([Fault("kill", "b", 20.002, 20.01)], id="the second run's process"),
        pytest.param([Fault("kill", "a", 11, 11)], id="long after"),
        pytest.param([Fault("freeze", "a", 5, 9)], id="already over"),
        pytest.param([Fault("freeze", "a", 10.002, 10.4)], id="within the lease"),
        pytest.param([Fault("silence", "a", 9, 12)], id="begun while cut off"),
        pytest.param([Fault("stop", "a", 10.002, 10.5)], id="clean stop"),
        pytest.param([Fault("drop", "a", 10.002, 10.002)], id="dropped connection"),
        pytest.param([Fault("crash", REDIS, 10.002, 14)], id="Redis restart"),
        pytest.param([Fault("failover", REDIS, 11, 14)], id="later failover"),
    ],
)
def test_other_repeats_are_unexplained(faults):
    repeated = history(ran(FIRST, 10), ran(FIRST, 20, process="b"), faults=faults)
    assert kinds(check_delivery(repeated)) == ["Unexplained repeat"]


def test_an_ack_held_through_much_other_work_is_not_excused():
    runs = ran(FIRST, 10), ran(OTHER_KEY, 10.04, cpu=0.04), ran(FIRST, 20, process="b")
    repeated = history(*runs, faults=[Fault("kill", "a", 10.05, 10.05)])
    assert kinds(check_delivery(repeated)) == ["Unexplained repeat"]


def test_one_fault_excuses_one_repeat():
    runs = ran(FIRST, 10), ran(FIRST, 20, process="b"), ran(FIRST, 30, process="b")
    verdict = check_delivery(history(*runs, faults=[Fault("kill", "a", 10.002, 10.01)]))
    assert (verdict.figures["repeats"], len(verdict.problems)) == (2, 1)


def test_a_woken_consumer_may_finish_one_message_but_not_its_prefetch():
    peer = ran(FIRST, 12, process="b"), ran(OTHER_KEY, 12.1, process="b")
    woken = ran(FIRST, 13.001), ran(OTHER_KEY, 13.003)
    (problem,) = check_delivery(
        history(*peer, *woken, faults=[Fault("freeze", "a", 9, 13)])
    ).problems
    assert str(OTHER_KEY) in problem


@pytest.mark.parametrize(
    "runs",
    [
        pytest.param([ran(SECOND, 1), ran(FIRST, 2)], id="swapped"),
        pytest.param([ran(FIRST, 1, 3), ran(SECOND, 2, process="b")], id="side by side"),
        pytest.param([ran(FIRST, 1, 3), ran(FIRST, 2, process="b")], id="beside itself"),
        pytest.param(
            [ran(FIRST, 1, outcome=FAILURE), ran(SECOND, 2), ran(FIRST, 3)], id="past a retry"
        ),
        pytest.param([ran(FIRST, 1), ran(SECOND, 2), ran(FIRST, 3)], id="going back"),
    ],
)
def test_a_broken_order_is_caught(runs):
    assert check_order(history(*runs), ["ordered"]).problems


def test_different_keys_may_overlap_and_a_frozen_handler_may_finish_late():
    runs = ran(FIRST, 1, 9), ran(FIRST, 4, process="b"), ran(SECOND, 5, 7, process="b")
    late = history(*runs, ran(OTHER_KEY, 6, process="c"), faults=[Fault("freeze", "a", 2, 8)])
    assert check_order(late, ["ordered"]).problems == []


def test_a_failover_excuses_going_back_but_not_skipping_ahead():
    faults = [Fault("failover", REDIS, 1.1, 5)]
    back = history(ran(FIRST, 1), ran(SECOND, 1.05), ran(FIRST, 6), ran(SECOND, 7), faults=faults)
    verdict = check_order(back, ["ordered"])
    assert (verdict.problems, verdict.figures["steps back in a failover"]) == ([], 1)

    ahead = history(ran(FIRST, 1), ran(THIRD, 1.05), ran(SECOND, 6), faults=faults)
    assert kinds(check_order(ahead, ["ordered"])) == ["Out of order"]


@pytest.mark.parametrize(
    ("again", "faults", "expected"),
    [
        ("mail", [], []),
        ("handle", [], ["Unexplained repeat"]),
        ("handle", [Fault("kill", "a", 2.001, 2.001)], []),
    ],
)
def test_a_receiver_that_has_succeeded_runs_again_only_if_its_attempt_was_cut(
    again, faults, expected
):
    first = attempt(ran(FIRST, 1), ran(FIRST, 1.002, 2, receiver="mail", outcome=OUTAGE))
    retried = history(*first, ran(FIRST, 9, receiver=again), faults=faults)
    assert kinds(check_delivery(retried)) == expected


def test_a_bad_message_that_is_not_charged_its_attempt_is_a_repeat():
    runs = ran(FIRST, 1, outcome=FAILURE), ran(FIRST, 2, outcome=FAILURE), ran(FIRST, 3)
    assert kinds(check_delivery(history(*runs))) == ["Unexplained repeat"]


def test_a_keys_next_message_waits_for_every_receiver():
    runs = (
        ran(FIRST, 1),
        ran(SECOND, 2),
        *(ran(i, 3 + i.number, receiver="mail") for i in (FIRST, SECOND)),
    )
    ahead = history(*runs, receivers=[HANDLE, MAIL])
    assert kinds(check_order(ahead, ["ordered"])) == ["Out of order"]


def test_one_receiver_may_not_go_past_its_own_failure():
    failed = ran(FIRST, 1), ran(FIRST, 2, receiver="mail", outcome=OUTAGE)
    past = history(*failed, ran(SECOND, 3, receiver="mail"), receivers=[HANDLE, MAIL])
    assert kinds(check_order(past, ["ordered"])) == ["Out of order"]


@pytest.mark.parametrize(
    ("start", "faults", "expected"),
    [
        pytest.param(9, [], [], id="before the deploy"),
        pytest.param(10.1, [], [], id="as it became ready"),
        pytest.param(11, [], ["Lost"], id="after"),
        pytest.param(15, [Fault("kill", "new", 12, 12)], [], id="after its death"),
        pytest.param(11, [Fault("kill", "new", 12, 12)], ["Lost"], id="before its death"),
        pytest.param(15, [Fault("freeze", "new", 12, 16)], [], id="while it was frozen"),
        pytest.param(18, [Fault("freeze", "new", 12, 16)], ["Lost"], id="after it woke"),
        pytest.param(12.2, [Fault("freeze", "new", 12, 12.4)], ["Lost"], id="in a short freeze"),
    ],
)
def test_an_added_receiver_gets_all_that_starts_while_it_is_deployed(start, faults, expected):
    assert kinds(check_delivery(deploy(ran(FIRST, start), faults=faults))) == expected


def test_an_old_consumer_may_finish_what_a_killed_new_one_began():
    runs = ran(FIRST, 11, float("inf"), process="new"), ran(FIRST, 14)
    assert check_delivery(deploy(*runs, faults=[Fault("kill", "new", 11.1, 11.1)])).problems == []


@pytest.mark.parametrize(
    ("faults", "dead", "expected"),
    [
        pytest.param([], False, ["Lost"], id="dropped"),
        pytest.param([], True, ["Lost", "Dead letter"], id="dead, with its receiver alive"),
        pytest.param([Fault("kill", "new", 12, 12)], False, ["Lost"], id="dropped with no trace"),
        pytest.param([Fault("kill", "new", 12, 12)], True, [], id="dead, with no receiver left"),
    ],
)
def test_an_added_receivers_failure_is_never_dropped(faults, dead, expected):
    letters = {("billing", FIRST): "added"} if dead else {}
    failed = deploy(*on_new(FIRST, 11, FAILURE), faults=faults, dead=letters)
    assert kinds(check_delivery(failed)) == expected


def test_an_added_receiver_is_held_to_the_order():
    swapped = deploy(*on_new(FIRST, 11, FAILURE), *on_new(SECOND, 12))
    assert kinds(check_order(swapped, ["ordered"])) == ["Out of order"]


PAUSED = Fault("pause", "billing", 10, 12, "ordered")


@pytest.mark.parametrize(
    ("runs", "faults", "count"),
    [
        pytest.param([ran(FIRST, 11)], [], 1, id="inside"),
        pytest.param([ran(FIRST, 10.1), ran(SECOND, 12)], [], 0, id="at its edges"),
        pytest.param([ran(FIRST, 11, group="shipping")], [], 0, id="another group"),
        pytest.param([ran(Item("events", "p", 1), 11)], [], 0, id="another channel"),
        pytest.param(
            attempt(ran(FIRST, 9, 11), ran(FIRST, 11, receiver="mail")), [], 0, id="running"
        ),
        pytest.param([ran(FIRST, 11)], [Fault("freeze", "a", 9.9, 11)], 0, id="frozen as it began"),
        pytest.param([ran(FIRST, 11)], [Fault("freeze", "a", 10.6, 11)], 1, id="frozen later"),
    ],
)
def test_nothing_starts_in_an_operators_pause(runs, faults, count):
    verdict = check_pauses(history(*runs, faults=[PAUSED, *faults]), 2)
    assert kinds(verdict) == ["Started in a pause"] * count


@pytest.mark.parametrize(("faults", "count"), [([], 1), ([Fault("kill", "a", 10.002, 10.01)], 0)])
def test_a_receivers_pause_holds_its_peers_unless_it_died_asking(faults, count):
    runs = ran(FIRST, 10, outcome=Outcome.PAUSE), ran(OTHER_KEY, 11, process="b"), ran(FIRST, 12.1)
    assert kinds(check_pauses(history(*runs, faults=faults), 2)) == ["Started in a pause"] * count


@pytest.mark.parametrize("process", ["a", "b"])
@pytest.mark.parametrize(("interval", "expected"), [(0.05, []), (0.03, ["Hammered"])])
def test_a_dead_service_is_called_twenty_times_a_second_at_most(process, interval, expected):
    def failed(number, start, **fields):
        return ran(Item("ordered", "p", number), start, receiver="mail", outcome=OUTAGE, **fields)

    noticing = [failed(n, 10 + n / 100) for n in range(10)]
    trials = [failed(0, 11 + n * interval, process=process) for n in range(int(9 / interval))]
    down = history(*noticing, *trials, faults=[Fault("outage", "mail", 10, 20)])
    assert kinds(check_outages(down)) == expected


@pytest.mark.parametrize(("size", "expected"), [(3, []), (2, ["Too large"])])
def test_a_batch_is_never_over_its_size(size, expected):
    three = history(*batch([FIRST, SECOND, THIRD], 1), receivers=[INDEX._replace(size=size)])
    assert kinds(check_batches(three)) == expected


FAILED_BATCH = batch([FIRST, SECOND], 1, outcome=FAILURE)
WHOLE_BATCH = batch([FIRST, SECOND], 1)


@pytest.mark.parametrize(
    ("runs", "faults", "expected"),
    [
        pytest.param(
            [*FAILED_BATCH, *batch([FIRST], 2), *batch([SECOND], 3)], [], set(), id="halved"
        ),
        pytest.param(
            [*FAILED_BATCH, *batch([SECOND], 2), *batch([FIRST], 3)],
            [],
            {"Out of order"},
            id="halves swapped",
        ),
        pytest.param(batch([SECOND, FIRST], 1), [], {"Out of order"}, id="swapped inside"),
        pytest.param(
            [*batch([FIRST], 1, 3), *batch([SECOND], 2, process="b")],
            [],
            {"Out of order", "Side by side"},
            id="a key on two consumers",
        ),
        pytest.param(
            [*WHOLE_BATCH, *batch([FIRST, SECOND], 5)],
            [],
            {"Out of order", "Unexplained repeat"},
            id="repeated",
        ),
        pytest.param(
            [*WHOLE_BATCH, *batch([FIRST], 5), *batch([SECOND], 6)],
            [Fault("kill", "a", 1.002, 1.01)],
            set(),
            id="repeated after a kill",
        ),
    ],
)
def test_batches_keep_a_keys_order(runs, faults, expected):
    batched = history(*runs, faults=faults, receivers=[INDEX])
    assert set(kinds(check_delivery(batched) | check_order(batched, ["ordered"]))) == expected


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, []),
        ({"postings": []}, ["Wrong postings"]),
        ({"postings": ["kept", "kept"]}, ["Wrong postings"]),
        ({"postings": ["kept", "rolled back"]}, ["Wrong postings"]),
        ({"receipts": ["kept", "kept"]}, ["Wrong receipts"]),
        ({"balances": {1: -10, 2: 10}}, ["Wrong balance", "Wrong balance"]),
        ({"audited_transfers": []}, ["Wrong audited transfers"]),
        ({"audited_transfers": ["kept", "kept"]}, ["Wrong audited transfers"]),
        ({"audited_receipts": []}, ["Wrong audited receipts"]),
        ({"archived_transfers": []}, ["Wrong archived transfers"]),
        ({"archived_transfers": ["kept", "kept"]}, ["Wrong archived transfers"]),
        ({"outbox_rows": 1}, ["Outbox not empty"]),
        (dataclasses.asdict(Books({}, [], [], {}, [], [], [], 0)), ["Vanished"]),
    ],
)
def test_the_bank_must_add_up(change, expected):
    verdict = check_bank(dataclasses.replace(BOOKS, **change), {"kept", "rolled back"}, {"kept"})
    assert kinds(verdict) == expected


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, {}),
        ({"postings": ["another"]}, {"missing postings": 1}),
        ({"audited_transfers": []}, {"missing audited transfers": 1}),
        ({"outbox_rows": 3}, {"outbox rows": 3}),
    ],
)
def test_the_bank_is_not_drained_while_its_own_tables_lack_something(change, expected):
    assert dataclasses.replace(BOOKS, **change).outstanding() == expected


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"due": {FIRST: 5}}, []),
        ({"due": {FIRST: 5.001}}, ["Early"]),
        ({"cancelled": {SECOND}}, []),
        ({"cancelled": {FIRST}}, ["Cancelled"]),
        ({"cancelled": {FIRST}, "faults": [Fault("failover", REDIS, 4, 6)]}, ["Cancelled"]),
    ],
)
def test_a_delayed_message_is_never_early_and_a_cancelled_one_never_runs(fields, expected):
    assert kinds(check_delays(history(ran(FIRST, 5), **fields))) == expected


@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        ([("kept", 5)], []),
        ([], ["Wrong reminder"]),
        ([("kept", 5), ("kept", 6)], ["Wrong reminder"]),
        ([("kept", 5), ("rolled back", 6)], ["Wrong reminder"]),
        ([("kept", 5), ("cancelled", 9)], ["Cancelled reminder"]),
        ([("kept", 4.999)], ["Early reminder"]),
    ],
)
def test_the_bank_sends_each_reminder_that_stands_once(sent, expected):
    reminders = Reminders({"kept": 5, "cancelled": 9}, {"cancelled"}, sent)
    assert kinds(check_reminders(reminders)) == expected


def test_the_bank_is_not_drained_before_a_cancelled_reminders_time():
    reminders = Reminders({"cancelled": 9}, {"cancelled"})
    assert (reminders.outstanding(8), reminders.outstanding(10)) == (
        {"reminders not yet due": 1},
        {},
    )


def edit(id, timer, start):
    return Edit(id, "document", timer, start, start + 0.01)


BURST = [edit("first", "t", 1), edit("last", "t", 2)]


@pytest.mark.parametrize(
    ("more", "sent", "expected"),
    [
        pytest.param([], [("last", 3)], [], id="the last body"),
        pytest.param([], [], ["Wrong edit"], id="lost"),
        pytest.param([], [("first", 3)], ["Wrong edit"] * 2, id="a stale body"),
        pytest.param([], [("last", 3), ("last", 4)], ["Wrong edit"], id="twice"),
        pytest.param([], [("last", 2.9)], ["Early edit"], id="early"),
        pytest.param([edit("a", "t", 4)], [("a", 4)], [], id="fired by a late edit"),
        pytest.param([edit("a", "t", 4), edit("b", "t", 5)], [("b", 7)], ["Put off"], id="put off"),
        pytest.param([edit("a", "u", 3)], [("last", 3), ("a", 5)], [], id="the next burst"),
        pytest.param([edit("a", "u", 2.5)], [("last", 3), ("a", 5)], ["Not debounced"], id="apart"),
    ],
)
def test_a_burst_of_edits_sends_its_last_body_at_the_first_ones_time(more, sent, expected):
    assert kinds(check_debouncing(Edits(2, BURST + more, sent))) == expected


@pytest.mark.parametrize(
    ("end", "others", "expected"),
    [(12, [], []), (13, [], ["Not replaced"]), (13, [Fault("crash", REDIS, 9, 12)], [])],
)
def test_a_sweeper_is_replaced_within_the_lease_while_the_servers_are_up(end, others, expected):
    faults = [Fault("freeze", SWEEPER, 10, end), *others]
    assert kinds(check_takeovers(history(faults=faults), share_an_address=True)) == expected


@pytest.mark.parametrize("name", ["bank", "bank-sentinel"])
def test_the_bank_loses_redis_data_both_with_and_without_its_second_group(name):
    plan = SCENARIOS[name].plan(1)
    assert {step.absent_group for step in plan if step.kind == "flush"} == {None, "audit"}


def test_a_restore_brings_back_only_the_snapshot_and_a_wipe_nothing():
    with RedisServer("--appendonly", "yes", "--appendfsync", "always") as server:
        server.command("SET", "early", 1)
        snapshot = take_snapshot(server)
        server.command("SET", "late", 1)
        for data, keys in ((snapshot, ["early"]), (NO_DATA, [])):
            replace_data(server, data)
            assert server.start().command("KEYS", "*") == keys


def test_a_line_torn_by_a_kill_is_ignored(tmp_path):
    path = tmp_path / "a.consumer"
    journal.Journal(path).write("end", 7)
    with path.open("a") as file:
        file.write('["sta')
    assert [(event, thread) for event, _, _, thread in journal.read(path)] == [("end", 7)]


def test_the_seed_decides_the_plan():
    plan = SCENARIOS["single"].plan
    assert plan(1) == plan(1) != plan(2)


def test_the_checker_shares_no_code_with_the_app():
    code = "import tools.chaos.run, sys; sys.exit('reliable_pubsub' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)


class OutageFirst(Scenario):
    """An outage isn't judged if a fault strikes the consumer that notices it, so one goes ahead."""

    def plan(self, seed):
        outage, *others = sorted(super().plan(seed), key=lambda step: step.target != "mail")
        return [outage._replace(gap=OUTAGE_SECONDS / 2), *others]


def test_a_short_chaos_run_keeps_every_promise(tmp_path):
    deck = SCENARIOS["single"].deck + BAD_DAY
    scenario = OutageFirst("single", messages=3000, faults=len(deck), gap=0.4, deck=deck)
    verdict = run_scenario(scenario, seed=1, directory=tmp_path)
    assert verdict.problems == []
    figures = {name.strip(): figure for name, figure in verdict.figures.items()}
    assert figures["faults"] == len(deck)
    assert figures["accepted"] >= scenario.messages
    # Each check has had something to judge.
    for name in (
        *("owed to added receivers", "of several messages", "pauses judged"),
        *("outage seconds judged", "runs of other receivers", "delayed", "cancelled"),
    ):
        assert figures[name] > 0, name


@pytest.mark.parametrize(
    ("heard", "losses", "problem"),
    [
        ([0, 1, 2, 3], [], ""),
        ([0, None, 2, 3], [0.7], ""),
        ([0, 2, 3], [0.7], "was not told"),
        ([0, None, 3], [0.7], "was not told"),
        ([0, 1, 1, 2, 3], [], "again"),
        ([0, 1, 2], [], "never heard 3"),
        ([0, None, 2, 3], [], "no loss"),
        ([0, None, None, 3], [0.7], "no loss"),
    ],
)
def test_a_listener_must_hear_each_number_or_be_told_of_a_real_loss(heard, losses, problem):
    events = [broadcast_checker.Heard(second + 0.5, each) for second, each in enumerate(heard)]

    problems = broadcast_checker.check([0, 1, 2, 3], {"web": events}, losses).problems

    assert [problem in each for each in problems] == ([True] if problem else [])
