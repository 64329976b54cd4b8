SECRET_KEY = "tests"
INSTALLED_APPS = ["reliable_pubsub"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}
