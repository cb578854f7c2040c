"""The OOM killer and its look-alikes, on cgroup files that the job writes itself."""

import runpy
import signal
import textwrap
import time
from pathlib import Path

import pytest
from jobs import Job, prose

from tracing import alarms, only_alarm

Kernel = runpy.run_path(str(Path(__file__).parent / "site-packages/cgroupkit.py"))["Kernel"]
MIB, GIB = 1 << 20, 1 << 30
KILLED = -signal.SIGKILL
both_versions = pytest.mark.parametrize("version", [1, 2])


@pytest.fixture
def run(tracer, isolated, tmp_path):
    def run(text, version=2, status=KILLED, env=None, enter=True, **files):
        run.job = Job(tracer, (*isolated, *Kernel(tmp_path, version).create(**files)))
        start = f"from cgroupkit import GIB, Kernel\nkernel = Kernel(){'.enter()' * enter}\n"
        settings = {"COMMAND": tracer.command, **(env or {})}
        return run.job.python(start + textwrap.dedent(text), status=status, env=settings)

    return run


def rows(table):
    assert sum(row["bytes"] for row in table["rows"]) == table["limit"]
    return {row["owner"]: row for row in reversed(table["rows"])}


def other_kill(report):
    assert alarms(report) == []
    (sentence,) = report["other_kills"]
    return sentence


@both_versions
def test_a_kill_at_an_ancestors_limit(run, version):
    report = run(
        """
        data = b"x" * (150 * MIB)  # CULPRIT
        kernel.reach(198 * MIB)
        kernel.oom_kill()
        """,
        version,
        limit=200 * MIB,
    )
    finding = only_alarm(report, "host-oom", "killed")
    assert finding["summary"].startswith("Out of host memory: the kernel's OOM killer ended pid")
    assert "not GPU memory" in prose(finding)
    run.job.assert_site(finding["holders"][0])
    table = finding["host"]
    assert (table["cgroup"], table["limit"], table["used"]) == ("/pod", 200 * MIB, 198 * MIB)
    assert rows(table)["processes"]["parts"]["heap"] == pytest.approx(150 * MIB, rel=0.1)
    assert report["other_kills"] == []
    assert run.job.tracer.report("oom")["hosts"] == [table]


def test_a_limit_above_what_a_container_mounts(run):
    report = run("kernel.reach(GIB - MIB)\nkernel.oom_kill()", 1, mount_root="/pod/job")
    finding = only_alarm(report, "host-oom", "killed")
    assert (finding["host"]["cgroup"], finding["host"]["limit"]) == ("/pod/job", GIB)
    assert "The traced processes held little of it" in prose(finding)


def test_the_whole_machine_without_a_cgroup(run):
    report = run(
        """
        kernel.fill_machine(63 * GIB)
        kernel.wait_for(f"sample pid={os.getpid()} ", f"used={63 * GIB}")
        kernel.oom_kill()
        """,
        enter=False,
    )
    finding = only_alarm(report, "host-oom", "killed")
    assert (finding["host"]["cgroup"], finding["host"]["limit"]) == (None, 64 * GIB)
    assert "more RAM" in prose(finding)


def test_a_detached_monitor_outlives_the_job_and_tells(tracer, isolated, tmp_path):
    prefix = (*isolated, *Kernel(tmp_path, 2).create())
    job = Job(tracer, prefix)
    job.python(
        """
        from cgroupkit import GIB, Kernel
        kernel = Kernel()
        kernel.fill_machine(63 * GIB)
        kernel.wait_for(f"sample pid={os.getpid()} ", f"used={63 * GIB}")
        kernel.oom_kill()
        """,
        status=KILLED,
        mode="preload",
        before="mount -t tmpfs tmpfs /sys/fs/cgroup",
        env={"COMMAND": tracer.command},
    )
    deadline = time.monotonic() + 60
    while not any(record["type"] == "monitor-end" for record in tracer.records()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    finding = only_alarm(tracer.report(), "host-oom", "killed")
    assert finding["summary"].startswith("Out of host memory")


def test_one_request_that_fills_the_cgroup_between_two_readings(run):
    report = run(
        """
        kernel.reach(20 * MIB)
        monitor = os.getppid()
        os.kill(monitor, signal.SIGSTOP)
        libc.malloc(ctypes.c_size_t(2 * GIB))  # CULPRIT
        kernel.count(1, 1)
        if os.fork() == 0:
            time.sleep(0.5)
            os.kill(monitor, signal.SIGCONT)
            os._exit(0)
        kernel.kill()
        """
    )
    finding = only_alarm(report, "host-oom", "killed")
    run.job.assert_site(finding["holders"][0])
    assert "asked for 2 GiB more" in prose(finding)


def test_a_worker_is_killed_and_its_parent_exits(run):
    report = run(
        """
        data = b"x" * (100 * MIB)
        block = mmap.mmap(-1, 40 * MIB)
        block.write(data[: 40 * MIB])

        def work():
            kernel.enter()
            block[::4096]
            own = b"y" * (120 * MIB)  # CULPRIT
            kernel.reach(299 * MIB)
            kernel.oom_kill()

        in_child(work)
        sys.exit(1)
        """,
        status=1,
        limit=300 * MIB,
    )
    finding = only_alarm(report, "host-oom", "killed")
    (worker,) = [p for p in report["processes"] if p["end"].get("signal") == signal.SIGKILL]
    assert f"ended pid {worker['pid']} " in finding["summary"]
    assert "exited with status 1" in prose(finding)
    run.job.assert_site(finding["holders"][0])
    # Both processes have the data and the block in their RSS, and each counts once.
    table = rows(finding["host"])
    assert table["shared"]["bytes"] == pytest.approx(40 * MIB, rel=0.05)
    assert table["processes"]["processes"] == [worker["id"]]
    assert table["processes"]["bytes"] == pytest.approx(120 * MIB, rel=0.08)


@pytest.mark.recorded
def test_the_kill_takes_in_the_growth_that_led_to_it(run):
    report = run(
        """
        kept = []
        for _ in steps(60, 4):
            kept.append(mmap.mmap(-1, 3 * MIB, mmap.MAP_PRIVATE))  # CULPRIT
            kept[-1][::4096] = bytes(768)
            kernel.charge((20 + 3 * len(kept)) * MIB)
        kernel.oom_kill()
        """,
        limit=200 * MIB,
    )
    finding = only_alarm(report, "host-oom", "killed")
    assert "keeps growing" in prose(finding)
    assert finding["advice"][0].startswith("Unmap each one")
    assert finding["forecast"]["limit"] == 200 * MIB
    run.job.assert_site(finding["holders"][0])


@both_versions
def test_kill_9_near_the_limit_with_the_count_unchanged(run, version):
    sentence = other_kill(run("kernel.reach(GIB - MIB)\nkernel.kill()", version))
    assert "not the kernel's OOM killer" in sentence
    assert "systemd-oomd" in sentence


def test_kill_9_far_from_the_limit_while_the_machine_kills_another_job(run):
    sentence = other_kill(run("kernel.reach(100 * MIB)\nkernel.count(0, 1)\nkernel.kill()"))
    assert "not the kernel's OOM killer" in sentence
    assert "10% of its 1 GiB limit" in sentence


def test_a_neighbour_in_the_cgroup_is_killed_and_the_job_goes_on(run):
    report = run(
        """
        kernel.reach(GIB - MIB)
        kernel.count(1, 1)
        kernel.wait_for("oom-kill path=/pod/job")
        time.sleep(0.3)
        kernel.reach(100 * MIB)
        kernel.kill()
        """
    )
    assert "seemingly elsewhere" in other_kill(report)


WITH_THE_MONITOR = "os.kill(os.getppid(), signal.SIGKILL)\nkernel.kill()"


def test_the_monitor_dies_with_the_job_near_the_limit(run):
    finding = only_alarm(run("kernel.reach(GIB - MIB)\n" + WITH_THE_MONITOR), "host-oom", "killed")
    assert finding["summary"].startswith("Probably out of host memory")
    assert "monitor did not outlive it" in prose(finding)


@both_versions
def test_the_monitor_dies_with_the_job_in_a_cgroup_full_of_page_cache(run, version):
    report = run("kernel.reach(200 * MIB, cache=824 * MIB)\n" + WITH_THE_MONITOR, version)
    assert report["findings"] == []


def test_a_schedulers_time_limit_near_the_memory_limit(run):
    report = run(
        """
        kernel.reach(GIB - MIB)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        os.kill(os.getppid(), signal.SIGTERM)
        kernel.wait_for("told-to-stop")
        os.kill(os.getppid(), signal.SIGKILL)
        kernel.kill()
        """
    )
    assert report["findings"] == []


def test_a_kernel_that_does_not_count_kills(run):
    report = run("kernel.reach(GIB - MIB)\nkernel.kill()", 1, counts=False)
    finding = only_alarm(report, "host-oom", "killed")
    assert finding["summary"].startswith("Probably")
    assert "could not be read" in prose(finding)


def test_without_a_monitor_nothing_is_claimed(job):
    report = job.python(
        "in_child(lambda: os.kill(os.getpid(), signal.SIGKILL))\nsys.exit(1)",
        status=1,
        env={"GPUTRACE_MONITOR": "0"},
    )
    assert "Without a monitor" in other_kill(report)


def test_a_healthy_job_may_kill_its_helper(job):
    report = job.python("in_child(lambda: os.kill(os.getpid(), signal.SIGKILL))")
    assert (report["findings"], report["other_kills"]) == ([], [])
