"""The subcommands of `manage.py pubsub`. Each module registers its own."""
