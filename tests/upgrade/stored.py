"""
Scripts with which a release stores each kind of state, and proves that it has.

A release never changes, so they may use its private names. An id names its message's state.
"""

import inspect

from tests.support.shop import IMPORTS, Effect

CHANNELS = {
    "orders": {"ORDERING_KEY": ["key"], "DB_LOG": True, "HISTORY": 0},
    "mail": {"HISTORY": 0},
    "notify": {"PLAIN_PUBSUB": True, "FORMAT": "text", "ID": ["n"]},
    **{name: {} for name in ("kept", "lost", "timers", "withdrawn", "live")},
    **{name: {} for name in ("crashed", "leased", "paused", "down")},
}

RECEIVERS = f"""{IMPORTS}{inspect.getsource(Effect)}
@receiver(message_received)
def first(message, **kwargs):
    note(message, "first")

@receiver(message_received)
def second(message, **kwargs):
    if not is_open("upgraded"):
        if message.id.startswith("retrying"):
            raise Retry(after=3)
        if message.id.startswith("sleeping"):
            raise Retry(after=3600)
        if message.id.startswith("dead"):
            raise Reject("no")
        if message.id.startswith("fatal"):
            os.kill(os.getpid(), signal.SIGKILL)
        if message.channel == "down":
            raise ConnectionError("the service is down")
    Effect.objects.create(name=message.id)
    note(message)
"""

MIGRATE = """
    call_command("migrate", verbosity=0)
"""

# Both releases can store these.

MESSAGES = """
    for id, key in [("logged", "a"), ("dead", "a"), ("retrying", "b"), ("parked-1", "b")]:
        accepted(publish("orders", {"key": key}, id=id, headers={"tenant": "acme"}))
    logged_batch = publish_many("orders", [{"key": "c"}] * 5)
    accepted(*logged_batch, publish("orders", {"key": "b"}, id="parked-2"))
    for id in ("retrying-mail", "sleeping-mail", "dead-mail", "remembered"):
        accepted(publish("mail", id, id=id, headers={"tenant": "acme"}))
    batch = publish_many("mail", [1] * 10)
    accepted(*batch, publish("notify", "n:processed"))
    note(None, "batches", orders=logged_batch, mail=batch)
    burst("orders", "mail", "notify")

    recover_lost_messages()
    from django_redis import get_redis_connection
    redis = get_redis_connection("pubsub")
    [stream] = redis.scan_iter("*{mail}*", _type="stream")
    assert redis.xlen(stream) == 0, "The failed messages are still in the stream."

    accepted(publish("orders", {"key": "b"}, id="backlog"))
    redis.rpush("msg_backup:notify", "n:backup", "n:processed")
    accepted("backup")
    assert_status("orders", backlog=3, parked=2, retrying=1, dead=1)
    assert_status("mail", retrying=2, dead=1)
    assert_status("notify", backup=2)
"""

UNSENT_ROW = """
    cut_off_redis()
    with transaction.atomic():
        accepted(publish("orders", {"key": "b"}, id="outbox", headers={"tenant": "acme"}))
    from reliable_pubsub.models import OutboxMessage
    assert OutboxMessage.objects.filter(message_id="outbox").exists()
"""

FIRST_CRASH = """
    accepted(*(publish("crashed", 1, id=id) for id in ("fatal-alone", "beside-crash")))
    burst("crashed")
"""

# Once the lease has run out, the suspects run singly.
NEXT_CRASH = """
    while not recover_lost_messages("crashed"):
        time.sleep(0.05)
    burst("crashed")
"""

KILLED_WITH_A_LEASE = """
    while not recover_lost_messages("crashed"):
        time.sleep(0.05)
    from django_redis import get_redis_connection
    redis = get_redis_connection("pubsub")
    records = [redis.hgetall(key) for key in redis.scan_iter("*{crashed}*:record*")]
    assert "killer" in repr(records), "No message has crashed alone."

    accepted(*(publish("leased", 1, id=id) for id in ("fatal-leased", "beside-leased")))
    burst("leased")
"""

# 0.1.0 writes these, and 0.2.0 leaves them as they are.
OLDER_RECORDS = """
    for id in ("sleeping-older", "dead-older"):
        accepted(publish("mail", id, id=id, headers={"tenant": "acme"}))
    burst("mail")
    recover_lost_messages()
    assert_status("mail", retrying=1, dead=1)
"""

# Only 0.2.0 can store the rest.

PAUSES_AND_WORK_PUT_ASIDE = """
    burst("mail", "paused")
    assert_status("mail", retrying=1, dead=1)

    call_command("pubsub", "pause", "paused")
    accepted(publish("paused", 1, id="after-pause"))

    accepted(*(publish("down", n, id=f"aside-{n}") for n in range(15)))
    burst("down")
    from reliable_pubsub.operations.status import status
    assert status("down")[0].down[0].waiting >= 5
"""

# Timers that are due in an hour never run: they are there to be cancelled, or looked for.
SENT_ROWS_AND_TIMERS = """
    from django_redis import get_redis_connection
    from reliable_pubsub.conf import get_config
    from reliable_pubsub.publishing.keeper import keeper
    from reliable_pubsub.publishing.sweep import Sweep

    keeper._keep = lambda own: None  # Its thread would move the rows on at a time of its own.

    def commit(channel, id, **options):
        with transaction.atomic():
            return publish(channel, id, id=id, **options)

    def relay():
        call_command("pubsub", "relay", "--burst")

    def timer(id, delay, send=commit):
        note(None, "timer", id=id, due=time.time() + delay)
        accepted(send("timers", id, delay=delay))

    def directly(channel, id, **options):
        return publish(channel, id, id=id, **options)

    for name in ("kept", "lost", "timers", "withdrawn"):
        call_command("pubsub", "group", "add", name)
    accepted(commit("kept", "sleeping-kept"))
    burst("kept")
    accepted(commit("kept", "kept-stored"), commit("lost", "kept-lost"))

    timer("overdue-sent", 0.3)
    timer("overdue-in-redis", 0.3, directly)
    timer("soon-sent", 5)
    timer("soon-in-redis", 5, directly)
    for channel in ("timers", "withdrawn"):
        commit(channel, "later-sent", delay=3600)
        directly(channel, "later-in-redis", delay=3600)
    for when, delay in [("overdue", 2), ("later", 3600)]:
        for kind, send in [("sent", commit), ("in-redis", directly)]:
            assert cancel("timers", send("timers", f"cancelled-{when}-{kind}", delay=delay))
            send("timers", f"cancelling-{when}-{kind}", delay=delay)
    # An id that was cancelled is free again.
    cancel("timers", commit("timers", "moved", delay=3600))
    timer("moved", 5)
    relay()

    redis = get_redis_connection("pubsub")
    redis.delete(*redis.scan_iter("*{lost}*"))
    Sweep(get_config().channel("lost"), 5).look_for_loss()
    accepted(commit("kept", "kept-new"))
"""

UNSENT_TIMERS_AND_CANCELLATIONS = """
    accepted(commit("kept", "unsent"))
    timer("overdue-unsent", 0.01)
    timer("soon-unsent", 5)
    for channel in ("timers", "withdrawn"):
        commit(channel, "later-unsent", delay=3600)
    for when, delay in [("overdue", 2), ("later", 3600)]:
        commit("timers", f"cancelling-{when}-unsent", delay=delay)
        for kind in ("sent", "in-redis", "unsent"):
            with transaction.atomic():
                cancel("timers", f"cancelling-{when}-{kind}")

    from reliable_pubsub.db.outbox import Stage
    from reliable_pubsub.models import OutboxMessage
    stages = dict(OutboxMessage.objects.order_by("pk").values_list("message_id", "stage"))
    expected = {
        "cancelling-later-sent": Stage.CANCEL, "kept-lost": Stage.LOST, "unsent": Stage.NEW,
        "kept-stored": Stage.STORED, "sleeping-kept": Stage.DELAYED,
        "cancelled-later-sent": Stage.SCHEDULED,
    }
    assert expected.items() <= stages.items() and set(expected.values()) == set(Stage), stages
    assert "kept-new" in stages and "soon-in-redis" not in stages
    time.sleep(2)  # Now the overdue ones are, those that were cancelled in time included.
"""

# What a release's web process does during the upgrade and after it.

ONE_ROUND = """
    def publish_round(n):
        with transaction.atomic():
            ids = [publish("orders", {"key": "live", "n": n})]
        accepted(*ids, *publish_many("live", [n, n]), publish("notify", f"n:live-{n}"))

    def finish():
        pass
"""

# Some timers are cancelled at once, and others when the present code has had time to see them.
ONE_ROUND_WITH_TIMERS = """
    from contextlib import nullcontext
    from itertools import product

    publish_messages, to_cancel = publish_round, []

    def publish_round(n):
        publish_messages(n)
        for around in (transaction.atomic, nullcontext):
            with around():
                accepted(publish("live", n, delay=0.2))
        ways = list(product([transaction.atomic, nullcontext], repeat=2))
        around_publish, around_cancel = ways[n % len(ways)]
        with around_publish():
            ids = [publish("live", n, id=f"cancelled-{n}-{each}", delay=3600) for each in "ab"]
        with around_cancel():
            cancel("live", ids[0])
        to_cancel.append((around_cancel, ids[1]))

    def finish():
        for around, id in to_cancel:
            with around():
                cancel("live", id)
"""

UNTIL_ENOUGH = """
    n = 0
    while n < 4 or not is_open("enough"):
        publish_round(n)
        note(None, "round")
        n += 1
        time.sleep(0.1)
    finish()
"""
