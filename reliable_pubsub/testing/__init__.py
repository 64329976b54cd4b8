"""Helpers for a project's own tests. They need no Redis, and work inside a test's transaction."""

from .broadcasts import lose_history
from .capture import Published, capture_published
from .helpers import deliver, drain

__all__ = ["Published", "capture_published", "deliver", "drain", "lose_history"]
