"""Waiting for a condition, so that no test depends on the machine's speed."""

import inspect
import time


def wait_until(condition, timeout=30):
    """Call `condition` until it returns something true, and return that."""
    deadline = time.monotonic() + timeout
    pause = 0.005
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"still {result!r} after {timeout} s: {_describe(condition)}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return result


def _describe(condition):
    return inspect.getsource(condition).strip() if inspect.isfunction(condition) else repr(condition)
