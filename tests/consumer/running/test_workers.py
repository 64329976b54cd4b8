import threading
import time

from reliable_pubsub.consumer.running.workers import Workers


def test_a_serving_thread_sees_its_condition_though_another_took_its_wake_up(project):
    """The main thread and the one that exits after a hang both serve."""
    workers = Workers(None, 1, None, on_start=None, on_news=None)
    for _ in range(5):
        waiting, done = threading.Event(), threading.Event()

        def until(waiting=waiting, done=done):
            waiting.set()
            return done.is_set()

        thread = threading.Thread(target=workers.serve, args=[until], daemon=True)
        thread.start()
        waiting.wait()
        workers.interrupt()
        workers.serve(until=iter([False, True]).__next__)
        busy_until = time.monotonic() + 0.02  # Keeps the GIL past the other thread's time-out.
        while time.monotonic() < busy_until:
            pass
        done.set()

        thread.join(10)

        assert not thread.is_alive()
