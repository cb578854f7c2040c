"""What one event costs to record and to read, and how both grow with ten times the input."""

import shutil
import statistics
import subprocess
from concurrent.futures import ThreadPoolExecutor

from harness import bench, cpu_time, estimate, finish, tell

EVENTS = 5_000_000
USUAL = {"processes": 1, "threads": 1, "pairs": EVENTS // 2, "stacks": 1, "held": 16}
# The smaller job of each row, and what is ten times as large in the other.
GROWTHS = {
    "events": ({"pairs": 1_000_000}, ["pairs"]),
    "threads": ({"threads": 100, "pairs": 5000}, ["threads"]),
    "distinct stacks": ({"stacks": 10_000, "pairs": 20_000}, ["stacks", "pairs"]),
    "live blocks": ({"held": 100_000, "pairs": 200_000}, ["held", "pairs"]),
    "processes": ({"processes": 200, "pairs": 1000}, ["processes"]),
}


def record(setup, run="run", **shape):
    """Nanoseconds for an event, with no folding, and the job's resource usage."""
    program = [setup.build / "tests/benchmarks/bench_events", *map(str, (USUAL | shape).values())]
    environment = setup.environment(True, run, GPUTRACE_HEAP="all", GPUTRACE_MONITOR="off")
    shutil.rmtree(setup.folder / run, ignore_errors=True)
    with subprocess.Popen(program, env=environment, stdout=subprocess.PIPE) as job:
        return float(job.stdout.read()), finish(job)


def record_apart(setup):
    """The same in two jobs at once, which share nothing but the machine."""
    with ThreadPoolExecutor(2) as pool:
        return statistics.fmean(pool.map(lambda run: record(setup, run)[0], "ab"))


def usage_of(*command):
    return finish(subprocess.Popen(command, stdout=subprocess.DEVNULL))


def read(setup):
    return usage_of(setup.command, "report", setup.folder / "run")


def costs(setup, shape):
    """The CPU time and the memory of the job, the size of its trace, and those two of a report."""
    job, report = record(setup, **shape)[1], read(setup)
    size = sum(path.stat().st_size for path in (setup.folder / "run").glob("*.gtrace"))
    return cpu_time(job), job.ru_maxrss, size, cpu_time(report), report.ru_maxrss


def growth(setup, small, grown):
    large = small | {name: 10 * small[name] for name in grown}
    return [more / less for less, more in zip(costs(setup, small), costs(setup, large))]


with bench(__doc__, rounds=5) as setup:
    setup.make("bench_events")
    if setup.wants("threads"):
        rounds = [
            (record(setup)[0], record(setup, threads=2)[0], record_apart(setup))
            for _ in range(2 * setup.rounds)
        ]
        tell("An event in one thread", estimate([one for one, _, _ in rounds], 0) + " ns")
        tell("  in each of two", estimate([two / one for one, two, _ in rounds]) + "x")
        tell("  in each of two jobs", estimate([apart / one for one, _, apart in rounds]) + "x")
    if setup.wants("analyzer"):
        rounds = []
        for _ in range(setup.rounds):
            _, job = record(setup, pairs=2 * EVENTS)
            rounds.append((cpu_time(read(setup)), cpu_time(job)))
        speeds = [4 * EVENTS / seconds / 1e6 for seconds, _ in rounds]
        tell("Analyzer, million events a second", estimate(speeds, 1))
        tell("  its time over the traced job's", estimate([a / b for a, b in rounds], 2) + "x")
    if setup.wants("growth"):
        for name, (small, grown) in GROWTHS.items():
            rounds = [growth(setup, small, grown) for _ in range(setup.rounds)]
            figures = [estimate(column, 1) + "x" for column in zip(*rounds)]
            tell(f"Ten times the {name}: the job's time, memory", ", ".join(figures[:2]))
            tell("  its trace's size", figures[2])
            tell("  the report's time, memory", ", ".join(figures[3:]))
