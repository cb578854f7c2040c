"""A job cannot tell `gputrace run` from its shell, nor its caller from the job."""

import json
import os
import signal

import pytest
from live_jobs import DEADLINE, EXHAUST, monitors, of_type, python, started

from waiting import eventually, has_ended


def under_run(tracer, *job, **options):
    return started(tracer, tracer.command, "run", "--", *job, **options)


@pytest.mark.parametrize("status", [0, 1, 2, 42, 255])
def test_exit_status_and_streams(tracer, status):
    result = tracer.trace("sh", "-c", f"cat; echo mine >&2; exit {status}", input="in\n")
    assert (result.returncode, result.stdout) == (status, "in\n")
    assert result.stderr == "mine\n" + tracer.gputrace("report").stdout


@pytest.mark.parametrize("name", ["TERM", "KILL", "SEGV", "INT", "PIPE"])
def test_death_by_signal(tracer, name):
    number = signal.Signals[f"SIG{name}"]
    job = ["env", "--default-signal", "sh", "-c", f"ulimit -c 0; kill -{name} $$"]
    assert tracer.trace(*job).returncode == -number
    assert tracer.report()["processes"][-1]["end"]["signal"] == number


def test_signal_state_limits_and_fds_are_as_given(tracer):
    given = ["env", "--ignore-signal=HUP,INT,CHLD", "--block-signal=USR1", "prlimit", "-n200:"]
    for job in (
        ["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"],
        ["cat", "/proc/self/limits"],
        ["ls", "/proc/self/fd"],
    ):
        traced = tracer.trace(*job, prefix=given)
        assert (traced.returncode, traced.stdout) == (0, tracer.call([*given, *job]).stdout)


def test_closed_streams_stay_closed_and_the_trace_whole(tracer):
    closing = ["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh"]
    job = "test ! -e /proc/$$/fd/0 -a ! -e /proc/$$/fd/1 -a ! -e /proc/$$/fd/2"
    assert tracer.trace("sh", "-c", job, prefix=closing).returncode == 0
    assert tracer.report()["gaps"] == []


@pytest.mark.parametrize("options", [["--"], [], ["--stacks", "-o", "runs", "--format=text"]])
def test_arguments_word_for_word(tracer, options):
    words = ["[a,b]", "", "a b", "--format", "report", "-o", "--help", "--", "$HOME", "++", "[]"]
    result = tracer.gputrace("run", *options, "printf", r"%s\n", *words)
    assert (result.returncode, result.stdout.splitlines()) == (0, words)


def test_existing_preload_is_kept(tracer):
    job = ["sh", "-c", 'echo "$LD_PRELOAD"; grep -q libm.so /proc/$$/maps']
    result = tracer.trace(*job, env={"LD_PRELOAD": "libm.so.6"})
    assert (result.returncode, result.stdout) == (0, f"{tracer.library}:libm.so.6\n")


def test_exported_library_is_preloaded_once(tracer):
    result = tracer.trace("printenv", "LD_PRELOAD", env={"LD_PRELOAD": tracer.library})
    assert result.stdout == f"{tracer.library}\n"
    assert len(tracer.report()["processes"]) == 1


@pytest.mark.parametrize(("command", "status"), [("no-such-command", 127), ("/dev/null", 126)])
def test_command_that_cannot_run_leaves_no_run(tracer, command, status):
    result = tracer.trace(command)
    assert result.returncode == status
    (line,) = result.stderr.splitlines()
    assert f"cannot run {command}" in line
    assert list(tracer.folder.iterdir()) == []


def test_static_program(tracer):
    source = "int main(void) { return 7; }"
    assert tracer.call(["cc", "-static", "-xc", "-", "-o", "static"], input=source).returncode == 0
    result = tracer.trace("./static")
    assert result.returncode == 7
    (line,) = result.stderr.splitlines()
    assert "static or setuid" in line


def test_unwritable_folder_does_not_stop_the_job(tracer):
    job = ["sh", "-c", "env echo ran; exit 5"]
    result = tracer.gputrace("run", "-o", "/dev/null/runs", "--", *job)
    assert (result.returncode, result.stdout) == (5, "ran\n")
    (line,) = result.stderr.splitlines()
    assert "cannot write a trace in /dev/null/runs" in line


def test_file_size_limit_does_not_stop_the_job(tracer):
    result = tracer.trace("echo", "ran", prefix=["prlimit", "--fsize=0"])
    assert (result.returncode, result.stdout) == (0, "ran\n")
    assert "ulimit -f" in result.stderr


def test_folder_and_name_are_passed_down_and_private(tracer, tmp_path):
    job = ["sh", "-c", "cd /; printenv GPUTRACE_DIR GPUTRACE_RUN"]
    env = tracer.environment(GPUTRACE_RUN="../mine")
    result = tracer.gputrace("run", "-o", "a/b", "--", *job, env=env)
    assert result.stdout.split() == [str(tmp_path / "a/b"), "_._mine"]
    assert len(tracer.report("report", "a/b/_._mine")["processes"]) >= 2
    made = [tmp_path / "a", *(tmp_path / "a").rglob("*")]
    assert {path.stat().st_mode & 0o077 for path in made} == {0}


def test_lingering_daemon_is_left_to_a_detached_monitor(tracer):
    daemon = "import os\nif os.fork() == 0: os.setsid(); os.close(1); os.close(2); os.read(0, 1)"
    with under_run(tracer, *python(daemon)) as run:
        assert "still running" in run.stderr.read()
        assert run.wait(DEADLINE) == 0
        (successor,) = eventually(lambda: set(monitors(tracer)) - {run.pid})
        assert not has_ended(successor)
    eventually(lambda: has_ended(successor))
    assert [end["running"] for end in of_type(tracer.records(), "monitor-end")] == [1, 0]
    assert tracer.report()["gaps"] == []


def test_report_goes_to_a_file_in_the_format_asked_for(tracer, tmp_path):
    options = ["--format", "json", "--output", "report.json"]
    result = tracer.gputrace("run", *options, "--", *python(EXHAUST))
    assert result.returncode == 1
    assert "Out of file descriptors" not in result.stderr
    report = json.loads((tmp_path / "report.json").read_text())
    assert [finding["kind"] for finding in report["findings"]] == ["fd-exhaustion"]


@pytest.mark.parametrize(
    ("options", "job", "status"),
    [
        ([], '"$@"; exit 0', 0),
        (["--fail-on", "error"], "exit 0", 0),
        (["--fail-on", "error"], '"$@"; exit 0', 1),
        (["--fail-on", "error"], '"$@"; exit 9', 9),
        (["--output", "/dev/full"], "exit 0", 0),
        (["--fail-on", "error", "--output", "/dev/full"], "exit 0", 2),
        (["--fail-on", "error", "-o", "/dev/null/runs"], "exit 0", 2),
    ],
)
def test_fail_on_replaces_only_a_success(tracer, options, job, status):
    result = tracer.gputrace("run", *options, "--", "sh", "-c", job, "sh", *python(EXHAUST))
    assert result.returncode == status, result.stderr


def test_reader_of_the_report_may_have_gone(tracer):
    read, write = os.pipe()
    os.close(read)
    with under_run(tracer, "sh", "-c", "exit 3", stderr=write) as run:
        os.close(write)
        assert run.wait(DEADLINE) == 3
