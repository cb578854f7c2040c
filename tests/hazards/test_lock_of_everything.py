"""mlockall locks the job's memory, and the tracer's does not count against `ulimit -l`."""

import bisect
import errno
import re
import sys

import pytest

from tracing import only_alarm

CURRENT, FUTURE, ON_FAULT = 1, 2, 4
# The loader's own records of one more library, in KiB.
LOADERS_SHARE = 16


@pytest.fixture
def limited(isolated):
    """With a small window too, so that the trace moves to another while everything is locked."""
    script = 'ulimit -l "$0" && ulimit -v 1000000 && exec setarch -R "$@"'
    return lambda kib: [*isolated, "sh", "-c", script, str(kib)]


@pytest.mark.parametrize(
    "arguments",
    [[CURRENT], [FUTURE], [CURRENT | FUTURE], [CURRENT | FUTURE | ON_FAULT], [CURRENT, "syscall"]],
    ids=str,
)
@pytest.mark.parametrize("start", ["", "dormant"])
def test_it_locks_what_it_does_untraced(jobs, limited, arguments, start):
    options = {"prefix": limited(4096), "GPUTRACE_START": start}
    plain = jobs.untraced("locks_everything", *arguments, **options)
    locked, resident, more = map(int, plain.stdout.split())
    traced = list(map(int, jobs.succeeds("locks_everything", *arguments, **options).split()))
    assert 0 <= traced[0] - locked <= LOADERS_SHARE
    assert traced[1] == resident
    assert 0 <= (more - traced[2]) * 4 <= LOADERS_SHARE
    if not start:
        assert jobs.calls()["dup"] == 600_000


def test_at_the_least_limit_that_will_do(jobs, limited):
    def status(run, kib):
        return run(
            "locks_everything", CURRENT | FUTURE, prefix=limited(kib), ONLY_LOCK=1
        ).returncode

    limits = range(1024, 8192, 4)
    least = limits[bisect.bisect(limits, False, key=lambda kib: status(jobs.untraced, kib) == 0)]
    assert status(jobs.traced, least) == 0
    assert status(jobs.traced, least - 2 * LOADERS_SHARE) == errno.ENOMEM
    finding = only_alarm(jobs.tracer.report(), "limit", "locked-memory")
    counted = re.search(r"whole address space of ([\d.]+) MiB", finding["evidence"][0])
    assert float(counted[1]) == pytest.approx(least / 1024, abs=0.1)


def test_ctypes_gets_the_hook_from_libc_itself(jobs):
    script = """if True:
        from ctypes import CDLL, c_void_p, cast
        print(len({cast(CDLL(name).mlockall, c_void_p).value for name in (None, "libc.so.6")}))
    """
    assert jobs.unchanged(sys.executable, "-c", script) == "1\n"
