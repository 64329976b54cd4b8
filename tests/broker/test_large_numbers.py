"""Redis 7.2.0 to 7.2.4 spell the Lua number 100000000 as 1e+8 in a command's arguments."""

from collections import Counter

import pytest
from django.db import transaction

from reliable_pubsub import Reject, cancel, publish, publish_many, recover_lost_messages
from reliable_pubsub.broker import upkeep
from reliable_pubsub.conf import get_config
from reliable_pubsub.transport.link import Link
from tests.support.by_hand import Puppet, counts, pubsub
from tests.support.in_process import burst, connected
from tests.support.shop import on_sqlite, rows

ROUND_POSITION = 100_000_000
# Stricter than those servers, so that a number is caught even where a test's is small.
REFUSE_NUMBERS = """
local real = redis
local redis = setmetatable({call = function(...)
  for _, word in ipairs({...}) do
    if type(word) == 'number' then error('a number in ' .. select(1, ...)) end
  end
  return real.call(...)
end}, {__index = real})
"""


@pytest.fixture
def refusing_numbers(monkeypatch, client):
    """Give each script that this process loads a `redis` that takes only text."""
    send = Link.send

    def with_prelude(words):
        if words[0] == "EVALSHA":
            return (words[0], "0" * 40, *words[2:])  # Unknown, so the source is sent.
        if words[0] == "EVAL":
            return (words[0], words[1].replace("\n", REFUSE_NUMBERS, 1), *words[2:])
        return words

    monkeypatch.setattr(Link, "send", lambda s, all, *more: send(s, map(with_prelude, all), *more))


@on_sqlite
@pytest.mark.parametrize("key", [None, ["key"]], ids=["unordered", "ordered"])
def test_a_group_passes_position_100_000_000(shop, client, refusing_numbers, key):
    shop.configure({"orders": {"ORDERING_KEY": key, "HISTORY": 0}})
    client.hset("pubsub:v1:{orders}:meta", "added", ROUND_POSITION - 2)
    pubsub("group", "add", "orders")
    handled, is_mended = Counter(), False

    def handle(message, **kwargs):
        if message.id == "round" and not is_mended:
            raise Reject("no")
        handled[message.id] += 1

    ids = [publish("orders", {"key": 1}), publish("orders", {"key": 1}, id="round")]
    publish("orders", {"key": 2}, id="round")
    with transaction.atomic():
        ids += publish_many("orders", [{"key": 1}] * 3)
    assert cancel("orders", publish("orders", {"key": 1}, delay=60))
    assert Puppet().take(2, ordered=bool(key), lease=-1000)[0] == ROUND_POSITION - 1
    upkeep.free(get_config().channel("orders"), "main")
    with connected(handle):
        burst()
        recover_lost_messages()
        assert "dead" in pubsub("show", "orders", "round").out
        pubsub("conflict", "discard", "orders", "--all", "--noinput")
        pubsub("dead", "replay", "orders", "round")
        is_mended = True
        burst()
    recover_lost_messages()

    assert handled == Counter(ids)
    assert counts(shop.project.status()) == (0, 0, 0, 0)
    assert rows() == []
    assert pubsub("health").out == "Healthy.\n"
