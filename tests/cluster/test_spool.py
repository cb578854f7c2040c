"""A run on a network file system is written to a local spool, which the monitor copies."""

import contextlib
import os
import shutil
import signal
import stat
import sys

import pytest
from live_jobs import EXHAUST, python, started
from other_host import elsewhere

from tracing import Tracer, only_alarm
from waiting import eventually, has_ended

# Opens /dev/NAME for each line that it is given, and answers with where its trace file lies.
STEERED = """
import os, sys
for line in sys.stdin:
    os.close(os.open('/dev/' + line.strip(), os.O_RDONLY))
    print(*{os.path.dirname(m.split()[-1]) for m in open('/proc/self/maps') if '.gtrace' in m})
"""


def ask(job, name):
    print(name, file=job.stdin, flush=True)
    return job.stdout.readline().strip()


def has_opened(tracer, name):
    return f"name=/dev/{name}" in tracer.gputrace("dump").stdout


def spooled(tracer, mode, *job):
    settings = tracer.environment(preload=mode == "preload", GPUTRACE_SPOOL="local")
    return started(
        tracer, *([tracer.command, "run", "--"] if mode == "run" else []), *job, env=settings
    )


def monitor_of(spool):
    return int(eventually(lambda: list(spool.glob("*/*-monitor-*")))[0].name.split("-")[-2])


@pytest.mark.parametrize("mode", ["run", "preload"])
def test_a_fuse_folder_is_spooled_and_the_spool_removed(tracer, fuse, tmp_path, mode):
    job = ["sh", "-c", 'cd / && TMPDIR=/nonexistent "$@"; true', "sh", *python(STEERED + EXHAUST)]
    result = tracer.trace(*job, mode=mode, prefix=fuse, input="zero\n")
    assert result.stdout.split()[1].startswith(f"{tmp_path}/local/gputrace-spool-"), result.stderr
    assert list((tmp_path / "local").iterdir()) == []
    files = list(tmp_path.glob("server/*/*"))
    assert {(path.suffix, stat.S_IMODE(path.stat().st_mode)) for path in files} == {
        (".gtrace", 0o600)
    }
    assert sum("-monitor-" in path.name for path in files) == 1
    report = tracer.report("report", "server")
    only_alarm(report, "fd-exhaustion", "burst")
    assert report["gaps"] == []


@pytest.mark.parametrize("why", ["GPUTRACE_SPOOL=off", "GPUTRACE_MONITOR=off", "pid 1"])
def test_without_a_spool_or_a_monitor_the_job_writes_directly(tracer, fuse, tmp_path, why):
    as_pid_1 = ["unshare", "--pid", "--fork", "--mount-proc"]
    prefix = [*fuse, *(as_pid_1 if why == "pid 1" else ["env", why])]
    job = ["sh", "-c", '"$@"; true', "sh", *python(STEERED)]
    result = tracer.trace(*job, mode="preload", prefix=prefix, input="zero\n")
    assert result.stdout.split()[1].startswith(str(tracer.folder)), result.stderr
    assert list((tmp_path / "local").iterdir()) == []
    assert has_opened(Tracer(tracer.command, tracer.library, tmp_path / "server"), "zero")


def test_a_spool_goes_to_a_disk_rather_than_memory(tracer, fuse, tmp_path):
    script = 'mount -t tmpfs tmpfs local && exec "$@"'
    result = tracer.trace(
        *python(STEERED), prefix=[*fuse, "sh", "-c", script, "sh"], input="zero\n"
    )
    assert result.stdout.split()[1].startswith(("/tmp/gputrace-spool-", "/var/tmp/gputrace-spool-"))


@pytest.mark.parametrize("mode", ["run", "preload"])
@pytest.mark.parametrize("unfit", ["/dev/shm", "/proc/nowhere"])
def test_an_unfit_spool_is_refused_in_one_line(tracer, isolated, mode, unfit):
    job = ["sh", "-c", '"$@"; ls /dev/shm', "sh", *python(STEERED)]
    settings = {"GPUTRACE_SPOOL": unfit}
    result = tracer.trace(*job, mode=mode, prefix=isolated, env=settings, input="zero\n")
    assert result.stderr.count(f"gputrace: no spool: {unfit} is not a writable folder") == 1
    (written,) = result.stdout.split()
    assert written.startswith(str(tracer.folder))


def test_a_local_folder_is_not_spooled(tracer):
    assert tracer.trace(*python(STEERED), input="zero\n").stdout.startswith(str(tracer.folder))


@pytest.mark.parametrize("mode", ["run", "preload"])
def test_the_copy_follows_a_running_job_and_says_so(tracer, tmp_path, mode):
    with spooled(tracer, mode, *python(STEERED)) as job:
        spool = ask(job, "zero")
        assert stat.S_IMODE(os.stat(spool).st_mode) == 0o700
        eventually(lambda: has_opened(elsewhere(tracer, tracer.folder), "zero"))
        ask(job, "full")
        assert has_opened(tracer, "full")
        os.kill(monitor_of(tmp_path / "local") if mode == "preload" else job.pid, signal.SIGSTOP)
        gaps = elsewhere(tracer, tracer.folder).report()["gaps"]
        assert [gap for gap in gaps if "last seconds" in gap or "damaged" in gap] == gaps[:1] != []
        os.kill(monitor_of(tmp_path / "local") if mode == "preload" else job.pid, signal.SIGCONT)
        job.stdin.close()
        assert job.wait() == 0
    eventually(lambda: not list(tracer.folder.glob("*/*.spool")))
    assert has_opened(tracer, "full")
    assert (tracer.report()["gaps"], list((tmp_path / "local").iterdir())) == ([], [])


def test_the_copy_holds_the_bytes_of_many_threads_and_ended_files_are_left_alone(tracer, tmp_path):
    busy = """
import os, subprocess, sys, threading, time
def work():
    end = time.time() + 3.5
    while time.time() < end:
        for _ in range(200): os.close(os.open('/dev/null', os.O_RDONLY))
        time.sleep(0.01)
subprocess.run('true')
threads = [threading.Thread(target=work) for _ in range(3)]
for thread in threads: thread.start()
print(os.getpid())
for thread in threads: thread.join()
input()
"""
    with spooled(tracer, "run", *python(busy)) as job:
        pid = job.stdout.readline().strip()
        (original,) = tmp_path.glob(f"local/*/*-{pid}-*.gtrace")
        os.link(original, tmp_path / original.name)
        job.communicate("\n")
    (copy,) = tracer.folder.glob(f"*/{original.name}")
    size = copy.stat().st_size
    kept = (tmp_path / original.name).read_bytes()
    assert copy.read_bytes() == kept[:size]
    assert not any(kept[size:])
    (ended,) = [
        path for path in tracer.folder.glob("*/*") if path != copy and "monitor" not in path.name
    ]
    assert ended.stat().st_mtime_ns < copy.stat().st_mtime_ns


def test_a_killed_monitor_loses_nothing_on_its_host(tracer, tmp_path):
    with spooled(tracer, "preload", *python(STEERED)) as job:
        ask(job, "zero")
        monitor = monitor_of(tmp_path / "local")
        os.kill(monitor, signal.SIGKILL)
        eventually(lambda: has_ended(monitor))
        ask(job, "full")
        job.stdin.close()
        assert job.wait() == 0
    assert not has_opened(elsewhere(tracer, tracer.folder), "full")
    assert tracer.gputrace("pack", "-o", "whole.gtpack").returncode == 0
    shutil.rmtree(tmp_path / "local")
    assert "name=/dev/full" in tracer.gputrace("dump", "whole.gtpack").stdout
    assert not any("last seconds" in gap for gap in tracer.report("report", "whole.gtpack")["gaps"])


def test_processes_that_outlive_run_are_still_copied(tracer, tmp_path):
    late = "import time, os\nwhile not os.path.exists('go'): time.sleep(0.02)\nopen('/dev/full')"
    late = f"open('begun', 'w')\n{late}"
    script = '"$@" </dev/null >/dev/null 2>&1 & until [ -e begun ]; do sleep 0.02; done'
    result = tracer.trace("sh", "-c", script, "sh", *python(late), env={"GPUTRACE_SPOOL": "local"})
    (tmp_path / "go").touch()
    assert result.returncode == 0
    eventually(lambda: not list(tracer.folder.glob("*/*.spool")))
    assert has_opened(tracer, "full")
    assert list((tmp_path / "local").iterdir()) == []


def test_a_child_that_begins_after_the_last_copy_writes_directly(tracer, tmp_path):
    """The monitor cannot know of a child that has not run yet. Here the test ends the spool."""
    forks = "import os\ninput()\nif os.fork(): os.wait()\nelse: open('/dev/full')"
    with spooled(tracer, "preload", *python(forks)) as job:
        monitor = monitor_of(tmp_path / "local")
        os.kill(monitor, signal.SIGKILL)
        eventually(lambda: has_ended(monitor))
        (marker,) = tracer.folder.glob("*/*.spool")
        shutil.rmtree(marker.read_text().strip())
        marker.unlink()
        job.communicate("\n")
    assert has_opened(tracer, "full")
    assert list((tmp_path / "local").iterdir()) == []


def test_a_job_that_cannot_start_leaves_nothing(tracer, tmp_path):
    assert tracer.trace("/nonexistent", env={"GPUTRACE_SPOOL": "local"}).returncode == 127
    assert [*tracer.folder.iterdir(), *(tmp_path / "local").iterdir()] == []


def test_a_copy_that_fails_keeps_the_spool_and_says_where(tracer, isolated, tmp_path):
    tracer.folder.mkdir()
    small = [*isolated, "sh", "-c", 'mount -t tmpfs -o size=8k tmpfs runs && exec "$@"', "sh"]
    result = tracer.trace(*python(EXHAUST), prefix=small, env={"GPUTRACE_SPOOL": "local"})
    (spool,) = (tmp_path / "local").iterdir()
    assert f"No space left on device. It stays in {spool} on this host." in result.stderr
    assert "Out of file descriptors" in result.stderr


@contextlib.contextmanager
def stopped(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def test_a_hung_server_holds_up_neither_the_job_nor_the_monitor(tracer, fuse, tmp_path):
    fail_often = """
import os, resource, sys, time
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
print('ready')
input()
while not os.path.exists('enough'):
    fds = []
    try:
        while True: fds.append(os.dup(0))
    except OSError:
        for fd in fds: os.close(fd)
    time.sleep(0.3)
print('done')
"""

    def snapshots():
        (spool,) = (tmp_path / "local").iterdir()
        lines = tracer.gputrace("dump", spool).stdout.splitlines()
        return sum("fd-listing" in line and "at_failure=1" in line for line in lines)

    with started(tracer, *fuse, tracer.command, "run", "--", *python(fail_often)) as job:
        server = int(job.stdout.readline())
        assert job.stdout.readline() == "ready\n"
        with stopped(server):
            print(file=job.stdin, flush=True)
            eventually(lambda: snapshots() >= 3)
            (tmp_path / "enough").touch()
            assert job.stdout.readline() == "done\n"
        assert job.wait() == 0
    assert tracer.report("report", "server")["gaps"] == []


@pytest.mark.parametrize("name", ["", "train"])
def test_a_hung_server_holds_up_no_new_program(tracer, fuse, name):
    script = "echo ready; read _; sh -c 'cat /dev/null'; echo done"
    command = [
        *fuse,
        "env",
        f"GPUTRACE_RUN={name}",
        tracer.command,
        "run",
        "--",
        "sh",
        "-c",
        script,
    ]
    with started(tracer, *command) as job:
        server = int(job.stdout.readline())
        assert job.stdout.readline() == "ready\n"
        with stopped(server):
            print(file=job.stdin, flush=True)
            assert job.stdout.readline() == "done\n"
        assert job.wait() == 0
    report = tracer.report("report", "server")
    assert ["cat", "/dev/null"] in [process["command"] for process in report["processes"]]
    assert report["gaps"] == []


def test_a_child_with_a_run_of_its_own_keeps_out_of_the_spool(tracer):
    script = "GPUTRACE_RUN=inner GPUTRACE_MONITOR=off cat /dev/null; true"
    with spooled(tracer, "run", "sh", "-c", script) as job:
        assert job.wait() == 0
    (process,) = tracer.report("report", tracer.folder / "inner")["processes"]
    assert process["command"] == ["cat", "/dev/null"]


@pytest.mark.full
@pytest.mark.parametrize("name", ["", pytest.param("train", marks=pytest.mark.full)])
def test_run_passes_on_the_status_though_the_server_never_answers(tracer, fuse, name):
    command = [tracer.command, "run", "--", sys.executable, "-uc", "input('ready\\n'); exit(7)"]
    script = ["sh", "-c", '"$@"; echo $?', "sh"]
    settings = ["env", "NO_WAIT=1", f"GPUTRACE_RUN={name}"]
    with started(tracer, *settings, *fuse, *script, *command) as job:
        server = int(job.stdout.readline())
        assert job.stdout.readline() == "ready\n"
        with stopped(server):
            print(file=job.stdin, flush=True)
            assert "the file system does not answer" in job.stderr.readline()
        assert job.stdout.readline() == "7\n"
        job.wait()
