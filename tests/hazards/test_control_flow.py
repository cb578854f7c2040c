"""Forks, threads, jumps and stacks that a hook does not expect."""

import pytest
from hazard_checks import assert_opened_at, named

from tracing import alarms

THREADS = 10_000


def test_fork_while_other_threads_are_in_hooks(any_jobs):
    lines = [
        list(map(int, line.split())) for line in any_jobs.succeeds("forks_among_hooks").splitlines()
    ]
    assert len(lines) == 60
    parent, *children = any_jobs.held()
    pids = [process["pid"] for process in any_jobs.tracer.report()["processes"][1:]]
    assert [[pid, *sorted(fds)] for pid, fds in zip(pids, children, strict=True)] == lines
    assert {fds[100]["name"] for fds in children} == {"child"}
    assert sorted(parent) == [0, 1, 2]
    assert any_jobs.gaps() == []


def test_ten_thousand_short_threads(any_jobs):
    assert any_jobs.unchanged("short_threads") == "0\n"
    calls = any_jobs.calls()
    assert (calls["open"], calls["dup"], calls["close"]) == (THREADS, THREADS, 2 * THREADS)
    assert sorted(any_jobs.held()[0]) == [0, 1, 2]
    assert alarms(any_jobs.tracer.report()) == []
    assert any_jobs.gaps() == []
    # A segment for each thread would take 1 KiB.
    assert sum(path.stat().st_size for path in any_jobs.tracer.folder.glob("*/*")) < THREADS * 1024


@pytest.mark.parametrize(
    "program", ["stopped_without_a_lane", pytest.param("crowded_threads", marks=pytest.mark.full)]
)
def test_threads_that_wait_for_a_lane_lose_nothing(jobs, program):
    threads = int(jobs.succeeds(program, GPUTRACE_HEAP="all"))
    assert jobs.gaps() == []
    assert jobs.calls()["thread-exit"] == threads


@pytest.mark.parametrize("way", ["longjmp", "pthread_exit"])
def test_signal_handler_never_returns_to_the_hook(jobs, way):
    assert jobs.unchanged("jumps_out_of_hooks", way) == "done\n"
    assert_opened_at(jobs.held()[0], "after", "programs/jumps_out_of_hooks.c")
    assert jobs.gaps() == []


def test_exceptions_pass_through_hooks(any_jobs):
    output = any_jobs.unchanged("throws_through_hooks")
    assert [line.split(": ")[1] for line in output.splitlines()] == ["300"] * 4
    (fds,) = any_jobs.held()
    assert sorted(fds) == [0, 1, 2, 3]
    assert_opened_at(fds, "after", "programs/throws_through_hooks.cc")
    assert any_jobs.gaps() == []


def test_one_page_coroutine_stacks(any_jobs):
    assert any_jobs.unchanged("coroutine_stacks") == "3\n"
    assert_opened_at(any_jobs.held()[0], "kept", "programs/coroutine_stacks.c")
    assert any_jobs.calls()["creat"] == 200


def test_being_pid_1(jobs, isolated):
    prefix = [*isolated, "unshare", "--pid", "--fork", "--mount-proc"]
    output = jobs.unchanged("acts_as_init", prefix=prefix, GPUTRACE_MONITOR="on")
    assert output == "2 children, 3\n"
    processes = jobs.tracer.report()["processes"]
    assert [(each["pid"], each["end"]["status"]) for each in processes] == [(1, 0), (2, 1), (3, 2)]
    assert "orphan" in named(jobs.held()[2])
