"""`gputrace run --repeat` stops at the first finding, and keeps what is worth comparing."""

import signal

from live_jobs import EXHAUST, python, started

from tracing import only_alarm

COUNTED = """
import os, sys
with open('count', 'a') as file: file.write('x')
run = os.path.getsize('count')
"""


def repeat(tracer, times, code, *options, **settings):
    command = ["run", "--repeat", times, *options, "--", *python(COUNTED + code)]
    return tracer.gputrace(*command, env=tracer.environment(GPUTRACE_RUN="job", **settings))


def kept(tracer):
    return sorted(path.name for path in tracer.folder.iterdir())


def test_it_keeps_the_bad_run_and_the_last_good_one(tracer):
    result = repeat(tracer, 9, "if run < 4: sys.exit()" + EXHAUST)
    assert result.returncode == 1
    assert kept(tracer) == ["job-3", "job-4"]
    assert result.stderr.count("Out of file descriptors") == 1
    assert f"gputrace diff {tracer.folder}/job-3 {tracer.folder}/job-4" in result.stderr
    only_alarm(tracer.report(), "fd-exhaustion", "burst")


def test_with_no_finding_it_runs_every_time_and_keeps_one(tracer):
    result = repeat(tracer, 3, "print(run)")
    assert (result.returncode, result.stdout) == (0, "1\n2\n3\n")
    assert kept(tracer) == ["job-3"]


def test_a_run_that_fails_with_no_finding_is_kept_and_is_not_the_good_one(tracer):
    result = repeat(tracer, 3, "sys.exit(7 if run == 2 else 0)")
    assert result.returncode == 7
    assert kept(tracer) == ["job-2", "job-3"]


def test_a_warning_stops_it_unless_it_waits_for_an_error(tracer):
    leak = "import time\nfor _ in range(300): os.dup(2); time.sleep(0.002)"
    result = repeat(tracer, 2, leak)
    assert (result.returncode, kept(tracer)) == (1, ["job-1"])
    assert "no good run came before" in result.stderr
    # The earlier run is neither written into nor deleted.
    assert repeat(tracer, 2, leak, "--fail-on", "error").returncode == 0
    assert kept(tracer) == ["job-1", "job-3"]


def test_later_runs_start_as_the_first_did(tracer):
    state = "grep -E '^Sig(Blk|Ign)' /proc/self/status; ulimit -n; ls /proc/self/fd; echo ---"
    wrapper = ["sh", "-c", 'ulimit -Sn 200; trap "" INT USR1; exec "$@"', "-"]
    untraced = tracer.call([*wrapper, "sh", "-c", state]).stdout
    result = tracer.call([*wrapper, tracer.command, "run", "--repeat", 3, "sh", "-c", state])
    assert result.stdout == untraced * 3


def test_a_job_that_is_asked_to_stop_is_not_run_again(tracer):
    code = "import signal, sys\nsignal.signal(15, lambda *_: sys.exit())\nprint()\nsys.stdin.read()"
    with started(tracer, tracer.command, "run", "--repeat", 5, "--", *python(code)) as job:
        job.stdout.readline()
        job.send_signal(signal.SIGTERM)
        assert job.wait(60) == 0
        assert job.stdout.read() == ""


def test_one_of_a_launchers_tasks_is_refused(tracer):
    rank = ["env", "RANK=0", "WORLD_SIZE=2"]
    result = tracer.call([*rank, tracer.command, "run", "--repeat", 3, "echo", "ran"])
    assert (result.returncode, result.stdout) == (2, "")
    assert "put it outside" in result.stderr
