from example_project import settings as shop
from example_project.settings import *  # noqa: F403

INSTALLED_APPS = [*shop.INSTALLED_APPS, "example_project.dashboard"]
RELIABLE_PUBSUB = {
    "GROUP": "shop",
    "CHANNELS": {
        **shop.RELIABLE_PUBSUB["CHANNELS"],  # type: ignore[dict-item]
        "mail": {},
        "stock": {"ORDERING_KEY": ["sku"]},
    },
    "SCHEDULES": shop.RELIABLE_PUBSUB["SCHEDULES"],
}
