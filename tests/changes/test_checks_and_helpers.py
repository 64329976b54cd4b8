import pytest
from django.core import checks

from reliable_pubsub.models import Change
from tests.changes.conftest import APP, PRODUCTS, sql
from tests.support.shop import on_sqlite


def found(**options):
    return [
        f"{each.id.removeprefix('reliable_pubsub.')} {each.msg}"
        for each in checks.run_checks(tags=["reliable_pubsub"], **options)
    ]


class NoTablesOfOurs:
    def allow_migrate(self, db, app_label, **hints):
        return app_label != "reliable_pubsub"


@pytest.mark.parametrize(
    ("options", "code", "text"),
    [
        ({"MODELS": ["catalogue.Product"]}, "E002", "must be a dict"),
        ({"MODELS": {"catalogue.Product": "__all__"}}, "E002", "a list of field names"),
        ({"MODELS": {"catalogue.Prodcut": []}}, "E020", "Did you mean 'catalogue.Product'?"),
        ({"MODELS": {"catalogue.Product": ["titel"]}}, "E020", "Did you mean 'title'?"),
        ({"MODELS": {"catalogue.Product": ["review"]}}, "E020", "neither a column nor"),
        ({"MODELS": {"catalogue.Product": "no.such"}}, "E020", "can't be imported"),
        ({"MODELS": {"catalogue.Product": "os.getpid"}}, "E020", "takes an instance"),
        ({"MODELS": {"catalogue.Reading": []}}, "E020", "a FloatField in its key"),
        ({"MODELS": {"reliable_pubsub.Timer": []}}, "E020", "this app's own"),
        ({"MODELS": {"catalogue.Tag": [], "catalogue.tag": []}}, "E020", "twice"),
        ({"MODELS": PRODUCTS, "OUTBOX": False}, "E021", "needs OUTBOX"),
        ({"MODELS": PRODUCTS, "ID": ["pk"]}, "E021", "doesn't go with ID"),
        ({"MODELS": PRODUCTS, "ORDERING_KEY": ["version"]}, "E021", "only 'model' and 'pk'"),
        ({"MODELS": PRODUCTS}, "E022", "let your routers"),
        ({"MODELS": {"auth.User": ["password"]}}, "W021", "password field of auth.user"),
    ],
)
def test_a_mistake_in_models_is_named(settings, options, code, text):
    settings.INSTALLED_APPS = [*settings.INSTALLED_APPS, APP]
    settings.DATABASE_ROUTERS = [NoTablesOfOurs()] if code == "E022" else []
    settings.RELIABLE_PUBSUB = {"REDIS": "redis://127.0.0.1:1", "CHANNELS": {"catalogue": options}}

    [message] = found()

    assert message.startswith(code)
    assert text in message


@pytest.mark.parametrize("database", ["mariadb"], indirect=True)
def test_mysqls_own_cascades_are_reported(catalogue):
    catalogue.list({"catalogue.Review": []})
    assert found(databases=["default"]) == []
    sql(
        "ALTER TABLE catalogue_review ADD FOREIGN KEY (product_id) "
        "REFERENCES catalogue_product (id) ON DELETE CASCADE"
    )
    [message] = found(databases=["default"])
    assert message.startswith("W020 Table 'catalogue_review'")


TESTS = """
    from django.core.management import call_command
    from django.db import transaction
    from django.test import SimpleTestCase, TestCase, TransactionTestCase
    from reliable_pubsub import publish
    from reliable_pubsub.testing import capture_published, drain
    from tests.changes.catalogue.models import Product

    def pks(messages):
        return [each.data["pk"] for each in messages]

    class InATransaction(TestCase):
        def test_drain_runs_the_last_state_of_what_was_not_rolled_back(self):
            with self.captureOnCommitCallbacks() as callbacks, self.assertNumQueries(2):
                Product.objects.create(id=1)
                Product.objects.update(stock=3)
            with transaction.atomic():
                Product.objects.create(id=2)
                transaction.set_rollback(True)
            [message] = drain()
            self.assertEqual((message.data["fields"]["stock"], callbacks), (3, []))
            call_command("pubsub", "backfill", "catalogue")
            [again] = drain()
            self.assertGreater(again.data["version"], message.data["version"])

        def test_a_capture_has_the_changes_of_its_own_block(self):
            Product.objects.create(id=1)
            with capture_published() as published:
                Product.objects.create(id=2)
                self.assertEqual(pks(published), [2])
                Product.objects.create(id=3)
            Product.objects.create(id=4)
            self.assertEqual((pks(published), pks(drain())), ([2, 3], [1, 4]))

    class WithFlushes(TransactionTestCase):
        def test_one(self):
            self.assertEqual(drain(), [])
            Product.objects.create(id=1)
            self.assertEqual(pks(drain()), [1])

        test_two = test_one

    class WithNoDatabase(SimpleTestCase):
        def test_the_helpers_still_work(self):
            with capture_published() as published:
                publish("catalogue", {"model": "other", "pk": 1})
            self.assertEqual((len(published), drain()), (1, []))
"""


@on_sqlite
def test_a_projects_tests_get_the_changes_with_no_redis(catalogue, project):
    catalogue.configure(PRODUCTS)
    project.write("app/tests.py", TESTS)
    assert "Ran 5 tests" in project.manage("test", "app").stderr


@on_sqlite
def test_a_capture_outside_tests_takes_no_changes(catalogue, project):
    catalogue.list(PRODUCTS)
    catalogue.models.Product.objects.create(id=1)
    project.python("""
        from reliable_pubsub.testing import capture_published
        with capture_published():
            note(None, "captured")
    """)
    assert Change.objects.count() == 1
