"""The library's SIGBUS handler cannot be seen, and the job's own SIGBUS does what it always did."""

import signal
import sys

import pytest

DIES = -signal.SIGBUS
CASES = {
    "setters": 0,
    "fault": DIES,
    "kill": DIES,
    "catch,fault,kill,fault": 0,
    "catch-once,fault,fault": DIES,
    "catch-once,kill,kill": DIES,
    "catch,block,fault": DIES,
    "ignore,kill,fault": DIES,
    "block,kill,suspend": DIES,
    "pending": 0,
    "early": 0,
    "catch,children": 0,
    "ignore,children": 0,
    "block,children": 0,
}


def outcome(result):
    return result.returncode, result.stdout, result.stderr


@pytest.mark.parametrize("case", CASES)
def test_all_that_it_sees_is_as_untraced(jobs, case):
    plain = jobs.untraced("own_sigbus", case)
    assert (plain.returncode, plain.stderr) == (CASES[case], "")
    assert outcome(jobs.traced("own_sigbus", case)) == outcome(plain)
    assert outcome(jobs.traced("own_sigbus", case, GPUTRACE_START="dormant")) == outcome(plain)


def test_pid_1_is_not_killed_by_a_signal_that_it_has_no_handler_for(jobs, isolated):
    as_pid_1 = [*isolated, "unshare", "--pid", "--fork", "--mount-proc"]
    assert "kill: default" in jobs.unchanged("own_sigbus", "kill", prefix=as_pid_1)


def test_faulthandler(jobs):
    script = """if True:
        import glob, mmap, os, resource, tempfile
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        for trace in glob.glob(os.environ["GPUTRACE_DIR"] + "/*/*.gtrace"):
            os.truncate(trace, 0)
        with tempfile.TemporaryFile() as file:
            file.truncate(1)
            mapped = mmap.mmap(file.fileno(), 1)
            file.truncate(0)
            print("alive", flush=True)
            mapped[0]
    """
    result = jobs.traced(sys.executable, "-X", "faulthandler", "-c", script)
    assert (result.returncode, result.stdout) == (DIES, "alive\n")
    assert result.stderr.count("Fatal Python error: Bus error") == 1
    assert "line 11 in <module>" in result.stderr
