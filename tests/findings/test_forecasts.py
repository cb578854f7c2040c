"""Each forecast against what happens when the same job is left to run."""

import sys

import pytest
from jobs import prose

from tracing import alarms, only_alarm

# Growth keeps to a timetable of 100 steps a second. Given a number of steps, the job stops there;
# given none, it goes on until it fails, and prints the step.
JOB = """
    {setup}
    kept = []
    try:
        for step in steps(150, 1.5) if sys.argv[1:] else range(100_000):
            {step}
    except (OSError, RuntimeError):
        os.write(1, b"%d" % step)
        os._exit(0)
"""
SHM_STEP = "os.close(segment(f'/step{step}', 64 * KIB))"
CASES = {
    "fds": (
        "limit_fds(1000); pool = [open(os.devnull) for _ in range(400)]",
        "kept.append(open(os.devnull))",
        "the fd limit",
    ),
    "fds-after-a-burst": (
        "limit_fds(1000); len([open(os.devnull) for _ in range(900)])",
        "kept.append(open(os.devnull))",
        "the fd limit",
    ),
    "two-leaks-of-fds": (
        "limit_fds(1000)",
        "kept.append(open(os.devnull))\n            kept += os.pipe()",
        "the fd limit",
    ),
    "shm-bytes": ("", SHM_STEP, "/dev/shm's size"),
    "shm-inodes": ("", SHM_STEP, "/dev/shm's inode limit"),
    "address-space": (
        "limit(resource.RLIMIT_AS, 1024 * MIB); arena = mmap.mmap(-1, 300 * MIB)",
        "kept.append(mmap.mmap(-1, MIB))",
        "`ulimit -v`",
    ),
    "mappings": (
        "",
        "kept += [mmap.mmap(-1, 4 * KIB) for _ in range(20)]",
        "vm.max_map_count",
    ),
    "threads": (
        "drop_privileges(); limit(resource.RLIMIT_NPROC, 400); stop = threading.Event()",
        "threading.Thread(target=stop.wait, daemon=True).start()",
        "`ulimit -u`",
    ),
    "locked-memory": (
        "limit(resource.RLIMIT_MEMLOCK, 2 * MIB); arena = memoryview(mmap.mmap(-1, 8 * MIB))",
        "lock(arena[step * 8 * KIB :], 4 * KIB)",
        "`ulimit -l`",
    ),
}
PER_STEP = {
    "two-leaks-of-fds": 3,
    "shm-bytes": 64 << 10,
    "address-space": 1 << 20,
    "mappings": 20,
    "locked-memory": 4 << 10,
}


@pytest.mark.parametrize("name", CASES)
def test_the_limit_is_met_when_it_was_foreseen(shm_job, job, name):
    setup, step, limit_name = CASES[name]
    job = job if name == "threads" else shm_job
    source = job.write(JOB.format(setup=setup, step=step))
    shm = "size=64m,nr_inodes=" + ("500" if name == "shm-inodes" else "5000")
    neighbour = "head -c 20m /dev/zero >/dev/shm/neighbour" if name.startswith("shm") else "true"
    report = job.run(sys.executable, source, "stop", shm=shm, before=neighbour)
    forecast = alarms(report)[0]["forecast"]
    assert forecast["limit_name"] == limit_name
    assert f"meets {limit_name} of" in prose(alarms(report)[0])

    command = [*job.prefix, "sh", "-c", f'{neighbour} && exec "$@"', "sh", sys.executable, source]
    steps_left = int(job.tracer.call(command, job.tracer.environment(SHM=shm)).stdout) - 150
    room = forecast["limit"] - forecast["level"]
    assert room / PER_STEP.get(name, 1) == pytest.approx(steps_left, rel=0.1)
    assert forecast["seconds_left"] == pytest.approx(room / forecast["per_second"], rel=0.01)


@pytest.mark.recorded
def test_workers_that_share_a_limit_add_up(shm_job):
    report = shm_job.python("""
        workers = []
        for rank in range(3):
            if (pid := os.fork()) == 0:
                for step in steps(100, 2):
                    os.close(segment(f"/{rank}-{step}", 64 * KIB))
                os._exit(0)
            workers.append(pid)
        for pid in workers:
            os.waitpid(pid, 0)
    """)
    finding = only_alarm(report, "leak", "growing", "warning")
    forecast = finding["forecast"]
    assert forecast["level"] == 300 * 64 << 10
    own_rate = 99 * (64 << 10) / forecast["measured_over"]
    assert forecast["per_second"] == pytest.approx(3 * own_rate, rel=0.25)
    assert "With the job's other growth" in prose(finding)


@pytest.mark.recorded
def test_a_far_limit_from_a_short_run_is_called_rough(job):
    report = job.python("""
        kept = [mmap.mmap(-1, KIB) for step in steps(100, 1)]
    """)
    assert "a rough figure, from only" in prose(only_alarm(report, "leak", "growing", "warning"))
