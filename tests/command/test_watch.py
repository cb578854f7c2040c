"""`gputrace watch`, and reports of a trace that is still being written."""

import os
import pty
import signal
import sys

import pytest
from live_jobs import started

from json_schema import parse
from tracing import assert_culprit
from waiting import eventually

JOB = """
import os, resource, select, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (4000, 4000))
pool = [os.dup(0) for _ in range(50)]
print(flush=True)
while not select.select([0], [], [], 0.02)[0]:
    fd = os.open(os.devnull, os.O_RDONLY)  # CULPRIT
    if sys.argv[1] != "leak":
        os.close(fd)
"""
ENTER, LEAVE = b"\x1b[?1049h", b"\x1b[?1049l"


@pytest.fixture
def source(tmp_path):
    (tmp_path / "job.py").write_text(JOB)
    return tmp_path / "job.py"


def running(tracer, source, mode):
    return started(tracer, tracer.command, "run", "--", sys.executable, "-S", source, mode)


def frame(tracer):
    return tracer.report("watch", "--once")


def gauge(view, resource):
    (found,) = [gauge for gauge in view["gauges"] if gauge["resource"] == resource]
    return found


def test_a_leak_shows_with_its_line_its_limit_and_the_time_left(tracer, source):
    with running(tracer, source, "leak") as job:
        job.stdout.readline()
        view = eventually(lambda: (v := frame(tracer))["growing"] and v["duration"] > 1 and v)
        text = tracer.gputrace("watch", "--once").stdout
    fds = gauge(view, "fd")
    assert view["running"] and view["gauges"][0] == fds
    assert fds["limit"] == 4000 and 50 < fds["held"] < 4000
    assert 0 < fds["per_second"] <= 55
    assert fds["seconds_left"] == pytest.approx((4000 - fds["level"]) / fds["per_second"])
    assert gauge(view, "host-memory")["limit"] > gauge(view, "host-memory")["held"] > 0
    (growing,) = view["growing"]
    assert_culprit(growing["site"], source)
    assert "1 process running" in text and "4,000" in text and "\x1b" not in text


def test_a_steady_job_has_no_growth_and_no_time_left(tracer, source):
    with running(tracer, source, "close") as job:
        job.stdout.readline()
        ready = frame(tracer)["duration"]
        view = eventually(lambda: (v := frame(tracer))["duration"] > 2 * ready + 0.5 and v)
    assert view["growing"] == [] and view["findings"] == []
    assert (gauge(view, "fd")["held"], gauge(view, "fd")["seconds_left"]) in [
        (53, None),
        (54, None),
    ]


def test_it_follows_its_own_job_to_the_end(tracer, source):
    with running(tracer, source, "close") as job:
        job.stdout.readline()
        watch = [tracer.command, "watch", "--format", "json", "--interval", "0.05"]
        with started(tracer, *watch) as watcher:
            first = parse(watcher.stdout.readline(), "watch")
            tracer.trace("true")
            job.stdin.close()
            later = [parse(line, "watch") for line in watcher.stdout]
            assert watcher.wait() == 0
    assert {view["traces"][0] for view in later} == set(first["traces"])
    assert [view["running"] for view in later] == [True] * (len(later) - 1) + [False]


@pytest.mark.parametrize("ending", ["interrupt", "job ends"])
def test_the_terminal_gets_its_screen_back(tracer, source, ending):
    ours, theirs = pty.openpty()
    shown = b""
    with running(tracer, source, "close") as job:
        job.stdout.readline()
        watch = [tracer.command, "watch", "--interval", "0.05"]
        with started(
            tracer, *watch, stdout=theirs, env=tracer.environment(TERM="xterm")
        ) as watcher:
            while b"process running" not in shown:
                shown += os.read(ours, 4096)
            watcher.send_signal(signal.SIGINT) if ending == "interrupt" else job.stdin.close()
            last = LEAVE if ending == "interrupt" else b"Trace: "
            while last not in shown:
                shown += os.read(ours, 4096)
            assert watcher.wait() == (-signal.SIGINT if ending == "interrupt" else 0)
        assert ending != "interrupt" or job.poll() is None
    os.close(ours)
    os.close(theirs)
    assert shown.startswith(ENTER) and shown.count(ENTER) == shown.count(LEAVE) == 1
    assert (b"No findings" in shown.partition(LEAVE)[2]) == (ending == "job ends")


def test_every_report_reads_a_trace_that_is_being_written(tracer, source):
    with running(tracer, source, "leak") as job:
        job.stdout.readline()
        for subject in ["report", "leaks", "fds", "shm", "oom", "calls"]:
            report = tracer.report(subject)
            assert report["processes"][0]["end"]["how"] == "running"
            assert [gap for gap in report["gaps"] if "still running" not in gap] == []
