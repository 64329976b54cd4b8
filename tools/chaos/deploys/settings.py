"""Settings for one process, from the JSON that the run puts in its environment."""

import json
import os

from tools.chaos.deploys.releases import CHANNELS, RELEASES

CHAOS = json.loads(os.environ["CHAOS_CONFIG"])
_EVENTS = [f"tools.chaos.deploys.events.{name}" for name in RELEASES[CHAOS["release"]].events]

SECRET_KEY = "chaos"
INSTALLED_APPS = ["reliable_pubsub", "tools.chaos.deploys"]
DATABASES = {"default": CHAOS["database"]}
CACHES = {
    "default": {"BACKEND": "django.core.cache.backends.locmem.LocMemCache"},
    "pubsub": CHAOS["cache"],
}
RELIABLE_PUBSUB = {
    "GROUP": "shop",
    "CHANNELS": {name: options | {"EVENTS": _EVENTS} for name, options in CHANNELS.items()},
    "DEFAULTS": {"RETRY_DELAY": 0.1, "RETRY_MAX_DELAY": 1, "MAX_ATTEMPTS": 1000},
}
