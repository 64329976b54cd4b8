"""The subcommands of `manage.py pubsub`. Each module registers its own."""

from types import ModuleType

FURTHER_SUBCOMMANDS: list[ModuleType] = []  # Layers above add theirs. Each has a register().
