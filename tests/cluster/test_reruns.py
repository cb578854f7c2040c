"""A name that is used again means the latest run, and the ranks of one job still share it."""

import os
import sys

import pytest
from live_jobs import DEADLINE, EXHAUST, python, started
from test_identity import ranks, runs, step, with_settings, worker

from tracing import alarms
from waiting import eventually

NAMED = {"GPUTRACE_RUN": "train"}
FAILS = python(EXHAUST)
WAITS = ["sh", "-c", "echo; read line"]


def trace(tracer, settings, *job, **options):
    return tracer.trace(*(job or ["true"]), env={**NAMED, **settings}, **options)


def of(tracer, name, *subject):
    return tracer.report(*(subject or ["report"]), tracer.folder / name)


def kinds(report):
    return [finding["kind"] for finding in alarms(report)]


def assert_two_runs(tracer, name="train"):
    assert runs(tracer) == [name, f"{name}.1"]
    assert kinds(tracer.report()) == kinds(of(tracer, name)) == []
    assert kinds(of(tracer, f"{name}.1")) == ["fd-exhaustion"]


@pytest.fixture
def on_host(isolated):
    """A prefix that gives a command a host of its own."""

    def prefix(name):
        own = ["unshare", "--uts", "--pid", "--fork", "--mount-proc"]
        return [*isolated, *own, "sh", "-c", f'hostname {name} && "$@"', "sh"]

    return prefix


@pytest.mark.parametrize("mode", ["run", "preload"])
@pytest.mark.parametrize("setting", [{}, {"GPUTRACE_MONITOR": "off"}, {"GPUTRACE_SPOOL": "local"}])
def test_a_healthy_rerun_is_not_failed_for_the_first(tracer, mode, setting):
    trace(tracer, setting, *FAILS, mode=mode)
    trace(tracer, setting, "sh", "-c", "env true; env true", mode=mode)
    assert tracer.gputrace("report", "--fail-on", "error").returncode == 0
    assert_two_runs(tracer)
    again = tracer.gputrace("run", "--fail-on=error", "true", env=tracer.environment(**NAMED))
    assert (again.returncode, runs(tracer)) == (0, ["train", "train.1", "train.2"])


def test_the_users_own_files_stay_where_they_are(tracer):
    trace(tracer, {}, *FAILS)
    own = {"model.ckpt", "uv.lock", "seed-42.control"}
    for name in own:
        (tracer.folder / "train" / name).touch()
    trace(tracer, {})
    assert_two_runs(tracer)
    assert own <= set(os.listdir(tracer.folder / "train"))


def test_a_run_with_no_seats_is_moved_aside_too(tracer):
    trace(tracer, {}, *FAILS)
    for seat in tracer.folder.glob("*/*.seat"):
        seat.unlink()
    trace(tracer, {})
    assert_two_runs(tracer)


@pytest.mark.parametrize("spool", ["off", "local"])
def test_what_outlives_the_first_run_stays_in_it(tracer, spool):
    code = """
import os, sys
if os.fork() != 0: os._exit(0)
input()
for _ in range(20_000): os.close(os.dup(0))
if os.fork() == 0: os._exit(0)
os.execv(sys.executable, [sys.executable, '-S', '-c', sys.argv[1]])
"""
    env = tracer.environment(preload=True, GPUTRACE_SPOOL=spool, **NAMED)
    with started(tracer, *python(code, EXHAUST), env=env) as first:
        first.wait(DEADLINE)
        trace(tracer, {"GPUTRACE_SPOOL": spool})
        assert "gputrace:" not in first.communicate("\n", DEADLINE)[1]
    eventually(lambda: not list(tracer.folder.glob("*/*.spool")))
    assert len(of(tracer, "train")["processes"]) == 1
    assert_two_runs(tracer)
    eventually(lambda: of(tracer, "train.1")["gaps"] == [])


def test_programs_that_overlap_are_one_run(tracer):
    with started(tracer, *WAITS, env=tracer.environment(preload=True, **NAMED)) as server:
        server.stdout.readline()
        for mode in ("run", "preload"):
            trace(tracer, {}, mode=mode)
    assert runs(tracer) == ["train"]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (lambda rank: {"RANK": rank, "WORLD_SIZE": 2},) * 2,
        (lambda rank: worker(rank, 2), lambda rank: worker(rank, 2, MASTER_PORT=4000)),
        (lambda rank: step(rank, 2), lambda rank: step(rank, 2, SLURM_STEP_ID=1)),
        (lambda rank: step(rank, 2), lambda rank: step(rank, 2, SLURM_RESTART_COUNT=1)),
    ],
    ids=["plain", "another port", "next step", "requeue"],
)
def test_ranks_that_run_one_after_another_join_their_own_attempt(tracer, first, second):
    trace(tracer, first(0), *FAILS, mode="preload")
    trace(tracer, first(1))
    trace(tracer, second(1), mode="preload")
    trace(tracer, second(0))
    assert_two_runs(tracer)
    assert ranks(of(tracer, "train")) == ranks(of(tracer, "train.1")) == [0, 1]


def test_ranks_that_start_at_once_move_the_last_run_once(tracer):
    script = "for rank in $(seq 0 11); do RANK=$rank LD_PRELOAD=$0 /bin/true & done; wait"
    for _ in range(4):
        tracer.call(
            ["sh", "-c", script, tracer.library], tracer.environment(WORLD_SIZE=12, **NAMED)
        )
    assert [ranks(of(tracer, name)) for name in runs(tracer)] == [list(range(12))] * 4


def test_a_rendezvous_id_that_repeats_is_another_run_but_a_restart_is_not(tracer):
    def launch(agent, attempt, *job):
        errors = f"/tmp/torchelastic_{agent}/job_x/attempt_{attempt}/0/error.json"
        settings = worker(0, 1, TORCHELASTIC_RUN_ID="job", TORCHELASTIC_ERROR_FILE=errors)
        tracer.trace(*job, mode="preload", env=settings)

    launch("a", 0, *FAILS)
    launch("a", 1, "true")
    (name,) = runs(tracer)
    launch("b", 0, "sh", "-c", "env true; env true")
    assert_two_runs(tracer, name)


def test_two_programs_of_one_step_are_one_run(tracer):
    for rank in (0, 0, 1, 1):
        trace(tracer, step(rank, 2), mode="preload")
    assert runs(tracer) == ["train"]


def test_ranks_on_other_hosts_join_and_a_rerun_there_does_not(tracer, on_host):
    trace(tracer, worker(0, 2), *FAILS, prefix=on_host("a"))
    trace(tracer, worker(1, 2), prefix=on_host("b"))
    trace(tracer, worker(0, 2), prefix=on_host("c"))
    assert_two_runs(tracer)
    assert ranks(of(tracer, "train.1")) == [0, 1]


@pytest.mark.parametrize("setting", [{}, {"GPUTRACE_MONITOR": "off"}, {"GPUTRACE_SPOOL": "local"}])
def test_launchers_on_two_hosts_are_one_run_while_one_is_running(tracer, on_host, setting):
    command = [*on_host("a"), tracer.command, "run", "--", *WAITS]
    with started(tracer, *command, env=tracer.environment(**NAMED, **setting)) as first:
        first.stdout.readline()
        trace(tracer, setting, *FAILS, prefix=on_host("b"))
        first.communicate("\n", DEADLINE)
    assert runs(tracer) == ["train"]
    trace(tracer, setting, prefix=on_host("c"))
    assert_two_runs(tracer)


def test_tasks_with_a_disk_of_their_own_tell_their_scripts_apart(tracer, tmp_path):
    for job in (FAILS, [sys.executable, "-S", "-c", "pass"]):
        task = with_settings({"GPUTRACE_DIR": tracer.folder}, *job)
        script = ["sh", "-c", '"$@"; "$@"', "sh", *task]
        trace(tracer, {"GPUTRACE_DIR": tmp_path / "head"}, *script, mode="preload")
    assert_two_runs(tracer)
    assert len(of(tracer, "train")["processes"]) == 2
