"""Runs the examples of the two pages on tasks, in the project that the README leaves."""

import re
import sys
import textwrap

import django
import pytest

from tests.scenarios.test_snippets import migrated, site, template, terminal  # noqa: F401
from tests.support.example import ROOT, blocks, environment
from tests.support.project import Running
from tools.testbed.waiting import wait_for

TASKS, CELERY = "docs/how-to/tasks.md", "docs/how-to/moving-from-celery.md"
CELERY_OPTIONS = ["-Q", "mail", "-P", "solo", "--without-mingle", "--without-gossip"]
NOTING_MAIL = """
    # mysite/settings.py
    EMAIL_BACKEND = "django.core.mail.backends.console.EmailBackend"
"""


@pytest.fixture
def reader(site):  # noqa: F811
    if "MAILERS" not in (site.directory / "mysite/settings.py").read_text():  # Before Django 6.1.
        site.append("mysite/settings.py", NOTING_MAIL)
    return site


def follow(site, sources):  # noqa: F811
    """Add the blocks that name a file to it, and return the others."""
    for source in sources:
        if django.VERSION < (6, 0):
            source = source.replace("from django.tasks", "from django_tasks")
        if source.startswith("# "):
            site.append(source.split()[1], source)
    return [each for each in sources if not each.startswith("# ")]


def test_the_page_on_tasks(reader):
    [enqueuing] = follow(reader, blocks(TASKS, "python"))
    output = reader.python(
        "from shop.tasks import *\n"
        + enqueuing
        + textwrap.dedent("""
            from unittest.mock import patch
            assert result.status == "READY"
            burst()
            assert send_welcome.get_result(result.id).return_value == 1

            reminder = send_reminder.enqueue("bo@example.com")
            with patch("shop.tasks.send_mail", side_effect=OSError):
                for _ in range(5):
                    call_command("pubsub", "retry", "now", "tasks:shop:default", "--all")
                    burst()
            reminder.refresh()
            print([each.exception_class.__name__ for each in reminder.errors], reminder.status)
        """)
    )
    assert "To: ada@example.com" in output
    assert "['Retry', 'Retry', 'Retry', 'Retry', 'OSError'] FAILED" in output

    consumers, watching = blocks(TASKS, "sh")
    output = reader.run(watching + consumers.replace("\n", " --burst\n") + "python manage.py test")
    assert re.search(r"shop.tasks.send_reminder +default +0 +1\n", output)
    assert output.count("To: bo@example.com") == 1
    assert re.search(r"Ran 1 test.*\n\nOK\n", output)


def test_moving_from_celery_with_a_worker_of_its_own(reader, redis):
    pytest.importorskip("redis", "6.4")  # Celery itself takes no older redis-py.
    [before] = follow(reader, blocks(CELERY, "python"))
    [forwarding] = re.findall(r"(?ms)^   ```python\n(.*?)^   ```", (ROOT / CELERY).read_text())
    follow(reader, [textwrap.dedent(forwarding)])
    reader.append(
        "mysite/celery.py",
        """
        import os
        from celery import Celery

        os.environ.setdefault("DJANGO_SETTINGS_MODULE", "mysite.settings")
        app = Celery(broker="redis://localhost:6379/5")
        app.autodiscover_tasks()
        """,
    )
    # The old release, whose message waits in Celery's queue while the new one is deployed.
    old_release = f"import mysite.celery\nexec({before!r}, {{'__name__': 'shop.tasks'}})"
    reader.python(old_release)

    worker = Running(
        [sys.executable, "-m", "celery", "-A", "mysite.celery", "worker", *CELERY_OPTIONS],
        reader.directory / "celery.log",
        cwd=reader.directory,
        env=environment(**reader.terminal.variables),
    )
    try:
        consumer = reader.start("python manage.py run_consumer")
        reader.python("""
            from shop.checkout import *
            check_out("bo@example.com")
            later = send_tomorrow("cy@example.com")
            assert send_receipt.get_result(later.id).status == "READY"
            assert cancel("tasks:shop:mail", later.id)
        """)
        wait_for(lambda: consumer.output.count("\nTo: ") >= 2, 60, "both receipts")
    finally:
        worker.kill()
        print(worker.output)
    assert sorted(re.findall(r"\nTo: (\w+)@", consumer.output)) == ["ada", "bo"]
