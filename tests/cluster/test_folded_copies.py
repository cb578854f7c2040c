"""Spools and packs of a trace that its monitor keeps folding."""

import os
import signal

import pytest
from live_jobs import python, started
from other_host import elsewhere

from waiting import eventually

MIB = 1 << 20

# Writes 20 KiB a round, as fast as folding allows, until it is told to stop. It holds one eventfd.
CHURN = """
import glob, os, subprocess, time
def used():
    try: return sum(os.stat(path).st_blocks * 512 for path in glob.glob('local/*/*'))
    except FileNotFoundError: return used()
held = os.eventfd(0)
subprocess.run('true')
names = [letter * 200 for letter in 'ab']
for name in names: os.close(os.open(name, os.O_CREAT))
rounds = 0
while not os.path.exists('enough'):
    for name in names * 50: os.close(os.open(name, os.O_RDONLY))
    rounds += 1
    if rounds == 250: print(os.getpid())
    time.sleep(0.005)
    while used() > 600_000 and not os.path.exists('enough'): time.sleep(0.02)
print(rounds)
"""


def losses(report):
    words = ("damaged", "checkpoint", "Left out", "recording stopped")
    return [gap for gap in report["gaps"] if any(word in gap for word in words)]


def opens(tracer, place):
    return sum(
        row["calls"] for row in tracer.report("calls", place)["calls"] if "open" in row["function"]
    )


def eventfds(tracer, place):
    return [item["what"] for item in tracer.report("fds", "--all", place)["items"]].count("eventfd")


@pytest.mark.parametrize("holes", [True, False], ids=["a disk", "FUSE, which has no holes"])
def test_copies_and_packs_keep_up_with_folding(tracer, tmp_path, request, holes):
    prefix = [] if holes else request.getfixturevalue("fuse")
    server = tracer.folder if holes else tmp_path / "server"
    settings = tracer.environment(GPUTRACE_SPOOL=tmp_path / "local", GPUTRACE_MAX_SIZE="1M")
    with started(tracer, *prefix, tracer.command, "run", "--", *python(CHURN), env=settings) as job:
        if not holes:
            job.stdout.readline()
        job.stdout.readline()
        eventually(lambda: list(server.glob("*/*-folded.gtrace")))
        for _ in range(3):
            assert tracer.gputrace("pack", server, "-o", "live.gtpack").returncode == 0
            assert losses(tracer.report("report", "live.gtpack")) == []
            assert eventfds(tracer, "live.gtpack") == 1
        (tmp_path / "enough").touch()
        rounds = int(job.stdout.readline())
        assert job.wait() == 0

    assert list((tmp_path / "local").iterdir()) == []
    files = list(server.glob("*/*"))
    assert sum(path.stat().st_blocks * 512 for path in files) < 3 * MIB < rounds * 20_000
    assert len(files) <= 3, "the child's file was folded away"
    report = tracer.report("report", server)
    assert report["gaps"] == []
    assert (opens(tracer, server) >= rounds * 100, eventfds(tracer, server)) == (True, 1)
    assert tracer.gputrace("pack", server, "-o", "last.gtpack").returncode == 0
    assert {**tracer.report("report", "last.gtpack"), "traces": 0} == {**report, "traces": 0}
    assert opens(tracer, "last.gtpack") == opens(tracer, server)


def test_the_copy_is_readable_wherever_the_monitor_is_stopped(tracer, tmp_path):
    settings = tracer.environment(GPUTRACE_SPOOL=tmp_path / "local", GPUTRACE_MAX_SIZE="1M")
    with started(tracer, tracer.command, "run", "--", *python(CHURN), env=settings) as job:
        job.stdout.readline()
        eventually(lambda: list(tracer.folder.glob("*/*-folded.gtrace")))
        for _ in range(3):
            # A new checkpoint is the first step of an update.
            before = {path: path.stat().st_ino for path in tracer.folder.glob("*/*-folded.gtrace")}
            eventually(
                lambda before=before: any(p.stat().st_ino != inode for p, inode in before.items())
            )
            job.send_signal(signal.SIGSTOP)
            os.waitid(os.P_PID, job.pid, os.WSTOPPED)
            seen = elsewhere(tracer, tracer.folder)
            job.send_signal(signal.SIGCONT)
            assert (losses(seen.report()), eventfds(seen, seen.folder)) == ([], 1)
