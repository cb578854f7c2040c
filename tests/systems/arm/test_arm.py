"""CPython and PyTorch on aarch64, with signed return addresses, under emulation."""

import mmap
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from jobs import compile_c

from systems import DEADLOCKS, LEAKS, assert_blames, assert_deadlock
from tracing import EXAMPLES, ROOT, alarms, assert_culprit, only_alarm

ISOLATED = [EXAMPLES / "isolated"]
SIGNED = ["-mbranch-protection=standard"]


def as_untraced(job, *command, prefix=(), **options):
    plain = job.tracer.call([*prefix, *command], job.tracer.environment(**options.get("env", {})))
    traced = job.tracer.trace(*command, prefix=prefix, timeout=1200, **options)
    assert (traced.returncode, traced.stdout) == (plain.returncode, plain.stdout), traced.stderr
    return plain.returncode, job.tracer.report()


def test_the_machine_is_the_one_that_was_asked_for():
    assert Path("/orders").read_text().split()[0] == f"arm-{mmap.PAGESIZE >> 10}k"
    assert {"paca", "bti", "sve"} <= set(Path("/proc/cpuinfo").read_text().split())


def test_the_unwinder_agrees_with_glibc(tracer, build_dir):
    result = tracer.call([build_dir / "tests/native_stack/unwinder_test"])
    assert result.returncode == 0, result.stdout


def test_the_wheel_has_what_the_tarball_has(tracer, tmp_path):
    (wheel,) = ROOT.glob("dist/gputrace-*-py3-none-*manylinux2014_aarch64*.whl")
    subprocess.run([sys.executable, "-m", "zipfile", "-e", wheel, tmp_path], check=True)
    (command,) = tmp_path.glob("*.data/data/bin/gputrace")
    command.chmod(0o755)
    result = tracer.call([command, "run", "--", "true"])
    assert result.returncode == 0, result.stderr
    assert len(tracer.report()["processes"]) == 1


def test_a_c_program_runs_out_of_fds(job):
    text = """
        #include <fcntl.h>
        #include <sys/resource.h>
        __attribute__((noinline)) int Load(void) {
          return open("/dev/null", O_RDONLY) >= 0;  // CULPRIT
        }
        int main(void) {
          setrlimit(RLIMIT_NOFILE, &(struct rlimit){100, 100});
          while (Load()) {}  // CALLER
          return 1;
        }
        """
    source = job.write(text, "job.c", "")
    status, report = as_untraced(job, compile_c(source, source.with_suffix(""), *SIGNED))
    (finding,) = alarms(report)
    assert (status, finding["kind"]) == (1, "fd-exhaustion")
    holder = finding["holders"][0]
    job.assert_site(holder)
    assert_culprit(holder["stack"][1], source, "CALLER")


@pytest.mark.parametrize("mode", ["run", "preload"])
def test_a_leak_has_its_keeper(job, mode):
    status, report = as_untraced(job, sys.executable, job.write(LEAKS), mode=mode)
    assert status == 0
    assert_blames(only_alarm(report, "host-growth", "heap", "warning"), job.source, "history")


def test_a_deadlock_has_its_stacks(job):
    source = job.write("cancel_in(10)" + DEADLOCKS.replace("os.getpid(), ", ""))
    status, report = as_untraced(job, sys.executable, source)
    assert status == -signal.SIGTERM
    assert_deadlock(only_alarm(report, "hang", "stalled"), source)


def test_native_threads_that_wait_or_compute_have_their_lines(job):
    text = """
        #include <pthread.h>
        #include <signal.h>
        #include <stdio.h>
        #include <unistd.h>
        pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
        volatile long count;
        #define APART __attribute__((noinline))
        APART void* Lock(void* unused) {
          pthread_mutex_lock(&lock);  // LOCKS
          return unused;
        }
        APART void Count(void) {
          for (;;) ++count;  // COUNTS
        }
        APART void Sleep(int signal) {
          pause();  // SLEEPS
          ++count;
        }
        void* Compute(void* unused) { Count(); }
        int main(void) {
          pthread_t thread;
          pthread_mutex_lock(&lock);
          pthread_create(&thread, 0, Lock, 0);
          pthread_create(&thread, 0, Compute, 0);
          signal(SIGUSR1, Sleep);
          puts("");
          fflush(stdout);
          raise(SIGUSR1);  // RAISES
          return count;
        }
        """
    source = job.write(text, "job.c", "")
    program = compile_c(source, source.with_suffix(""), *SIGNED)
    with subprocess.Popen([program], stdout=subprocess.PIPE) as running:
        try:
            running.stdout.readline()
            shown = job.tracer.gputrace("stacks", "--all", running.pid).stdout
        finally:
            running.kill()
    for marker in "LOCKS", "COUNTS", "SLEEPS", "RAISES":
        (line,) = [n for n, text in enumerate(source.read_text().splitlines(), 1) if marker in text]
        assert f"job.c:{line}" in shown, f"{marker}:\n{shown}"


def test_an_attach_to_python(job):
    text = """
        print(flush=True)
        input()
        import sqlite3
        databases = [sqlite3.connect(f"{n}.db") for n in steps(200, 10)]  # CULPRIT
        """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": job.tracer.folder.parent}
    with subprocess.Popen([sys.executable, job.write(text)], **pipes) as running:
        running.stdout.readline()
        command = [job.tracer.command, "attach", str(running.pid)]
        environment = job.tracer.environment()
        with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE) as attach:
            said = attach.stderr.readline()
            running.communicate(b"\n")
            assert (attach.wait(), running.returncode) == (0, 0), said + attach.stderr.read()
    job.assert_site(only_alarm(job.tracer.report(), "leak", "growing", "warning")["holders"][0])


def test_small_segments_take_whole_pages_and_markers_are_no_orphans(job):
    marker = job.write('segment("/marker", 1000)')
    _, report = as_untraced(job, sys.executable, marker, prefix=ISOLATED)
    assert report["findings"] == []

    source = job.write('for n in range(5000): os.close(segment(f"/{n}", 100))  # CULPRIT')
    status, report = as_untraced(
        job, sys.executable, source, prefix=ISOLATED, env={"SHM": "size=2m"}
    )
    holder = only_alarm(report, "shm-exhaustion", "bytes")["holders"][0]
    assert (status, holder["count"], holder["bytes"]) == (1, (2 << 20) // mmap.PAGESIZE, 2 << 20)
    job.assert_site(holder)


def test_a_long_run_is_folded_within_its_budget(job):
    source = job.write("for _ in range(600_000): os.close(os.dup(0))")
    result = job.tracer.trace(sys.executable, source, env={"GPUTRACE_MAX_SIZE": "2M"})
    assert result.returncode == 0, result.stderr
    report = job.tracer.report("calls")
    assert (report["folded"] is not None, report["gaps"]) == (True, [])
    assert {row["function"]: row["calls"] for row in report["calls"]}["close"] > 600_000
    assert sum(os.stat(path).st_blocks for path in job.tracer.folder.glob("*/*")) * 512 <= 2 << 20


def test_pytorch_keeps_its_graphs(job):
    """Its wheel has an allocator of its own, and libraries that are not linked for address 0."""
    source = job.write(
        """
        import torch
        torch.set_num_threads(1)
        weight = torch.ones(128, 1024, requires_grad=True)
        loader = torch.utils.data.DataLoader(range(300), num_workers=1)
        losses = []
        traced = "LD_PRELOAD" in os.environ
        for _, index in zip(steps(300, 30 * traced), loader):
            loss = (weight + index).relu().sum()  # CULPRIT
            losses.append(loss)
        print(sum(losses).item())
        # Emulated, a reading takes longer than the job would wait for it at its end.
        if traced:
            keepers = [sys.argv[1], "keepers", "--output", "keepers", str(os.getpid())]
            subprocess.run(keepers, check=True)
        """
    )
    status, report = as_untraced(job, sys.executable, source, job.tracer.command)
    assert status == 0
    holder = only_alarm(report, "host-growth", "heap", "warning")["holders"][0]
    job.assert_site(holder)
    assert holder["stack"][0]["module"].endswith("libc10.so")
    keepers = source.with_name("keepers").read_text()
    assert keepers.split("\n\n")[1].startswith("losses") and "Gap" not in keepers
