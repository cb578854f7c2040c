"""Loading the library into a running process leaves it as it was, whatever happens meanwhile."""

import itertools
import platform
import signal
from pathlib import Path

import pytest
from attaching import maps_of, status_of

from waiting import eventually

# The number of restart_syscall, and the calls that go on in it. Arm's poll keeps its own time.
RESTART_SYSCALL, RESTARTED = {
    "x86_64": ("219", ["nanosleep", "poll"]),
    "aarch64": ("128", ["nanosleep"]),
}[platform.machine()]
WOKEN_BY_SIGNAL = ["nanosleep", "sigwaitinfo", "sigsuspend", "running"]


def waiting(bench, call):
    if call == "running":
        return bench.target(bench.programs / "keeps_registers")
    job = bench.target(bench.programs / "blocked_in", call)
    await_asleep(job)
    return job


def await_asleep(job):
    """Until it is back in its own wait, with its own signal mask."""
    eventually(lambda: status_of(job.pid, "State") == "S" and not is_borrowed(job))


def is_borrowed(job):
    return int(status_of(job.pid, "SigBlk"), 16) >> (signal.SIGTERM - 1) & 1


def wake(job, call):
    if call in WOKEN_BY_SIGNAL:
        job.send_signal(signal.SIGUSR1)
    job.finish()


def signal_at(bench, step, number, **more):
    preload = bench.programs / "libsignal_at_ptrace.so"
    return {"LD_PRELOAD": preload, "SIGNAL_AT": step, "SIGNAL": int(number), **more}


@pytest.mark.parametrize("call", ["read", "poll", "epoll_wait", "lock", *WOKEN_BY_SIGNAL])
def test_the_borrowed_thread_goes_on_as_it_would_have(bench, call):
    job = waiting(bench, call)
    attach = bench.attach(job.pid)
    assert status_of(job.pid, "TracerPid") == "0"
    if call != "running":
        await_asleep(job)
    if call in RESTARTED:  # With the time that was left, not all over again.
        assert Path(f"/proc/{job.pid}/syscall").read_text().split()[0] == RESTART_SYSCALL
    wake(job, call)
    assert attach.report()["processes"][0]["end"]["how"] == "exited"
    assert "/dev/zero" in bench.opened(attach.run)


def survives_kills(bench, call, steps):
    for step in steps:
        job = waiting(bench, call)
        killed = signal_at(bench, step, signal.SIGKILL)
        attach = bench.begin_attach(job.pid, "--duration", 0, env=killed)
        attach.communicate()
        eventually(lambda job=job: not is_borrowed(job))
        if call != "running":
            await_asleep(job)
        wake(job, call)
        if attach.returncode != -signal.SIGKILL:
            return step
    return None


@pytest.mark.parametrize("call", ["nanosleep", "running"])
def test_the_command_may_be_killed_while_it_holds_a_thread(bench, call):
    assert survives_kills(bench, call, [1, 2, 3, 4, 5, 6, 7, 8, 15, 30]) is None


@pytest.mark.full
@pytest.mark.parametrize("call", ["nanosleep", "running"])
def test_the_command_may_be_killed_at_any_step(bench, call):
    assert survives_kills(bench, call, itertools.count(1)) > 30


@pytest.mark.parametrize("call", ["nanosleep", "pause"])
def test_a_signal_that_comes_meanwhile_still_interrupts_the_wait(bench, call):
    job = waiting(bench, call)
    bench.begin_attach(job.pid, env=signal_at(bench, 12, signal.SIGUSR1, SIGNAL_TARGET=job.pid))
    job.finish()


def test_a_stop_that_comes_meanwhile_is_obeyed(bench):
    job = waiting(bench, "read")
    stops = signal_at(bench, 12, signal.SIGSTOP, SIGNAL_TARGET=job.pid)
    assert "it is stopped" in bench.refusal(bench.begin_attach(job.pid, env=stops))
    eventually(lambda: status_of(job.pid, "State") == "T")
    job.send_signal(signal.SIGCONT)
    job.finish()


def test_no_library_is_loaded_where_that_is_unsafe(bench):
    allocator = {"LD_PRELOAD": bench.programs / "libown_allocator.so"}
    places = {
        "handler": "in a signal handler",
        "callback": "in a function that libc called",
        "allocator": "inside the allocator",
    }
    jobs = [bench.target(bench.programs / "stuck_in", place, env=allocator) for place in places]
    attaches = [bench.begin_attach(job.pid) for job in jobs]
    for job, attach, words in zip(jobs, attaches, places.values(), strict=True):
        assert words in bench.refusal(attach)
        assert "libgputrace" not in maps_of(job.pid)
    for job in jobs:
        assert job.ask() == "ready"
        attach = bench.attach(job.pid)
        job.finish()
        attach.report()
        assert "/dev/zero" in bench.opened(attach.run)


def test_a_child_is_never_forked_in_the_middle_of_the_load(bench):
    for _ in range(5):
        job = bench.target(bench.programs / "forks_and_loads")
        attach = bench.attach(job.pid)
        job.finish()
        attach.report()


@pytest.mark.parametrize("allocator", ["", "libown_allocator.so"])
@pytest.mark.parametrize("way", ["lazy", "now", "no_plt", "fixed"])
def test_imports_are_redirected(bench, way, allocator):
    preload = {"LD_PRELOAD": bench.programs / allocator} if allocator else {}
    job = bench.target(bench.programs / f"imports_{way}", env=preload)
    protections = [line for line in maps_of(job.pid).splitlines() if "/imports_" in line]
    attach = bench.attach(job.pid)
    assert [line for line in maps_of(job.pid).splitlines() if "/imports_" in line] == protections
    job.finish()
    report = attach.report()
    opened = [name for name in bench.opened(attach.run) if name not in ("", "/dev/null")]
    assert opened == ["/dev/zero", "/dev/full", "/dev/urandom", "/dev/random", "/dev/random"]
    (fds,) = [row for row in report["resources"] if row["resource"] == "fd"]
    assert fds["acquired"] == fds["released"]
