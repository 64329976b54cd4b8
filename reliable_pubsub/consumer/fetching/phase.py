"""The stages of a consumer's life, in their order."""

import enum


class Phase(enum.IntEnum):
    JOINING = enum.auto()  # It registers with its groups, and fetches nothing yet.
    RUNNING = enum.auto()
    STOPPING = enum.auto()  # It starts no more messages, and finishes the running ones.
    LEAVING = enum.auto()  # It sends its last news, and gives up its leases.
