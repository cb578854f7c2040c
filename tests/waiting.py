"""Waits for what other processes do."""

import time
from pathlib import Path


def eventually(condition, seconds=120, pause=0.01):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(pause)
    return result


def state_of(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
    except (FileNotFoundError, ProcessLookupError):
        return "X"


def has_ended(pid):
    return state_of(pid) in "XZ"


def await_monitor(tracer):
    """A detached one ends after its job, and much later on an emulated machine."""
    eventually(lambda: any(each["type"] == "monitor-end" for each in tracer.records()), 300, 0.1)
