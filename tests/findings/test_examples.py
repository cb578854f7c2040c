"""Every example gives the finding that examples/README.md promises, at its CULPRIT line."""

import re
import signal
import sys
from pathlib import Path

import pytest
from jobs import prose

from tracing import EXAMPLES, alarms, assert_culprit, only_alarm

# Each run of these imports PyTorch, and the second way of starting changes nothing after that.
both_modes = pytest.mark.parametrize(
    "mode", ["run", pytest.param("preload", marks=pytest.mark.full)]
)


def top_holder(finding, example):
    assert_culprit(finding["holders"][0]["site"], EXAMPLES / example)
    return finding["holders"][0]


def test_every_example_is_listed_and_tested():
    tests = "".join(path.read_text() for path in EXAMPLES.parent.glob("tests/**/test_*.py"))
    listed = (EXAMPLES / "README.md").read_text()
    for example in EXAMPLES.glob("*.py"):
        assert example.name in tests
        assert example.name in listed


@pytest.mark.parametrize("mode", ["run", "preload"])
def test_fd_leak(job, mode):
    report = job.run(sys.executable, EXAMPLES / "fd_leak.py", status=1, mode=mode)
    finding = only_alarm(report, "fd-exhaustion", "leak")
    assert top_holder(finding, "fd_leak.py")["count"] > 240
    assert finding["failure"]["error"] == "EMFILE"
    assert report["gaps"] == []


def test_address_space(job):
    report = job.run(sys.executable, EXAMPLES / "address_space.py", status=1)
    holder = top_holder(only_alarm(report, "limit", "address-space"), "address_space.py")
    assert holder["bytes"] == holder["count"] * (64 << 20)


def test_shm_bus_error(shm_job):
    report = shm_job.run(sys.executable, EXAMPLES / "shm_bus_error.py", status=-signal.SIGBUS)
    finding = only_alarm(report, "shm-exhaustion", "overcommitted")
    assert top_holder(finding, "shm_bus_error.py")["bytes"] == 128 << 20


@both_modes
def test_fd_spawn(shm_job, torch_python, mode):
    report = shm_job.run(torch_python, EXAMPLES / "fd_spawn.py", status=1, mode=mode)
    finding = only_alarm(report, "fd-exhaustion", "burst")
    holder = top_holder(finding, "fd_spawn.py")
    assert (holder["owner"], holder["what"]) == ("pytorch", "PyTorch shared tensor")
    assert holder["count"] > 1000
    assert (finding["failure"]["call"], finding["failure"]["error"]) == ("shm_open", "EMFILE")
    assert "kernel.shmmni" in prose(finding)


@both_modes
def test_fd_dataloader(shm_job, torch_python, mode):
    report = shm_job.run(torch_python, EXAMPLES / "fd_dataloader.py", status=1, mode=mode)
    holder = top_holder(only_alarm(report, "fd-exhaustion", "leak"), "fd_dataloader.py")
    assert holder["sizes"][0]["bytes"] == 32
    assert holder["sizes"][0]["count"] > 950


@both_modes
@pytest.mark.parametrize(
    ("cause", "shm"), [("bytes", "size=16m"), ("inodes", "size=64m,nr_inodes=200")]
)
def test_shm_queue(shm_job, torch_python, mode, cause, shm):
    example = EXAMPLES / "shm_queue.py"
    report = shm_job.run(torch_python, example, cause, status=1, mode=mode, shm=shm)
    finding = only_alarm(report, "shm-exhaustion", cause)
    holder = top_holder(finding, "shm_queue.py")
    sender = report["processes"][finding["failure"]["process"]]
    assert sender["parent"] == holder["process"]
    assert holder["creator"]["process"] == sender["id"]
    said = shm_job.tracer.gputrace("export", "--format", "folded").stderr
    assert f"shm by {'count' if cause == 'inodes' else 'bytes'}, when" in said


def kill_job(tracer, isolated, torch_python, victims, mode):
    """Only the job is traced. Under `run`, killing its group kills gputrace too."""
    inner = [tracer.command, "run", "--"]
    if mode == "preload":
        inner = ["env", f"LD_PRELOAD={tracer.library}"]
    result = tracer.call([*isolated, torch_python, EXAMPLES / "shm_killed.py", victims, *inner])
    assert result.returncode == 0, result.stderr
    return int(re.search(r"left behind: (\d+)", result.stdout)[1])


@pytest.mark.parametrize("mode", ["run", "preload"])  # Only one of them kills the monitor too.
def test_shm_killed_with_its_manager(tracer, isolated, torch_python, mode):
    assert kill_job(tracer, isolated, torch_python, "all", mode) == 8
    finding = only_alarm(tracer.report(), "shm-lifetime", "orphaned", "warning")
    assert top_holder(finding, "shm_killed.py")["count"] == 8


@both_modes
def test_shm_killed_while_its_manager_survives(tracer, isolated, torch_python, mode):
    assert kill_job(tracer, isolated, torch_python, "group", mode) == 0
    assert tracer.report()["findings"] == []


@pytest.mark.full  # test_limits.py meets the same limit in a moment.
@both_modes
def test_map_count(shm_job, torch_python, mode):
    if int(Path("/proc/sys/vm/max_map_count").read_text()) > 70000:
        pytest.skip("vm.max_map_count is too high to reach quickly")
    example = EXAMPLES / "map_count.py"
    report = shm_job.run(torch_python, example, status=1, mode=mode, shm="size=1g")
    assert top_holder(only_alarm(report, "limit", "mappings"), "map_count.py")["count"] > 60000


@pytest.mark.parametrize("strategy", ["file_descriptor", "file_system"])
def test_sender_exited(shm_job, torch_python, strategy):
    report = shm_job.run(torch_python, EXAMPLES / "sender_exited.py", strategy, status=1)
    finding = only_alarm(report, "shm-lifetime", "sender-exited")
    assert_culprit(finding["failure"]["site"], EXAMPLES / "sender_exited.py")
    receiver, sender = (report["processes"][id] for id in finding["processes"])
    assert sender["command"] == receiver["command"]


@pytest.mark.parametrize(
    "run", [0, *(pytest.param(run, marks=pytest.mark.full) for run in range(1, 20))]
)
def test_healthy(shm_job, torch_python, run):
    mode = ["run", "preload"][run % 2]
    report = shm_job.run(torch_python, EXAMPLES / "healthy.py", mode=mode, shm="size=1g")
    assert alarms(report) == []
    assert len(report["processes"]) >= 16
