"""Findings while the job runs. Each job waits, once it has leaked, until it is told to go on."""

import json
import sys

import pytest
from live_jobs import started

import json_schema
from waiting import eventually

# It takes 45% of its room, and then no more until it is signalled or its input ends.
LEAKS = """
import os, resource, select, signal, sys, time
resource.setrlimit(resource.RLIMIT_NOFILE, (1000, 1000))
handles = []
def save(*_):
    with open("checkpoint", "w") as out:
        out.write(str(len(handles)))
signal.signal(signal.SIGUSR1, save)
while len(handles) < 450:
    handles.append(open("/dev/null"))
    time.sleep(0.005)
print(flush=True)
while not os.path.exists("checkpoint") and not select.select([0], [], [], 0.05)[0]:
    pass
while True:
    handles.append(open("/dev/null"))
"""


def run(tracer, *options, source=LEAKS):
    (tracer.folder.parent / "job.py").write_text(source)
    return started(tracer, tracer.command, "run", *options, "--", sys.executable, "job.py")


def test_a_leak_is_told_of_once_with_its_time_left(tracer):
    with run(tracer) as job:
        alert = ""
        while "Fix:" not in alert:
            alert += (line := job.stderr.readline())
            assert line, alert
        rest = job.communicate("\n")[1]
    alert = " ".join(alert.split())
    assert alert.startswith("gputrace: the job is still running, but: WARNING Leak:")
    assert "job.py:10" in alert
    assert "meets the fd limit of 1,000 in" in alert
    assert "still running, but" not in rest


def test_the_command_saves_a_checkpoint_before_the_end(tracer, tmp_path):
    command = 'cat >finding.json; echo "$LD_PRELOAD" >preload; kill -USR1 "$GPUTRACE_JOB_PID"'
    with run(tracer, "--no-live", "--on-finding", command) as job:
        errors = job.stderr.read()
    assert "still running" not in errors
    assert "Too many open files" in errors
    assert int((tmp_path / "checkpoint").read_text()) < 500
    finding = json_schema.validator("finding")(json.loads((tmp_path / "finding.json").read_text()))
    assert (finding["kind"], finding["holders"][0]["site"]["line"]) == ("leak", 10)
    assert finding["forecast"]["seconds_left"] > 0
    assert "gputrace" not in (tmp_path / "preload").read_text()


def test_a_command_that_fails_is_told_of(tracer):
    with run(tracer, "--no-live", "--on-finding", "echo no route; exit 7") as job:
        assert "the command of --on-finding exited with status 7" in job.stderr.readline()
        assert job.poll() is None
    (log,) = tracer.folder.glob("*/on-finding.log")
    assert log.read_text() == "no route\n"


def test_a_command_that_hangs_holds_up_nothing(tracer, tmp_path):
    command = "touch began; while [ ! -e done ] && [ -e began ]; do sleep 0.1; done"
    with run(tracer, "--on-finding", command) as job:
        try:
            eventually((tmp_path / "began").exists)
            job.communicate("\n")
        finally:
            (tmp_path / "done").touch()
    assert job.returncode == 1


def test_a_deadlock_is_told_of(tracer):
    source = """
import subprocess, sys
child = subprocess.Popen([sys.executable, "-c", "print('x' * 999999)"], stdout=subprocess.PIPE)
child.wait()
"""
    with run(tracer, source=source) as job:
        lines = [job.stderr.readline() for _ in range(3)]
    assert "Deadlock" in lines[2]


@pytest.mark.parametrize("mode", ["far from its limit", "a bare preload", "switched off"])
def test_silence(tracer, tmp_path, mode):
    """The file of metrics shows that the leak has been judged."""
    source = LEAKS.replace("< 450", "< 150") if mode == "far from its limit" else LEAKS
    (tmp_path / "job.py").write_text(source)
    metrics = tmp_path / "job.prom"
    env = tracer.environment(preload=mode == "a bare preload", GPUTRACE_METRICS=metrics)
    front = [] if mode == "a bare preload" else [tracer.command, "run"]
    front += ["--no-live"] if mode == "switched off" else []
    with started(tracer, *front, sys.executable, "job.py", env=env) as job:
        job.stdout.readline()
        eventually(lambda: metrics.exists() and 'kind="leak"' in metrics.read_text())
        judged = metrics.stat().st_mtime_ns
        eventually(lambda: metrics.stat().st_mtime_ns != judged)
        assert "still running" not in job.communicate("\n")[1]
