"""Settings for one process, from the JSON that the run puts in its environment."""

import json
import os

CHAOS = json.loads(os.environ["CHAOS_CONFIG"])
CHANNEL = "prices"

SECRET_KEY = "chaos"
INSTALLED_APPS = ["reliable_pubsub"]
CACHES = {
    "default": {"BACKEND": "django.core.cache.backends.locmem.LocMemCache"},
    "pubsub": CHAOS["cache"],
}
# With so long a history, no listener is outrun, and only a loss of data excuses Missed.
RELIABLE_PUBSUB = {
    "GROUP": "shop",
    "CHANNELS": {CHANNEL: {"BROADCAST": True, "OUTBOX": False, "HISTORY": 1_000_000}},
}
