import io
import re
from html import unescape

import pytest
from django.contrib.auth.models import User
from django.core.management import call_command
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from reliable_pubsub.admin import tables
from reliable_pubsub.content.records import Entry
from reliable_pubsub.models import OutboxMessage, ProcessedMessage
from reliable_pubsub.outbox.tables import rows as outbox
from tests.support.admin import APP, HOSTILE, SHOWN, staff, text_of

pytestmark = pytest.mark.django_db


@pytest.fixture(params=[ProcessedMessage, OutboxMessage])
def model(request):
    ids, now = ["Old one", "old one", "old one too", *map(str, range(10)), HOSTILE], timezone.now()
    outbox.add(connection, "orders", [Entry(each, f"body {each}".encode()) for each in ids])
    ProcessedMessage.objects.bulk_create(
        ProcessedMessage(
            channel="orders",
            group="main",
            message_id=each,
            payload=f"body {each}",
            attempt=1,
            published_at=now,
            processed_at=now,
        )
        for each in ids
    )
    return request.param


@pytest.fixture
def url(model):
    return f"{APP}{model._meta.model_name}/"


@pytest.fixture
def viewer(model):
    return staff(f"view_{model._meta.model_name}")


def test_a_search_finds_exactly_its_id_and_in_the_log_through_the_index(model, url, viewer):
    with CaptureQueriesContext(connection) as queries:
        rows = viewer.get(url, {"q": "old one"}).context["cl"].result_list

    assert [row.message_id for row in rows] == ["old one"]
    ours = [each["sql"] for each in queries if model._meta.db_table in each["sql"]]
    assert len(ours) == 2
    for sql in ours if model is ProcessedMessage else ():  # An index would slow every publish().
        plan = connection.cursor().execute(f"EXPLAIN QUERY PLAN {sql}").fetchall()
        assert "(message_id=?)" in repr(plan)


def test_a_list_neither_counts_every_row_nor_reads_bodies(model, url, viewer, monkeypatch):
    monkeypatch.setattr(tables, "MOST_LISTED", 10)

    response = viewer.get(url)

    listed = response.context["cl"]
    assert listed.result_count == 10
    assert "The newest 10." in text_of(response)
    assert listed.result_list[0].message_id == HOSTILE
    assert listed.result_list[0].get_deferred_fields() & {"body", "payload"}


def test_ids_and_bodies_stay_text(model, url, viewer):
    detail = viewer.get(f"{url}{model.objects.latest('pk').pk}/change/")

    assert "body <img src=x" in unescape(detail.text)
    for page in (viewer.get(url), detail):
        assert SHOWN in unescape(page.text)
        assert not any(raw in page.text for raw in ("<img src=x", "\x1b", "\u202e"))


def test_not_even_a_superuser_can_change_a_row(model, url):
    client, pk = Client(), model.objects.latest("pk").pk
    client.force_login(User.objects.create_superuser("root"))
    before = list(model.objects.values())

    for page in ("add/", f"{pk}/change/", f"{pk}/delete/"):
        assert client.post(url + page, {"post": "yes", "channel": "x"}).status_code == 403
    client.post(url, {"action": "delete_selected", "_selected_action": pk, "post": "yes"})

    assert list(model.objects.values()) == before
    assert staff("view_dashboard").get(url).status_code == 403


@pytest.mark.parametrize("flags", [[], ["--all"]])
def test_dumpdata_passes_over_the_dashboard_which_has_no_table(flags):
    output = io.StringIO()
    call_command("dumpdata", "reliable_pubsub", *flags, stdout=output)
    assert output.getvalue().strip() == "[]"


def test_times_have_seconds_and_a_zone(url, viewer, settings):
    settings.TIME_ZONE = "Asia/Tokyo"
    assert re.search(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d JST", viewer.get(url).text)


def test_an_empty_search_says_which_channels_are_logged(settings):
    settings.RELIABLE_PUBSUB = {"CHANNELS": {"orders": {"DB_LOG": True}, "mail": {}}}
    page = staff("view_processedmessage").get(f"{APP}processedmessage/", {"q": "x"})
    assert "Only channels with DB_LOG are logged: orders." in text_of(page)
