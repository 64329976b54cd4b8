"""Once writes stop, the last message for each object is its committed state."""

import time
from contextlib import closing
from datetime import UTC, datetime

import pytest
from django.core.management import CommandError
from django.db import connection, transaction

from reliable_pubsub import listen
from reliable_pubsub.changes import notes
from reliable_pubsub.conf import get_config
from reliable_pubsub.models import Change
from reliable_pubsub.operations.health import troubles_of
from reliable_pubsub.outbox.sweeping import bursts, feeder
from reliable_pubsub.outbox.sweeping.sweeper import Sweeper
from tests.changes.conftest import PRODUCTS, sql
from tests.support.shop import on_postgres, on_servers, on_sqlite, pubsub, stored, sweep, threads

while_describing = []


def describe(product):
    for function in while_describing:
        function(product)
    return {"share": 10 // product.stock}


@pytest.fixture(autouse=True)
def _forget_functions():
    yield
    while_describing.clear()


def troubles():
    return [each.text for each in troubles_of() if each.kind == "changes"]


def test_every_kind_of_write_is_published_with_only_the_listed_fields(catalogue):
    catalogue.list(PRODUCTS, channel="cat'a\\log %s é🙂")
    Product = catalogue.models.Product

    Product.objects.create(id=1, title="Tea 🙂")
    [first] = catalogue.messages()
    assert first == {
        "model": "catalogue.product",
        "pk": 1,
        "version": first["version"],
        "deleted": False,
        "fields": {"title": "Tea 🙂", "stock": 0},
    }

    Product.objects.bulk_create([Product(id=2), Product(id=3)])
    Product.objects.update(stock=5, title="")
    assert catalogue.changes() == {pk: {"title": "", "stock": 5} for pk in (1, 2, 3)}

    with transaction.atomic():
        Product.objects.update(stock=6)
        transaction.set_rollback(True)
    assert catalogue.changes() == {}

    sql("UPDATE catalogue_product SET id = 4 WHERE id = 3")
    Product.objects.filter(pk=2).update(is_hidden=True)
    assert catalogue.changes() == {3: None} | {pk: {"title": "", "stock": 5} for pk in (2, 4)}

    Product.objects.filter(pk=1).delete()
    [last] = catalogue.messages()
    assert (last["deleted"], last["fields"]) == (True, {})
    assert first["version"] < last["version"] < 2**53
    assert {each.details.key for each in stored(catalogue.channel)} == {
        f"catalogue.product:{pk}" for pk in (1, 2, 3, 4)
    }
    assert (Change.objects.count(), troubles()) == (0, [])


def test_every_kind_of_model_is_published(catalogue):
    m = catalogue.models
    catalogue.list({"catalogue.Book": ["title", "author", "tags"]})
    plain = m.Product.objects.create()
    book = m.Book.objects.create(title="Emma", author="Austen")
    assert catalogue.changes() == {book.pk: {"title": "Emma", "author": "Austen", "tags": []}}
    m.Product.objects.update(title="Sale")
    book.tags.add(m.Tag.objects.create(name="b"), m.Tag.objects.create(name="a"))
    plain.tags.add("a")
    assert catalogue.changes() == {
        book.pk: {"title": "Sale", "author": "Austen", "tags": ["a", "b"]}
    }
    m.Tag.objects.filter(name="a").delete()
    assert catalogue.changes()[book.pk]["tags"] == ["b"]
    pk = book.pk
    book.delete(keep_parents=True)
    assert catalogue.changes() == {pk: None}

    catalogue.list(
        {
            "catalogue.Bargain": [],
            "catalogue.Review": ["product"],
            "catalogue.Price": ["amount"],
            "catalogue.Tag": [],
        }
    )
    review = m.Review.objects.create(product=plain)
    m.Price.objects.create(
        region='é"', since=datetime(2026, 1, 2, 3, 4, 5, 600, UTC), amount="1.50"
    )
    price = ('é"', "2026-01-02T03:04:05.000600Z")
    assert catalogue.changes() == {str(review.pk): {"product": plain.pk}, price: {"amount": "1.50"}}
    pk = plain.pk
    plain.delete()
    m.Price.objects.all().delete()
    assert catalogue.changes() == {pk: None, str(review.pk): None, price: None}
    m.Product.tags.through.objects.all().delete()
    sql("UPDATE catalogue_tag SET name = 'B'")  # To MySQL, that is an equal key.
    assert catalogue.changes() == {"b": None, "B": {}}


@on_postgres
def test_truncate_is_seen_and_a_writer_needs_no_right_to_our_table(catalogue):
    catalogue.list(PRODUCTS)
    role = f"writer_{catalogue.database['NAME']}"
    sql(f"CREATE ROLE {role}; GRANT INSERT ON catalogue_product TO {role}; SET ROLE {role}")
    sql("INSERT INTO catalogue_product VALUES (1, 'Tea', 0, '', false); RESET ROLE")
    assert list(catalogue.changes()) == [1]
    sql("TRUNCATE catalogue_product CASCADE")
    assert catalogue.changes() == {1: None}


@on_servers
def test_an_open_transaction_holds_up_nothing_and_is_published_when_it_commits(catalogue):
    catalogue.list(PRODUCTS)
    products = catalogue.models.Product.objects
    products.bulk_create([products.model(id=pk) for pk in (1, 2)])
    with threads() as start, transaction.atomic():
        products.filter(pk=1).update(stock=1)
        start(products.filter(pk=2).update, stock=2).result(10)
        assert {pk: each["stock"] for pk, each in start(catalogue.changes).result(10).items()} == {
            1: 0,
            2: 2,
        }
    assert catalogue.changes() == {1: {"title": "", "stock": 1}}


@on_sqlite
def test_an_object_that_fails_holds_up_no_other_and_is_tried_again(catalogue, caplog):
    catalogue.list({"catalogue.Product": f"{__name__}.describe"})
    products = catalogue.models.Product.objects
    products.bulk_create([products.model(id=pk, stock=pk - 1) for pk in (1, 2, 3)])
    products.update(title="again")
    sql(
        "INSERT INTO reliable_pubsub_change (channel, model, via, object_key, noted_at) VALUES "
        "('catalogue', 'catalogue.product', 'no_such_field', '[9]', 0), "
        "('catalogue', 'catalogue.product', '', '[\"a former kind of key\"]', 0)"
    )

    assert catalogue.changes() == {2: {"share": 10}, 3: {"share": 5}}
    [text] = troubles()
    assert "2 changes can't be published, such as catalogue.product [1]: ZeroDivisionError" in text
    assert "ZeroDivisionError" in caplog.text

    Change.objects.exclude(object_key="[1]").delete()
    products.filter(pk=1).update(stock=5)
    Change.objects.filter(attempts=0).delete()
    Change.objects.update(due=notes.BACKFILL + 1)
    assert (catalogue.changes(), troubles()) == ({1: {"share": 2}}, [])


@on_sqlite
def test_a_slow_function_makes_smaller_portions(catalogue, monkeypatch):
    catalogue.list({"catalogue.Product": f"{__name__}.describe"})
    monkeypatch.setattr("reliable_pubsub.changes.feed.MOST_SECONDS", 0.05)
    while_describing.append(lambda product: time.sleep(0.06))
    products = catalogue.models.Product.objects
    products.bulk_create([products.model(id=pk, stock=1) for pk in (1, 2, 3)])

    found = catalogue.messages()

    assert [each["pk"] for each in found] == [1, 2, 3]
    assert len({each["version"] for each in found}) == 3


@on_postgres
def test_a_sweeper_that_was_replaced_while_it_loaded_publishes_no_stale_state(catalogue):
    catalogue.list({"catalogue.Product": f"{__name__}.describe"})
    products = catalogue.models.Product.objects
    products.create(id=1, stock=1)

    def overtake(product):
        while_describing.clear()
        products.update(stock=2)
        with threads() as start:
            start(bursts.sweep, get_config().select()).result(10)

    while_describing.append(overtake)
    slow = Sweeper(connection.alias, get_config().select())
    slow.take_seats()
    slow.work_until_done()

    assert not slow.has_seats
    assert catalogue.changes() == {1: {"share": 5}}


@on_sqlite
@pytest.mark.own_redis
def test_changes_outlast_an_outage_and_a_clock_that_goes_back(catalogue, redis, monkeypatch):
    catalogue.list(PRODUCTS, GROUPS=["copy"])
    products = catalogue.models.Product.objects
    products.create(id=1)
    [before] = catalogue.messages()
    redis.stop()
    products.update(stock=7)
    assert bursts.sweep(get_config().select()).errors
    redis.start()
    redis.flush()
    monkeypatch.setattr(feeder.feeds, "time", type("Clock", (), {"time_ns": lambda: 0}))

    [after] = catalogue.messages()

    assert len(stored("catalogue")) == 2
    assert (after["fields"]["stock"], after["version"]) == (7, before["version"] + 1)


@on_sqlite
def test_a_sweeper_keeps_the_changes_of_a_model_that_only_a_newer_release_lists(catalogue):
    catalogue.list(PRODUCTS)
    catalogue.models.Product.objects.create(id=1)
    catalogue.configure({"catalogue.Tag": []})
    assert catalogue.changes() == {}

    catalogue.configure(PRODUCTS)
    Change.objects.update(due=notes.BACKFILL + 1)
    assert list(catalogue.changes()) == [1]


@on_sqlite
def test_health_tells_of_changes_that_nobody_sweeps(catalogue):
    catalogue.list(PRODUCTS)
    catalogue.models.Product.objects.create()
    assert troubles() == []
    Change.objects.update(noted_at=time.time() - 3600)
    [text] = troubles()
    assert "a change has waited" in text


@on_sqlite
def test_a_broadcast_channel_takes_changes_to_its_listeners(catalogue):
    catalogue.list(PRODUCTS, BROADCAST=True)
    with closing(listen("catalogue")) as messages:
        catalogue.models.Product.objects.create(id=1, title="Tea")
        sweep()
        assert next(messages).data["fields"]["title"] == "Tea"
    with pytest.raises(CommandError, match="no group to fill"):
        pubsub("backfill", "catalogue")
