"""The monitor sees what hooks cannot, and the job never depends on it."""

import os
import shutil
import signal
from pathlib import Path

import pytest
from live_jobs import (
    DEADLINE,
    EXHAUST,
    monitors,
    of_type,
    python,
    started,
)

from waiting import eventually, has_ended, state_of

INLINE_OPENS = r"""
#include <sys/syscall.h>
#include <unistd.h>
int main(void) {
  for (int i = 0; i < 5; ++i) {
    long call = SYS_open;
    __asm__ volatile("syscall" : "+a"(call) : "D"("/dev/zero"), "S"(0) : "rcx", "r11", "memory");
  }
  char byte;
  return write(1, "\n", 1) != 1 || read(0, &byte, 1) < 0;
}
"""

BUSY = """
import os, socket, sys, threading
def churn():
    while not done:
        with open(os.devnull), socket.socket():
            for fd in os.pipe(): os.close(fd)
done = False
threads = [threading.Thread(target=churn) for _ in range(3)]
for thread in threads: thread.start()
print()
sys.stdin.read()
done = True
"""


def preloaded(tracer, *job, **options):
    return started(tracer, *job, env=tracer.environment(preload=True), **options)


def the_monitor(tracer):
    (pid,) = eventually(lambda: monitors(tracer))
    return pid


def await_listings(tracer, count):
    """Waits for that many more looks at the job. The monitor's file is quick to read by itself."""
    (file,) = tracer.folder.glob(f"*/*-monitor-{the_monitor(tracer)}-*")

    def listings():
        return tracer.gputrace("dump", file).stdout.count(" fd-listing ")

    wanted = listings() + count
    eventually(lambda: listings() >= wanted)


def gaps(tracer):
    return " ".join(tracer.report()["gaps"])


def test_one_is_started_for_many_processes(tracer):
    job = "for i in 1 2 3 4 5 6 7 8; do env true & done; wait"
    assert tracer.trace("sh", "-c", job, mode="preload").stderr == ""
    monitor = the_monitor(tracer)
    eventually(lambda: has_ended(monitor))
    assert monitors(tracer) == [monitor]
    assert gaps(tracer) == ""


def test_it_is_detached_and_holds_nothing_of_the_job(tracer):
    code = """
import os, sys
try: os.waitpid(-1, os.WNOHANG)
except ChildProcessError: print('no child')
os.closerange(1, 1000)
sys.stdin.read()
os._exit(0)
"""
    read, write = os.pipe()
    with preloaded(tracer, *python(code), pass_fds=[write]) as job, open(read) as extra:
        os.close(write)
        assert (job.stdout.read(), job.stderr.read(), extra.read()) == ("no child\n", "", "")
        monitor = the_monitor(tracer)
        assert not has_ended(monitor)
        assert os.getsid(monitor) == monitor
        assert os.readlink(f"/proc/{monitor}/cwd") == "/"
        assert os.readlink(f"/proc/{monitor}/fd/0") == os.devnull
        assert "libgputrace" not in Path(f"/proc/{monitor}/maps").read_text()


def test_it_ends_with_the_last_process_even_if_that_is_killed(tracer):
    code = "import os\nif os.fork() == 0: print(os.getpid()); os.read(0, 1)"
    with preloaded(tracer, *python(code)) as job:
        orphan = int(job.stdout.readline())
        assert job.wait(DEADLINE) == 0
        await_listings(tracer, 1)
        monitor = the_monitor(tracer)
        os.kill(orphan, signal.SIGKILL)
        eventually(lambda: has_ended(monitor))
    records = tracer.records()
    assert [record["pid"] for record in of_type(records, "ended")] == [job.pid, orphan]
    assert records[-1]["type"] == "monitor-end"


def test_it_samples_memory_that_no_call_shows(tracer):
    with preloaded(tracer, *python("kept = b'x' * (64 << 20); print(); input()")) as job:
        job.stdout.readline()
        await_listings(tracer, 2)
        assert "still running" in gaps(tracer)
        job.communicate("\n", DEADLINE)
    assert 64 << 20 <= tracer.report()["processes"][0]["sampled_peak"]["anonymous"] < 128 << 20


def test_it_takes_a_snapshot_at_a_failure(tracer):
    # A failure waits only so long, so on a loaded machine it may take several.
    code = f"""
import sys
for _ in sys.stdin:
    try: exec({EXHAUST!r})
    except OSError: print()
"""

    def snapshots():
        print(file=job.stdin, flush=True)
        job.stdout.readline()
        return [r for r in of_type(tracer.records(), "fd-listing") if r["at_failure"]]

    with preloaded(tracer, *python(code)) as job:
        snapshot = eventually(snapshots)[0]
    assert (snapshot["pid"], snapshot["ranges"]) == (job.pid, bytes([0, 64]).hex())
    named = [r["fd"] for r in of_type(tracer.records(), "fd-name") if r["time"] == snapshot["time"]]
    assert named == list(range(64))


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stopped"])
def test_a_lost_monitor_is_a_gap_and_holds_nothing_up(tracer, number):
    with preloaded(tracer, *python("input()\n" + EXHAUST)) as job:
        monitor = the_monitor(tracer)
        os.kill(monitor, number)
        try:
            eventually(lambda: state_of(monitor) in "TXZ")
            assert "Too many open files" in job.communicate("\n", DEADLINE)[1]
            report = tracer.report()
        finally:
            if number == signal.SIGSTOP:
                os.kill(monitor, signal.SIGKILL)
    assert [finding["kind"] for finding in report["findings"]] == ["fd-exhaustion"]
    assert "The monitor did not see the job to its end" in " ".join(report["gaps"])


def test_fds_from_inline_system_calls_are_untraced(tracer):
    assert tracer.call(["cc", "-xc", "-", "-o", "inline"], input=INLINE_OPENS).returncode == 0
    with preloaded(tracer, "./inline") as job:
        job.stdout.readline()
        await_listings(tracer, 3)
        job.communicate("\n", DEADLINE)
    report = tracer.report("fds", "--all")
    assert [row["untraced"] for row in report["resources"]] == [5]
    untraced = [(item["key"], item["name"]) for item in report["items"] if item["untraced"]]
    assert untraced == [(fd, "/dev/zero") for fd in range(3, 8)]
    assert "5 untraced fds" in " ".join(report["gaps"])


def test_a_busy_job_has_no_untraced_fds(tracer):
    with preloaded(tracer, *python(BUSY)) as job:
        job.stdout.readline()
        await_listings(tracer, 10)
        job.communicate("", DEADLINE)
    (row,) = tracer.report("fds")["resources"]
    assert row["acquired"] > 100
    assert (row["untraced"], row["live"]) == (0, 3)


def test_more_processes_than_the_monitor_may_have_fds(tracer):
    job = "exec 3<&0; for i in $(seq 40); do read line <&3 & done; echo; wait"
    command = ["prlimit", "--nofile=32", tracer.command, "run", "sh", "-c", job]
    with started(tracer, *command) as run:
        run.stdout.readline()
        eventually(lambda: len({r["pid"] for r in of_type(tracer.records(), "sample")}) > 40)
        run.communicate("", DEADLINE)
    assert {process["end"]["how"] for process in tracer.report()["processes"]} == {
        "exited",
        "replaced",
    }


@pytest.mark.parametrize("mode", ["run", "preload"])
def test_it_can_be_turned_off(tracer, mode):
    tracer.trace("true", mode=mode, env={"GPUTRACE_MONITOR": "off"})
    assert "GPUTRACE_MONITOR turned it off" in gaps(tracer)
    assert monitors(tracer) == []


def test_a_library_without_its_command_says_so_once(tracer, tmp_path):
    tracer.library = Path(shutil.copy(tracer.library, tmp_path))
    result = tracer.trace("sh", "-c", "env true; env true", mode="preload")
    (line,) = result.stderr.splitlines()
    assert "no monitor" in line
    assert "not beside the library" in gaps(tracer)


def test_pid_1_starts_none_but_run_below_it_is_one(tracer, isolated):
    container = [*isolated, "unshare", "--pid", "--fork", "--mount-proc"]
    tracer.trace("true", mode="preload", prefix=container)
    assert "pid 1 and subreapers start none" in gaps(tracer)
    assert monitors(tracer) == []
    job = ["sh", "-c", '"$0" run true; exit', tracer.command]
    tracer.trace(*job, mode="preload", prefix=container)
    assert of_type(tracer.records(), "monitor-end")
