"""Turns data into a body and back, and refuses data that would not arrive equal. See codec.py."""
