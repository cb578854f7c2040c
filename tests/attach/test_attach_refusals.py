"""What cannot be attached to is refused with the reason and the remedy, and goes on unharmed."""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from attaching import LIBC, maps_of, python, status_of

from waiting import eventually

NOBODY = 65534
SHMGET = 29
PTRACE_SEIZE = 0x4206
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="it takes root to be another user")


def assert_refused(bench, job, *words, arguments=(), **options):
    message = bench.refusal(bench.begin_attach(job.pid, *arguments, **options))
    assert message.startswith(f"gputrace: cannot attach to pid {job.pid}: ")
    assert all(word in message for word in words), message
    assert "Fix: " in message
    assert not bench.tracer.folder.exists()
    assert "libgputrace" not in maps_of(job.pid)


def reader(bench, *prefix, **options):
    return bench.target(*prefix, bench.programs / "blocked_in", "read", **options)


@pytest.fixture
def public(tracer):
    """A copy of the product and a folder, for other users."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o777)
        shutil.copy(tracer.library, folder)
        tracer.command = shutil.copy(tracer.command, folder)
        tracer.folder = folder / "runs"
        yield folder


def test_a_stopped_process(bench):
    job = reader(bench)
    job.send_signal(signal.SIGSTOP)
    eventually(lambda: status_of(job.pid, "State") == "T")
    assert_refused(bench, job, "it is stopped", f"kill -CONT {job.pid}")
    assert status_of(job.pid, "State") == "T"
    job.send_signal(signal.SIGCONT)
    job.finish()


def test_a_static_program(bench):
    job = bench.target(bench.programs / "linked_statically", "read")
    assert_refused(bench, job, "statically linked")
    job.finish()


def test_a_process_under_a_debugger(bench):
    job = reader(bench)
    assert LIBC.ptrace(PTRACE_SEIZE, job.pid, None, None) == 0
    assert_refused(bench, job, f"(pid {os.getpid()}) is tracing it")
    job.finish()


def test_a_filter_that_would_kill_it(bench):
    job = reader(bench, bench.programs / "sandboxed", "kill", SHMGET)
    assert_refused(bench, job, "seccomp filter", "kill it")
    job.finish()


def test_where_ptrace_is_forbidden(bench):
    job = reader(bench)
    assert_refused(bench, job, "ptrace", "GPUTRACE_START=dormant", prefix=bench.without_ptrace())
    job.finish()


@needs_root
def test_ptrace_scope_is_named(bench):
    job = reader(bench)
    script = """
        boot=$(cat /proc/sys/kernel/random/boot_id) && mount -t tmpfs none /proc/sys/kernel &&
        cd /proc/sys/kernel && mkdir yama random && echo 1 >yama/ptrace_scope &&
        echo "$boot" >random/boot_id && exec "$@"
    """
    prefix = ["unshare", "--mount", "sh", "-c", script, "sh", *bench.without_ptrace()]
    assert_refused(bench, job, "ptrace_scope is 1", "ptrace_scope=0", prefix=prefix)
    job.finish()


@pytest.mark.usefixtures("isolated")
@pytest.mark.parametrize("hidden", ["library", "folder"])
def test_what_it_cannot_see(bench, tmp_path, hidden):
    (tmp_path / "private").mkdir()
    folder = bench.tracer.library.parent if hidden == "library" else tmp_path / "private"
    script = 'mount -t tmpfs none "$0" && exec "$@"'
    job = reader(bench, "unshare", "--map-root-user", "--mount", "sh", "-c", script, folder)
    arguments = ["-o", folder] if hidden == "folder" else []
    assert_refused(bench, job, f"cannot see the {hidden}", arguments=arguments)
    assert list((tmp_path / "private").iterdir()) == []
    job.finish()


@needs_root
@pytest.mark.usefixtures("public")
def test_someone_elses_process(bench):
    job = reader(bench)
    assert_refused(bench, job, "belongs to root", "sudo", user=NOBODY)
    job.finish()


@needs_root
def test_root_attaches_to_a_users_process(bench, public):
    program = shutil.copy(bench.programs / "blocked_in", public)
    job = bench.target(program, "read", user=NOBODY, group=NOBODY)
    (public / "roots").mkdir(0o700)
    assert_refused(bench, job, "cannot write in", "-o", arguments=["-o", public / "roots/runs"])
    attach = bench.attach(job.pid)
    job.finish()
    attach.report()
    assert "/dev/zero" in bench.opened(attach.run)
    assert attach.run.stat().st_uid == NOBODY


def test_a_process_with_no_fd_left(bench):
    job = bench.target(*python("obeys.py"))
    job.ask("__import__('resource').setrlimit(7, (3, 1024))")  # RLIMIT_NOFILE
    assert_refused(bench, job, "Too many open files", "prlimit")
    assert job.ask("6 * 7") == "42"
    job.finish()


def test_a_pid_that_is_no_process(bench):
    with subprocess.Popen(["true"]) as ended:
        eventually(lambda: status_of(ended.pid, "State") == "Z")
        assert "it has ended" in bench.refusal(bench.begin_attach(ended.pid))
    assert "no such process" in bench.refusal(bench.begin_attach(ended.pid))
    assert "the id of one process" in bench.refusal(bench.begin_attach("python"))
