"""
A channel's data in Redis. Each subject has a folder, with its scripts beside their caller.

lua/ has the functions that several subjects share. docs/internals/design.md describes the keys.
"""
