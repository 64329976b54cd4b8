"""Settings for one process, from the JSON that the chaos run puts in its environment."""

import json
import os

from tools.chaos.scenarios import LEASE

CHAOS = json.loads(os.environ["CHAOS_CONFIG"])

SECRET_KEY = "chaos"
INSTALLED_APPS = ["reliable_pubsub", "tools.chaos.project"]
DATABASES = {"default": CHAOS["database"]} if "database" in CHAOS else {}
if DATABASES and "life" in CHAOS:  # So that the run can tell which process sweeps.
    DATABASES["default"]["OPTIONS"] = {"application_name": f"{CHAOS['name']}.{CHAOS['life']}"}
CACHES = {
    "default": {"BACKEND": "django.core.cache.backends.locmem.LocMemCache"},
    "pubsub": CHAOS["cache"],
}
RELIABLE_PUBSUB = {
    "CHANNELS": CHAOS["channels"],
    "LEASE": LEASE,
    "DEFAULTS": {"RETRY_DELAY": 0.1, "RETRY_MAX_DELAY": 1, "OUTBOX": bool(DATABASES)},
}
if "group" in CHAOS:
    RELIABLE_PUBSUB["GROUP"] = CHAOS["group"]
