"""Holds classes to one rule: what arrives equals what was published, or is refused."""
