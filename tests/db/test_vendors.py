"""A database that can't run our SQL is refused by a system check."""

import pytest
from django.db import connections

from reliable_pubsub.checks import check_settings
from tests.support.shop import connected, on_sqlite


def refusals():
    return [each.msg for each in check_settings() if each.id == "reliable_pubsub.E011"]


@on_sqlite
@pytest.mark.parametrize("vendor", ["oracle", "microsoft"])
def test_another_vendor_is_an_error_only_where_we_would_write(shop, other, monkeypatch, vendor):
    monkeypatch.setattr(connections[other], "vendor", vendor)
    assert refusals() == []

    for options in ({}, {"OUTBOX": False, "DB_LOG": True}):
        shop.configure({"orders": options}, DATABASE=other)
        [text] = refusals()
        assert "DATABASES['other']" in text and vendor in text

    shop.configure({"orders": {"OUTBOX": False}}, DATABASE=other)
    assert refusals() == []


def test_the_supported_vendors_pass(shop):
    assert refusals() == []


def test_a_project_without_a_database_passes(project):
    with connected("default", {}):
        assert refusals() == []
