"""For your own machine only. SHOP_REDIS_URL and SHOP_DATABASE move the shop's data."""

import os
from pathlib import Path

SECRET_KEY = "example-only"
DEBUG = True
ROOT_URLCONF = "example_project.urls"
STATIC_URL = "static/"
TIME_ZONE = "UTC"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "reliable_pubsub",
    "example_project.shop",
]

CACHES = {
    "default": {"BACKEND": "django.core.cache.backends.locmem.LocMemCache"},
    "pubsub": {
        "BACKEND": "django_redis.cache.RedisCache",
        "LOCATION": os.environ.get("SHOP_REDIS_URL", "redis://127.0.0.1:6379/0"),
    },
}

RELIABLE_PUBSUB = {
    "GROUP": "shop",
    "MIDDLEWARE": ["example_project.shop.middleware.Language"],
    "CHANNELS": {
        # From Django, through the outbox. DB_LOG makes it one invoice for each order.
        "orders": {
            "EVENTS": [
                "example_project.shop.events.OrderPlaced",
                "example_project.shop.events.PaymentOverdue",
            ],
            "DB_LOG": True,
        },
        # Every change to a user, however it is written. Their passwords stay here.
        "accounts": {"MODELS": {"auth.User": ["username", "is_active"]}},
        # From any Redis client: PUBLISH order_notify orderId:1001,status:paid
        "order_notify": {"PLAIN_PUBSUB": True, "FORMAT": "text", "ID": ["orderId", "status"]},
        # To every web process, and from there to browsers.
        "order_status": {"BROADCAST": True},
    },
    # Whichever consumers are running, one of them enqueues this each night.
    "SCHEDULES": {
        "takings": {"CRON": "0 3 * * *", "TASK": "example_project.shop.tasks.report_takings"},
    },
}

TASKS = {"default": {"BACKEND": "reliable_pubsub.tasks.TaskBackend"}}

DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": os.environ.get("SHOP_DATABASE", Path(__file__).parent / "db.sqlite3"),
        # The site and the consumer both write, so each must wait its turn.
        "OPTIONS": {
            "transaction_mode": "IMMEDIATE",
            "timeout": 30,
            "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL",
        },
    }
}

MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]

# The consumer prints what the shop's receivers log.
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(asctime)s %(levelname)s %(message)s"}},
    "handlers": {"console": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "loggers": {"example_project": {"handlers": ["console"], "level": "INFO"}},
}
