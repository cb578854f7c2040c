"""GPUTRACE_MAX_SIZE, with live jobs that pace themselves, so that speed changes nothing."""

import fcntl
import os
import signal
import time

import pytest
from live_jobs import children_of, monitors, python, started

from tracing import alarms
from waiting import eventually, has_ended

MIB = 1 << 20
BUDGET = {"GPUTRACE_MAX_SIZE": "1M"}

# Each open records a long new name, so a round of 100 writes 20 KiB.
CHURN = """
import glob, os, sys, threading, time
run = os.path.join(os.environ['GPUTRACE_DIR'], os.environ['GPUTRACE_RUN'])
names = [letter * 200 for letter in 'ab']
for name in names: os.close(os.open(name, os.O_CREAT))
def used():
    try: return sum(os.stat(path).st_blocks * 512 for path in glob.glob(run + '/*'))
    except FileNotFoundError: return used()
def churn(rounds, paced=True):
    for _ in range(rounds):
        for name in names * 50: os.close(os.open(name, os.O_RDONLY))
        while paced and used() > 600_000: time.sleep(0.02)
"""


def run_of(tracer):
    (run,) = tracer.folder.iterdir()
    return run


def disk_use(tracer):
    return sum(path.stat().st_blocks * 512 for path in run_of(tracer).iterdir())


def calls(tracer, function):
    return sum(c["calls"] for c in tracer.report("calls")["calls"] if function in c["function"])


def stops(report):
    return [gap for gap in report["gaps"] if "recording stopped" in gap]


def said(result):
    return [line for line in result.stderr.splitlines() if line.startswith("gputrace:")]


@pytest.mark.parametrize("mode", ["run", "preload"])
def test_a_long_job_stays_within_its_budget_and_keeps_what_it_holds(tracer, mode):
    code = """
kept = [os.eventfd(0)]
resume = threading.Event()
def idle():
    kept.append(os.eventfd(0))
    resume.wait()
    os.close(kept.pop(1))
thread = threading.Thread(target=idle)
thread.start()
most = 0
for _ in range(200):
    os.close(os.eventfd(0))
    churn(1)
    most = max(most, used())
resume.set()
thread.join()
print(most)
"""
    result = tracer.trace(*python(CHURN + code), mode=mode, env=BUDGET)
    assert (result.returncode, said(result)) == (0, [])
    assert int(result.stdout) <= MIB
    report = tracer.report("fds", "--all")
    assert (report["gaps"], alarms(report)) == ([], [])
    assert report["folded"]["until"] > 0
    assert [item["what"] for item in report["items"]].count("eventfd") == 1
    assert calls(tracer, "eventfd") == 202
    assert report["resources"][0]["acquired"] > 20_000
    assert disk_use(tracer) <= MIB < sum(path.stat().st_size for path in run_of(tracer).iterdir())
    assert "Folded up to " in tracer.gputrace("report").stdout


def test_finished_workers_do_not_pile_up(tracer):
    code = """
for number in range(150):
    if os.fork() == 0:
        os.close(os.eventfd(0))
        os._exit(7 if number == 20 else 0)
    os.wait()
    while used() > 600_000: time.sleep(0.02)
"""
    assert tracer.trace(*python(CHURN + code), env=BUDGET).returncode == 0
    report = tracer.report()
    assert report["gaps"] == []
    assert len(list(run_of(tracer).iterdir())) < 60
    assert len(report["processes"]) + report["folded"]["processes"] == 151
    assert report["folded"]["processes"] > 50
    assert [process["end"].get("status") for process in report["processes"]].count(7) == 1
    assert calls(tracer, "eventfd") == 150


def test_reports_during_folds_and_killed_folds_miss_nothing(tracer):
    code = """
import select
rounds = 0
while not select.select([0], [], [], 0)[0]:
    os.close(os.eventfd(0))
    churn(1)
    rounds += 1
print(rounds)
"""
    command = [tracer.command, "run", "--", *python(CHURN + code)]
    with started(tracer, *command, env=tracer.environment(**BUDGET)) as job:
        eventually(lambda: list(tracer.folder.glob("*/*-folded.gtrace")))
        traced = tracer.report()["processes"][0]["pid"]
        lasting = children_of(job.pid)[:2]  # The job and the witness.
        assert traced in lasting
        for _ in range(4):
            folder = eventually(lambda: set(children_of(job.pid)) - set(lasting)).pop()
            try:
                os.kill(folder, signal.SIGKILL)
            except ProcessLookupError:
                pass
            report = tracer.report("fds")
            assert [gap for gap in report["gaps"] if "still running" not in gap] == []
            assert report["resources"][0]["live"] < 8
        rounds = int(job.communicate("\n")[0])
    assert tracer.report()["gaps"] == []
    assert calls(tracer, "eventfd") == rounds


def test_an_fd_whose_record_waits_for_a_fold_is_not_untraced(tracer):
    code = "print(); input(); churn(100, paced=False)"
    command = [tracer.command, "run", "--", *python(CHURN + code)]
    with started(tracer, *command, env=tracer.environment(**BUDGET)) as job:
        job.stdout.readline()
        place = next(run_of(tracer).glob("*.control"))
        with place.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # As a pack does, for which a fold waits.
            print(file=job.stdin, flush=True)
            eventually(lambda: disk_use(tracer) > 0.68 * MIB)
            time.sleep(0.5)  # Several of the monitor's looks would fall in this.
        job.communicate()
    assert [gap for gap in tracer.report()["gaps"] if "untraced" in gap] == []


def test_with_no_monitor_all_processes_stop_at_the_one_budget(tracer):
    code = """
for _ in range(40):
    if os.fork() == 0:
        churn(3, paced=False)
        os._exit(0)
    os.wait()
print('done')
"""
    env = {**BUDGET, "GPUTRACE_MONITOR": "off"}
    result = tracer.trace(*python(CHURN + code), mode="preload", env=env)
    assert (result.returncode, result.stdout) == (0, "done\n")
    (line,) = said(result)
    assert "reached GPUTRACE_MAX_SIZE, and no monitor" in line
    assert 0.9 * MIB < disk_use(tracer) <= 1.02 * MIB
    report = tracer.report()
    assert "no monitor was there to fold it" in stops(report)[0]
    assert alarms(report) == []


def test_a_job_goes_on_after_its_monitor_is_killed(tracer):
    code = "churn(40); print('folded'); input(); churn(80, paced=False); print('done')"
    env = tracer.environment(preload=True, **BUDGET)
    with started(tracer, *python(CHURN + code), env=env) as job:
        assert job.stdout.readline() == "folded\n"
        (monitor,) = monitors(tracer)
        os.kill(monitor, signal.SIGKILL)
        eventually(lambda: has_ended(monitor))
        output, errors = job.communicate("\n")
    assert (job.returncode, output) == (0, "done\n")
    assert errors.count("gputrace: recording stopped") == 1
    assert disk_use(tracer) <= 1.02 * MIB
    assert len(stops(tracer.report())) == 1


def test_a_job_that_holds_too_much_is_told_so(tracer):
    code = """
import mmap, select
files = [os.open(name, os.O_RDWR) for name in names]
for fd in files: os.ftruncate(fd, 1)
libc = __import__('ctypes').CDLL(None)
for number in range(20_000): libc.mmap(0, 1, mmap.PROT_READ, mmap.MAP_SHARED, files[number % 2], 0)
churn(100, paced=False)
"""
    result = tracer.trace(*python(CHURN + code), env=BUDGET)
    assert result.returncode == 0
    assert "recording stopped" in said(result)[0]
    report = tracer.report("oom")
    assert "GPUTRACE_MAX_SIZE" in stops(report)[0]
    assert [row["live"] for row in report["resources"] if row["resource"] == "mapping"][0] >= 20_000


@pytest.mark.parametrize("value", ["lots", "12", "-1G"])
def test_a_bad_size_is_named_once_and_ignored(tracer, value):
    result = tracer.trace("sh", "-c", "/bin/true; /bin/true", env={"GPUTRACE_MAX_SIZE": value})
    (line,) = said(result)
    assert f"GPUTRACE_MAX_SIZE={value} is ignored: give a size of at least 1M" in line
    assert stops(tracer.report()) == []


def test_the_fold_command_shrinks_a_run_and_refuses_a_file(tracer):
    tracer.trace(*python(CHURN + "churn(100, paced=False)"), env={"GPUTRACE_MAX_SIZE": "off"})
    before = tracer.report("calls")
    assert "folded" not in before
    result = tracer.gputrace("fold", next(run_of(tracer).glob("*.gtrace")))
    assert (result.returncode, "only a run's whole folder" in result.stderr) == (2, True)
    assert disk_use(tracer) > 2_000_000
    assert tracer.gputrace("fold").stdout.startswith("Folded ")
    assert disk_use(tracer) < 200_000
    assert tracer.report("calls")["calls"] == before["calls"]


@pytest.mark.parametrize("spool", [False, True])
def test_a_folded_run_can_be_copied_from_a_spool_and_packed(tracer, tmp_path, spool):
    code = """
if os.environ['GPUTRACE_SPOOL'] != 'off': run = os.environ['GPUTRACE_SPOOL'] + '/*'
kept = os.eventfd(0)
if os.fork() == 0: os._exit(os.eventfd(0) * 0)
os.wait()
churn(80)
"""
    (tmp_path / "spool").mkdir()
    env = {**BUDGET, "GPUTRACE_SPOOL": tmp_path / "spool" if spool else "off"}
    assert said(tracer.trace(*python(CHURN + code), env=env)) == []
    report = tracer.report("fds", "--all")
    assert (report["gaps"], len(report["processes"])) == ([], 2)
    assert report["folded"]["until"] > 0
    assert disk_use(tracer) <= MIB
    packed = tracer.report("fds", "--all", tracer.gputrace("pack").stdout.strip())
    assert {**packed, "traces": report["traces"]} == report


def test_a_damaged_checkpoint_is_reported_and_not_replaced(tracer):
    tracer.trace(*python(CHURN + "churn(5, paced=False)"))
    tracer.gputrace("fold", "--until", tracer.report()["duration"] / 2)
    (checkpoint,) = run_of(tracer).glob("*-folded.gtrace")
    damaged = bytearray(checkpoint.read_bytes())
    damaged[300] ^= 1
    checkpoint.write_bytes(damaged)
    assert any("is damaged" in gap for gap in tracer.report()["gaps"])
    assert tracer.gputrace("fold").returncode == 2
    assert checkpoint.read_bytes() == damaged
