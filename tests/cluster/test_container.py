"""What docs/clusters.md promises of a container, in namespaces like those of Docker."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tracing import EXAMPLES, only_alarm


@pytest.fixture
def container(isolated):
    return [*isolated, "unshare", "--pid", "--ipc", "--uts", "--fork", "--mount-proc"]


def test_run_as_pid_1_watches_the_job_and_is_read_from_outside(tracer, container):
    job = [sys.executable, EXAMPLES / "shm_bus_error.py"]
    result = tracer.trace(*job, prefix=container, env={"SHM": "size=64m"})
    assert result.returncode == 128 + signal.SIGBUS and "ERROR" in result.stderr
    report = tracer.report()
    only_alarm(report, "shm-exhaustion", "overcommitted")
    assert report["gaps"] == []


def child_of(pid):
    for path in Path("/proc").glob("[0-9]*/status"):
        with contextlib.suppress(OSError):
            if f"\nPPid:\t{pid}\n" in path.read_text(errors="replace"):
                return int(path.parent.name)
    raise AssertionError("it has no child")


def test_run_as_pid_1_passes_a_stop_on(tracer, container):
    job = "import time; print(flush=True); time.sleep(600)"
    command = [*container, "--kill-child", tracer.command, "run", sys.executable, "-c", job]
    with subprocess.Popen(command, env=tracer.environment(), stdout=subprocess.PIPE) as outer:
        try:
            outer.stdout.readline()
            os.kill(child_of(outer.pid), signal.SIGTERM)
            assert outer.wait(60) == 128 + signal.SIGTERM
        finally:
            outer.kill()
    assert tracer.report()["processes"][0]["end"]["signal"] == signal.SIGTERM
