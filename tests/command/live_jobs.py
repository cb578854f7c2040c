"""Jobs that a test steers while they run. Tests wait for events; deadlines only end a hang."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

DEADLINE = 60

EXHAUST = """
import os, resource
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
while True: os.open('/dev/null', os.O_RDONLY)
"""


def python(code, *arguments):
    return [sys.executable, "-S", "-u", "-c", code, *arguments]


@contextlib.contextmanager
def started(tracer, *command, env=None, **options):
    """Starts a command in a session of its own, which is killed if the test leaves it running."""
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        [str(word) for word in command],
        env=env or tracer.environment(),
        cwd=tracer.folder.parent,
        text=True,
        **{"start_new_session": True, **streams, **options},
    ) as job:
        try:
            yield job
        finally:
            if job.poll() is None:
                os.killpg(job.pid, signal.SIGKILL)


def children_of(pid):
    return [int(word) for word in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def monitors(tracer):
    """The pids of the monitors that have written a file."""
    files = tracer.folder.glob("*/*-monitor-*.gtrace")
    return [int(path.name.split("-")[-2]) for path in files if path.stat().st_size]


def of_type(records, kind):
    return [record for record in records if record["type"] == kind]
