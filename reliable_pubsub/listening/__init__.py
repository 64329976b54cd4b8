"""
listen() and alisten(): every process reads a BROADCAST channel for itself.

A process has one feed for each channel, which reads pages from Redis and decodes them once. A
listener is only a place among those pages. The core imports nothing from here.
"""

from .listeners import AsyncListener, Listener, alisten, listen

__all__ = ["AsyncListener", "Listener", "alisten", "listen"]
