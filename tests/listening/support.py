from reliable_pubsub import Missed
from reliable_pubsub.broker.scripts import base_key

CHANNELS = {"prices": {"BROADCAST": True}, "news": {"BROADCAST": True}, "orders": {}}
PATIENCE = 20

# For a process of the project. It notes each message, and each Missed.
LISTENING = """
    from app.receivers import *

    messages = listen("prices")
    print("Listening", flush=True)
    while True:
        try:
            note(next(messages))
        except Missed:
            note(event="missed")
"""


def take(listener, count):
    messages = [listener.get(timeout=PATIENCE) for _ in range(count)]
    assert None not in messages
    return messages


def data(listener, count):
    return [each.data for each in take(listener, count)]


def until(listener, last):
    """Return the data up to `last`, with "missed" for each Missed."""
    found = []
    while found[-1:] != [last]:
        try:
            found += data(listener, 1)
        except Missed:
            found.append("missed")
    return found


def key(name):
    return f"{base_key('prices')}:{name}"


def start_listening(project):
    project.write("listening.py", LISTENING)
    process = project.start("shell", "-v", "0", "-c", "import listening")
    process.wait_for_output("Listening")
    return process
