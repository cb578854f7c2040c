"""How recording scales with threads, and how reading scales with events."""

import shutil
import statistics
import subprocess
from concurrent.futures import ThreadPoolExecutor

from harness import bench, cpu_time, estimate, finish, tell

EVENTS = 5_000_000


def record(setup, threads, events, run="run"):
    """Nanoseconds for an event, with no folding."""
    program = [setup.build / "tests/benchmarks/bench_events", str(threads), str(events // 2)]
    settings = {"GPUTRACE_HEAP": "all", "GPUTRACE_MONITOR": "off"}
    shutil.rmtree(setup.folder / run, ignore_errors=True)
    return float(subprocess.check_output(program, env=setup.environment(True, run, **settings)))


def record_apart(setup):
    """The same in two jobs at once, which share nothing but the machine."""
    with ThreadPoolExecutor(2) as pool:
        return statistics.fmean(pool.map(lambda run: record(setup, 1, EVENTS, run), "ab"))


def read(setup, run):
    report = [setup.command, "report", setup.folder / run]
    return finish(subprocess.Popen(report, stdout=subprocess.DEVNULL))


with bench(__doc__, rounds=5) as setup:
    setup.make("bench_events")
    if setup.wants("threads"):
        rounds = [
            (record(setup, 1, EVENTS), record(setup, 2, EVENTS), record_apart(setup))
            for _ in range(4 * setup.rounds)
        ]
        tell("An event in one thread", estimate([one for one, _, _ in rounds], 0) + " ns")
        tell("  in each of two", estimate([two / one for one, two, _ in rounds]) + "x", "1.2x")
        tell("  in each of two jobs", estimate([apart / one for one, _, apart in rounds]) + "x")
    if setup.wants("analyzer"):
        record(setup, 1, EVENTS, "small")
        record(setup, 1, 10 * EVENTS, "large")
        rounds = [(read(setup, "small"), read(setup, "large")) for _ in range(setup.rounds)]
        speeds = [10 * EVENTS / cpu_time(large) / 1e6 for _, large in rounds]
        tell("Analyzer, million events a second", estimate(speeds, 1), "20")
        times = [cpu_time(large) / cpu_time(small) for small, large in rounds]
        tell("  time at ten times the events", estimate(times, 1) + "x", "11x")
        sizes = [large.ru_maxrss / small.ru_maxrss for small, large in rounds]
        tell("  memory at ten times the events", estimate(sizes, 2) + "x", "1x")
