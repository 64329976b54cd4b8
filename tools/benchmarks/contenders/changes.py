"""Saves a model's rows, with and without MODELS. Message `n` is the row whose key is `n + 1`."""

from typing import Any

from django.apps import apps
from django.core.management import call_command, execute_from_command_line

from reliable_pubsub import Message
from reliable_pubsub.signals import message_received
from tools.benchmarks.contenders.base import Contender
from tools.benchmarks.contenders.django import set_up_django
from tools.benchmarks.job import CHANNEL, GROUP, Job
from tools.benchmarks.ledger import Record
from tools.benchmarks.workload import Data


class Unlisted(Contender):
    models: dict[str, list[str]] = {}

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        channels = {CHANNEL: {"MODELS": self.models}}
        set_up_django(
            job,
            INSTALLED_APPS=[
                "django.contrib.contenttypes",
                "django.contrib.auth",
                "reliable_pubsub",
            ],
            RELIABLE_PUBSUB={"REDIS": job.url, "GROUP": GROUP, "CHANNELS": channels},
        )
        self._rows = apps.get_model("auth.Group").objects

    def prepare(self) -> None:
        call_command("migrate", verbosity=0)

    def publish_each(self, batch: list[Data]) -> None:
        for data in batch:
            self._rows.create(pk=data["n"] + 1, name=str(data["n"]))

    def consume(self, record: Record) -> None:
        def handle(message: Message[Any], **kwargs: Any) -> None:
            record({"n": message.data["pk"] - 1})

        message_received.connect(handle)
        execute_from_command_line(["manage.py", "run_consumer"])


class Listed(Unlisted):
    models = {"auth.Group": ["name"]}
