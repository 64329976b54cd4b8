"""
What becomes of a message that did not succeed: a retry, a wait, a pause or a dead letter.

The record of an attempt, retry delays, the breaker, and telling the log and the observers belong
here. Nothing here calls a receiver or Redis: the verdict is a `Failure`, which `fetching/` sends.
"""
