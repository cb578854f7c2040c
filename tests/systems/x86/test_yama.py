"""An ordinary user under Yama's ptrace_scope 1, as on Ubuntu: only ancestors may read a process."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

from systems import DEADLOCKS, LEAKS, assert_blames, assert_deadlock, await_finding
from tracing import only_alarm
from waiting import await_monitor

USER = ["setpriv", "--reuid=1234", "--regid=1234", "--clear-groups"]
both_modes = pytest.mark.parametrize("mode", ["run", "preload"])


@pytest.fixture(autouse=True)
def yama():
    scope = Path("/proc/sys/kernel/yama/ptrace_scope")
    before = scope.read_text()
    scope.write_text("1")
    yield
    scope.write_text(before)


def run_as_user(job, text, mode):
    source = job.write(text)
    plain = job.tracer.call([*USER, sys.executable, source])
    traced = job.tracer.trace(sys.executable, source, prefix=USER, mode=mode)
    assert traced.returncode == plain.returncode, traced.stderr
    await_monitor(job.tracer)
    return plain, job.tracer.report()


@both_modes
def test_the_keeper_is_found(job, mode):
    plain, report = run_as_user(job, LEAKS, mode)
    assert plain.returncode == 0
    assert_blames(only_alarm(report, "host-growth", "heap", "warning"), job.source, "history")
    assert report["gaps"] == []


@both_modes
def test_the_keeper_in_a_worker_is_found(job, mode):
    worker = "def work():\n" + "".join(f"    {line}\n" for line in LEAKS.splitlines())
    _, report = run_as_user(job, worker + "in_child(work)", mode)
    assert_blames(only_alarm(report, "host-growth", "heap", "warning"), job.source, "history")


@both_modes
def test_a_hang_has_its_stacks_in_another_shell_too(job, mode):
    tracer = job.tracer
    how = [tracer.command, "run"] if mode == "run" else ["env", f"LD_PRELOAD={tracer.library}"]
    command = [*USER, *how, sys.executable, job.write(DEADLOCKS)]
    with subprocess.Popen(command, env=tracer.environment(), stdout=subprocess.PIPE) as running:
        try:
            running.stdout.readline()
            await_finding(tracer, "Deadlock")
            result = tracer.call([*USER, tracer.command, "stacks"])
        finally:
            running.terminate()
    assert (result.returncode, running.returncode) == (0, -signal.SIGTERM), result.stderr
    assert "with second:" in result.stdout and "with first:" in result.stdout, result.stdout
    await_monitor(tracer)
    assert_deadlock(only_alarm(tracer.report(), "hang", "stalled"), job.source)


def test_an_attach_is_refused_with_the_reason(job):
    command = [*USER, sys.executable, job.write("print(flush=True)\ninput()")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as running:
        running.stdout.readline()
        result = job.tracer.call([*USER, job.tracer.command, "attach", running.pid])
        running.communicate(b"\n")
    assert (result.returncode, running.returncode) == (2, 0)
    assert "ptrace_scope is 1" in result.stderr
