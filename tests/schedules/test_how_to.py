"""Follows docs/how-to/schedules.md, in the project that the README leaves."""

import django

from tests.scenarios.test_snippets import how_to, migrated, site, template, terminal  # noqa: F401


def test_the_pages_project_passes_its_test_and_shows_its_ticks(site):  # noqa: F811
    site.follow(how_to("schedules"))
    if django.VERSION < (6, 0):
        tasks = site.directory / "shop/tasks.py"
        tasks.write_text(tasks.read_text().replace("django.tasks", "django_tasks"))

    output = site.run(
        """
        python manage.py test shop
        python manage.py run_consumer --burst
        python manage.py pubsub ticks
        """
    )

    assert output.count("Refreshing the index for") == 10
    assert "0 3 * * * (UTC)  task shop.tasks.report" in output
    assert "not started" not in output
