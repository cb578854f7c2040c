"""Under `gputrace run` a job gets each signal once, and stops and dies as it would without."""

import contextlib
import ctypes
import fcntl
import os
import signal
import termios
from pathlib import Path

import pytest
from live_jobs import DEADLINE, children_of, python, started

from waiting import eventually, has_ended, state_of

# Signals are passed on in order and taken lowest first, so by the last one any repeat of another
# has been printed.
LAST_SIGNAL = signal.SIGRTMAX
PRINT_SIGNALS = """
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
print(os.getpid())
while (got := signal.sigwaitinfo(signal.valid_signals())).si_signo != signal.SIGRTMAX:
    print(got.si_signo, *([got.si_status] if got.si_code < 0 else []))
"""
CATCHABLE = sorted(
    {*range(1, 32), signal.SIGRTMIN, signal.SIGRTMAX - 1} - {signal.SIGKILL, signal.SIGSTOP}
)
WAITS = ["sh", "-c", "echo $$; read line; echo $line; exit 7"]


def under_run(tracer, *job, prefix=(), **options):
    return started(tracer, *prefix, tracer.command, "run", "--", *job, **options)


def assert_no_more_signals(run):
    run.send_signal(LAST_SIGNAL)
    assert run.stdout.read() == ""
    assert run.wait(DEADLINE) == 0


def witness_of(parent):
    def is_witness(pid):
        with contextlib.suppress(OSError):
            return Path(f"/proc/{pid}/comm").read_text() == "witness\n" and not has_ended(pid)

    return eventually(lambda: [pid for pid in children_of(parent) if is_witness(pid)])[0]


@contextlib.contextmanager
def held_back(pid):
    """As a loaded machine would."""
    os.kill(pid, signal.SIGSTOP)
    eventually(lambda: state_of(pid) == "T")
    yield
    os.kill(pid, signal.SIGCONT)


@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["alone", "group"])
@pytest.mark.parametrize(
    "given", [[], ["--ignore-signal", "--block-signal"]], ids=["plain", "deaf"]
)
def test_every_signal_arrives_once(tracer, send, given):
    # A stop and a continuation would discard each other.
    rounds = [[n for n in CATCHABLE if n != signal.SIGCONT], [signal.SIGCONT]]
    with under_run(tracer, *python(PRINT_SIGNALS), prefix=["env", *given]) as run:
        run.stdout.readline()
        for numbers in rounds:
            for number in numbers:
                send(run.pid, number)
            assert sorted(int(run.stdout.readline()) for _ in numbers) == numbers
        assert_no_more_signals(run)


def test_real_time_signals_keep_their_values_and_their_order(tracer):
    with under_run(tracer, *python(PRINT_SIGNALS)) as run:
        run.stdout.readline()
        for value in range(50):
            assert ctypes.CDLL(None).sigqueue(run.pid, signal.SIGRTMIN, ctypes.c_void_p(value)) == 0
        for value in range(50):
            assert run.stdout.readline() == f"{signal.SIGRTMIN:d} {value}\n"
        for _ in range(50):
            os.killpg(run.pid, signal.SIGRTMIN)
        assert {int(run.stdout.readline()) for _ in range(50)} == {signal.SIGRTMIN}
        assert_no_more_signals(run)


def test_timeout_asks_once(tracer):
    with under_run(tracer, *python(PRINT_SIGNALS), prefix=["timeout", "-s", "INT", "600"]) as run:
        run.stdout.readline()
        (inner,) = children_of(run.pid)
        os.kill(witness := witness_of(inner), signal.SIGSTOP)
        eventually(lambda: state_of(witness) == "T")
        run.send_signal(signal.SIGALRM)  # Its time is up. Its SIGCONT then wakes the witness.
        assert [int(run.stdout.readline()) for _ in range(2)] == [signal.SIGINT, signal.SIGCONT]
        os.kill(inner, LAST_SIGNAL)
        assert signal.SIGINT not in map(int, run.stdout.read().split())


@pytest.mark.parametrize("left", [False, True], ids=["in the group", "left it"])
def test_a_signal_to_every_process_arrives_once(tracer, left):
    with under_run(tracer, *["setsid"] * left, *python(PRINT_SIGNALS)) as run:
        job = int(run.stdout.readline())
        witness = witness_of(run.pid)
        # As it leaves the group it drops what has come so far.
        eventually(lambda: (os.getpgid(witness) != run.pid) == left and state_of(witness) == "S")
        with held_back(witness):
            for pid in (run.pid, job, witness):
                os.kill(pid, signal.SIGTERM)
            assert int(run.stdout.readline()) == signal.SIGTERM
        assert_no_more_signals(run)


@pytest.mark.parametrize("leave", ["os.setsid()", "os.setpgid(0, 0)"])
def test_a_job_that_left_the_group_still_gets_its_signals(tracer, leave):
    with under_run(tracer, *python(f"import os; {leave}\n{PRINT_SIGNALS}")) as run:
        run.stdout.readline()
        for _ in range(2):
            os.killpg(run.pid, signal.SIGINT)
            assert int(run.stdout.readline()) == signal.SIGINT
        assert_no_more_signals(run)


def test_a_later_repeat_gets_the_groups_signal_once(tracer):
    command = [tracer.command, "run", "--repeat", 2, "--", *python(PRINT_SIGNALS)]
    with started(tracer, *command) as run:
        run.stdout.readline()
        run.send_signal(LAST_SIGNAL)
        run.stdout.readline()
        os.killpg(run.pid, signal.SIGUSR1)
        assert int(run.stdout.readline()) == signal.SIGUSR1
        assert_no_more_signals(run)


def test_as_pid_1(tracer, isolated):
    container = [*isolated, "unshare", "--pid", "--fork", "--mount-proc", "setsid"]
    with under_run(tracer, *python(PRINT_SIGNALS), prefix=container) as outside:
        outside.stdout.readline()
        (run,) = children_of(outside.pid)
        for send, number in ((os.kill, signal.SIGTERM), (os.killpg, signal.SIGINT)):
            send(run, number)
            assert int(outside.stdout.readline()) == number
        os.kill(run, LAST_SIGNAL)
        assert (outside.stdout.read(), outside.wait(DEADLINE)) == ("", 0)


@pytest.fixture
def terminal():
    """The keyboard, and the options that give a command its terminal."""
    master, slave = os.openpty()
    options = {"stdin": slave, "preexec_fn": lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)}
    with open(master, "wb", buffering=0) as keyboard, open(slave):
        yield keyboard, options


def test_ctrl_c_arrives_once(tracer, terminal):
    keyboard, options = terminal
    with under_run(tracer, *python(PRINT_SIGNALS), **options) as run:
        run.stdout.readline()
        with held_back(run.pid):
            keyboard.write(b"\x03")
            assert int(run.stdout.readline()) == signal.SIGINT
        assert int(run.stdout.readline()) == signal.SIGCONT
        assert_no_more_signals(run)


def test_hang_up_reaches_the_job_of_a_session_leader(tracer, terminal):
    keyboard, options = terminal
    with under_run(tracer, *python(PRINT_SIGNALS), **options) as run:
        run.stdout.readline()
        keyboard.close()
        assert [int(run.stdout.readline()) for _ in range(2)] == [signal.SIGHUP, signal.SIGCONT]
        assert_no_more_signals(run)


def test_job_is_in_the_foreground_of_the_terminal(tracer, terminal):
    keyboard, options = terminal
    code = "import os; print(os.tcgetpgrp(0) == os.getpgrp(), open('/dev/tty').readline())"
    with under_run(tracer, *python(code), **options) as run:
        keyboard.write(b"typed\n")
        assert run.stdout.read().split() == ["True", "typed"]


@pytest.mark.parametrize(
    ("stop", "go_on"),
    [("group", "group"), ("run", "run"), ("group", "job"), ("SIGSTOP to the group", "run")],
)
def test_it_is_suspended_and_resumed_with_its_job(tracer, stop, go_on):
    # As a shell starts it. A group with no parent in its session cannot be suspended.
    as_a_job = {"start_new_session": False, "preexec_fn": os.setpgrp}
    with under_run(tracer, *WAITS, **as_a_job) as run:
        job = int(run.stdout.readline())
        pids = {"group": -run.pid, "run": run.pid, "job": job}
        witness = witness_of(run.pid)  # Once it is stopped, it cannot take its name.
        number = signal.SIGTSTP if stop in pids else signal.SIGSTOP
        os.kill(pids.get(stop, -run.pid), number)
        assert os.WSTOPSIG(os.waitpid(run.pid, os.WUNTRACED)[1]) == number
        eventually(lambda: state_of(job) == state_of(run.pid) == "T")
        if number == signal.SIGSTOP:
            eventually(lambda: state_of(witness) == "T")
        os.kill(pids[go_on], signal.SIGCONT)
        assert (run.communicate("on\n", DEADLINE)[0], run.returncode) == ("on\n", 7)


def test_the_witness_is_out_of_the_jobs_sight_and_ends_with_it(tracer):
    code = """
import os, sys
try: os.wait()
except ChildProcessError: print('no child')
sys.stdin.read()
"""
    with under_run(tracer, *python(code)) as run:
        assert run.stdout.readline() == "no child\n"
        witness = witness_of(run.pid)
        theirs = {os.readlink(fd) for fd in Path(f"/proc/{run.pid}/fd").glob("[012]")}
        assert theirs.isdisjoint(map(os.readlink, Path(f"/proc/{witness}/fd").iterdir()))
        # `pkill -f` hits it when it hits the job.
        words = Path(f"/proc/{witness}/cmdline").read_text().split("\0")
        assert [words[0].strip(), *words[1:-1]] == ["witness", *python(code)]
        run.communicate("", DEADLINE)
    assert state_of(witness) == "X"


def test_a_killed_witness_is_replaced(tracer):
    with under_run(tracer, *python(PRINT_SIGNALS)) as run:
        run.stdout.readline()
        os.kill(first := witness_of(run.pid), signal.SIGKILL)
        eventually(lambda: witness_of(run.pid) != first)
        for send, number in ((os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)):
            send(run.pid, number)
            assert int(run.stdout.readline()) == number
        assert_no_more_signals(run)


@pytest.mark.parametrize("kill", [os.kill, os.killpg], ids=["alone", "group"])
def test_killing_it_kills_the_job_and_not_its_descendants(tracer, kill):
    code = """
import ctypes, os
os.setsid()
libc, number = ctypes.CDLL(None), ctypes.c_int(-1)
libc.prctl(2, ctypes.byref(number))  # PR_GET_PDEATHSIG
libc.prctl(1, 0)
kept = os.eventfd(0)
if os.fork() == 0:
    print(os.getppid(), number.value)
    print(input())
    os._exit(0)
os.wait()
"""
    with under_run(tracer, *python(code)) as run:
        job, death_signal = map(int, run.stdout.readline().split())
        witness = witness_of(run.pid)
        kill(run.pid, signal.SIGKILL)
        eventually(lambda: has_ended(job) and has_ended(witness))
        assert (death_signal, run.communicate("alive\n", DEADLINE)[0]) == (0, "alive\n")
    assert "eventfd" in [item["what"] for item in tracer.report("fds", "--all")["items"]]


def test_no_job_survives_a_kill_at_the_start(tracer):
    for _ in range(20):
        with under_run(tracer, "sleep", "600") as run:
            while not children_of(run.pid):
                pass
            run.kill()
            run.communicate(timeout=DEADLINE)  # A job would hold the pipes.


# Stands for a library with a fault, which strikes in the monitor once the file `now` is there.
FAULTY = r"""
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
int clock_gettime(clockid_t clock, struct timespec *time) {
  if (clock == CLOCK_THREAD_CPUTIME_ID && unlink("now") == 0) FAULT;
  return syscall(SYS_clock_gettime, clock, time);
}
"""


@pytest.mark.parametrize(
    ("fault", "options", "status", "ours"),
    [("*(volatile int *)0 = 0", [], 7, 7), ("abort()", ["--fail-on=error"], 0, 2)],
)
def test_its_crash_does_not_cost_the_job(tracer, tmp_path, fault, options, status, ours):
    build = ["cc", "-shared", "-fPIC", f"-DFAULT={fault}", "-xc", "-", "-o", "faulty.so"]
    assert tracer.call(build, input=FAULTY).returncode == 0
    job = python(f"{PRINT_SIGNALS}\nos._exit({status})")
    env = tracer.environment(LD_PRELOAD=tmp_path / "faulty.so")
    with started(tracer, tracer.command, "run", *options, "--", *job, env=env) as run:
        run.stdout.readline()
        (tmp_path / "now").touch()
        eventually(lambda: not (tmp_path / "now").exists())
        run.send_signal(signal.SIGTERM)
        assert int(run.stdout.readline()) == signal.SIGTERM
        run.send_signal(LAST_SIGNAL)
        assert "crashed, and the job went on" in run.stderr.read()
        assert run.wait(DEADLINE) == ours
