from typing import Any

from django.apps import AppConfig
from django.core import checks
from django.core.signals import request_started
from django.utils.module_loading import autodiscover_modules

from . import changes, schedules, tasks
from .checks import check_settings
from .listening import intake
from .listening.checks import check_broadcasts
from .management import startup
from .outbox.sweeping import background
from .testing import mode


class ReliablePubSubConfig(AppConfig):
    name = "reliable_pubsub"
    verbose_name = "Reliable pub/sub"
    default_auto_field = "django.db.models.BigAutoField"

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        startup.prepare()

    def ready(self) -> None:
        mode.install(self)
        changes.install()
        tasks.install()
        schedules.install()
        checks.register(check_settings, "reliable_pubsub")
        request_started.connect(background.start_for_request)
        checks.register(check_broadcasts, "reliable_pubsub")
        request_started.connect(intake.start_for_request)
        autodiscover_modules("receivers")
