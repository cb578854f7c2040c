"""The library takes no fd, and loses no call that returned."""

import signal
import sys
from pathlib import Path

import pytest

WRITERS = 4
# Enough for the log to leave several small windows.
MANY_CALLS = 1_600_000
# Where a distribution raises the limit to a million or more, reaching it takes gigabytes.
MOST_MAPPINGS = 1 << 21


@pytest.mark.parametrize("monitor", ["off", "on"])
def test_fd_limit_comes_after_as_many_opens(jobs, monitor):
    assert jobs.unchanged("fd_limit_exact", GPUTRACE_MONITOR=monitor).split() == ["61", "0", "5"]
    parent, child = jobs.tracer.report("fds")["resources"]
    assert (parent["acquired"], parent["live"]) == (61, 64)
    assert (child["inherited"], child["released"], child["acquired"]) == (64, 5, 5)


@pytest.mark.parametrize(
    "options",
    [
        "",
        "fds small-windows",
        "mappings",
        "fds mappings small-windows",
        "fds mappings small-windows forked",
    ],
)
def test_every_returned_call_survives_sigkill(jobs, tmp_path, options):
    limit = int(Path("/proc/sys/vm/max_map_count").read_text())
    if "mappings" in options and limit > MOST_MAPPINGS:
        pytest.skip(f"vm.max_map_count is {limit}")
    result = jobs.traced("killed_writer", MANY_CALLS, *options.split())
    assert (result.returncode, result.stderr) == (-signal.SIGKILL, "")

    returned = int.from_bytes((tmp_path / "returned").read_bytes(), sys.byteorder)
    calls = jobs.calls()
    # Each thread may have been killed between a record and its own count.
    assert MANY_CALLS <= returned <= calls["dup3"] <= returned + WRITERS
    report = jobs.tracer.report("fds")
    opened = 61 if "fds" in options else 1
    assert sum(row["acquired"] for row in report["resources"]) == calls["dup3"] + opened
    assert jobs.gaps() == []
