"""
The process behind `run_consumer`.

`loop.py` is a consumer's life from top to bottom, and puts these folders together. Each imports
only those below it:

- `supervising/` stops or replaces a consumer that hangs, crashes or grows.
- `running/` calls the receivers.
- `fetching/` decides what to ask Redis for, and which message starts next.
- `failures/` decides what becomes of a message that did not succeed.
- `deploys/` decides which receivers a message is owed to.

docs/internals/code.md lists the threads, and follows one message through them.
"""
