"""`gputrace stacks`, on jobs that are traced and on jobs that are not."""

import json
import os
import signal
import subprocess
import sys

import pytest
from live_jobs import of_type, python, started

from folding import assert_folding_changes_nothing
from waiting import eventually, state_of

WORKERS = """
import os, sys, threading, time
def idle():
    time.sleep(1000)
for _ in range(3):
    if os.fork() == 0:
        idle()
def consume():
    threading.Event().wait()
threading.Thread(target=consume, daemon=True).start()
print(flush=True)
sys.stdin.read()
"""


def groups_of(tracer, *arguments):
    result = tracer.gputrace("stacks", "--format", "json", *arguments)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["groups"]


def standing(groups):
    return {
        (len(group["processes"]), thread["site"]["function"], thread["waits_for"])
        for group in groups
        for thread in group["threads"]
    }


EXPECTED = {(3, "idle", "time"), (1, "consume", "event"), (1, "<module>", "input")}


def test_an_untraced_job(tracer, any_python, tmp_path):
    (tmp_path / "job.py").write_text(WORKERS)
    with started(tracer, any_python, "job.py") as job:
        job.stdout.readline()
        eventually(lambda: standing(groups_of(tracer, job.pid)) == EXPECTED)
        assert "job.py:4" in tracer.gputrace("stacks", job.pid).stdout


def test_a_trace_has_the_last_stall_after_sigkill_and_a_fold(tracer, tmp_path):
    (tmp_path / "job.py").write_text(WORKERS)
    with started(tracer, tracer.command, "run", "--", sys.executable, "job.py") as job:
        job.stdout.readline()
        eventually(lambda: standing(groups_of(tracer)) == EXPECTED)
        eventually(
            lambda: len({r["pid"] for r in of_type(tracer.records(), "stall") if r["age"]}) == 4
        )
        os.killpg(job.pid, signal.SIGKILL)
    eventually(lambda: all(group["seen"] is not None for group in groups_of(tracer)))
    assert standing(groups_of(tracer)) == EXPECTED
    assert_folding_changes_nothing(tracer)
    (run,) = (path for path in tracer.folder.iterdir() if path.is_dir())
    assert tracer.gputrace("fold", run).returncode == 0
    assert not of_type(tracer.records(), "stall")
    assert standing(groups_of(tracer)) == EXPECTED


def test_no_such_process(tracer):
    result = tracer.gputrace("stacks", (1 << 22) + 1)
    assert result.returncode == 2
    assert "4194305" in result.stderr


def test_missing_rights_are_named(tracer):
    code = "import ctypes; ctypes.CDLL(None).prctl(4, 0); print(flush=True); input()"
    with started(tracer, *python(code)) as job:
        job.stdout.readline()
        result = tracer.call(["unshare", "-U", tracer.command, "stacks", job.pid])
    assert "ptrace" in result.stdout + result.stderr


SPINS = "print(flush=True)\nwhile True: sum(range(10**6))"


def test_a_killed_reader_leaves_nothing_stopped(tracer):
    with started(tracer, *python(SPINS)) as job:
        job.stdout.readline()
        status = f"/proc/{job.pid}/status"
        for _ in range(5):
            command = [tracer.command, "stacks", str(job.pid)]
            with subprocess.Popen(command, stdout=subprocess.DEVNULL) as reader:
                while reader.poll() is None:
                    with open(status) as text:
                        if "TracerPid:\t0\n" not in text.read():
                            reader.kill()
            eventually(lambda: state_of(job.pid) == "R")


def test_a_stopped_process_stays_stopped(tracer):
    with started(tracer, *python(SPINS)) as job:
        job.stdout.readline()
        job.send_signal(signal.SIGSTOP)
        eventually(lambda: state_of(job.pid) == "T")
        assert groups_of(tracer, job.pid)[0]["threads"][0]["waits_for"] == "continuation"
        assert state_of(job.pid) == "T"


def test_a_long_read_is_not_cut_short(tracer):
    code = """
import os, select
source, room = os.open("/dev/urandom", os.O_RDONLY), bytearray(200_000_000)
os.readv(source, [room])
print(flush=True)
while not select.select([0], [], [], 0)[0]:
    assert os.readv(source, [room]) == len(room)
"""
    with started(tracer, *python(code)) as job:
        job.stdout.readline()
        for _ in range(4):
            groups_of(tracer, job.pid)
        errors = job.communicate("\n")[1]
        assert job.returncode == 0, errors


# These calls fail with EINTR after any stop, and ctypes does not try them again as Python would.
BUSY = """
import ctypes, select, threading, torch
libc = ctypes.CDLL(None, use_errno=True)
interrupted = []
def wait():
    poller, event = libc.epoll_create1(0), ctypes.create_string_buffer(64)
    while True:
        if libc.epoll_wait(poller, event, 1, 3) < 0:
            interrupted.append(ctypes.get_errno())
def train():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.Tanh(), torch.nn.Linear(256, 1))
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(20):
        optimizer.zero_grad()
        model(torch.randn(256, 256)).square().mean().backward()
        optimizer.step()
    return torch.cat([parameter.flatten() for parameter in model.parameters()])
torch.set_num_threads(1)
threading.Thread(target=wait, daemon=True).start()
undisturbed = train()
print(flush=True)
while not select.select([0], [], [], 0)[0]:
    assert torch.equal(train(), undisturbed)
assert not interrupted, interrupted
"""


@pytest.mark.parametrize("readings", [5, pytest.param(1000, marks=pytest.mark.full)])
def test_readings_do_not_disturb_pytorch(tracer, torch_python, readings):
    with started(tracer, torch_python, "-c", BUSY) as job:
        job.stdout.readline()
        for _ in range(readings):
            result = tracer.gputrace("stacks", job.pid)
            assert result.returncode == 0, result.stderr
        errors = job.communicate("\n")[1]
        assert job.returncode == 0, errors
