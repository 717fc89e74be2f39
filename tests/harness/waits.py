"""Waits that hold on a slow or busy machine. A bound here only tells a hang from an answer."""

import time

PATIENCE = 120
PATIENT = {"timeout_seconds": 200, "compile_timeout_seconds": 200}  # For a call's fields.


def wait_until(condition, what=None, seconds=PATIENCE):
    """Returns the first true result of condition()."""
    deadline = time.monotonic() + seconds
    pause = 0.01
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what or condition}"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.5)
    return result


def with_growing_timeout(attempt, first=0.5, last=32):
    """Calls attempt(seconds), with four times the seconds for as long as an assertion fails.

    For a test in which something must have happened before a timeout or an expiry fires: how long
    that takes depends on the machine, but a real fault fails at any length.
    """
    seconds = first
    while seconds * 4 <= last:
        try:
            return attempt(seconds)
        except AssertionError:
            seconds *= 4
    return attempt(seconds)
