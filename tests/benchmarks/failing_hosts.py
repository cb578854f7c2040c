"""How a report grows with ten times the hosts, when every one of them fails or leaks.

Each host repeats one of the released traces, which have a cause each. The parts are their names.
Those of collectives are left to nccl_ranks, since copies of one rank are no communicator.
"""

import math
import subprocess

from harness import ROOT, bench, cpu_time, estimate, finish, tell

# For the larger cluster: as many hosts as take about this long, and at most so many.
SECONDS = 3
MOST_HOSTS = 4000


def usage_of(setup, trace, hosts):
    program = setup.build / "tests/benchmarks/bench_failing_hosts"
    with subprocess.Popen([program, trace, str(hosts)], stdout=subprocess.PIPE) as report:
        assert int(report.stdout.read()) > 0, trace
        return finish(report)


def growth(setup, trace, hosts):
    less, more = (usage_of(setup, trace, count) for count in (hosts, 10 * hosts))
    return cpu_time(more) / cpu_time(less), more.ru_maxrss / less.ru_maxrss


with bench(__doc__, rounds=3) as setup:
    setup.make("bench_failing_hosts")
    for trace in sorted((ROOT / "tests/released/version_1").glob("*.gtpack")):
        if "folded" in trace.stem or "collective" in trace.stem or not setup.wants(trace.stem):
            continue
        for_one = cpu_time(usage_of(setup, trace, 10)) / 10
        hosts = math.ceil(min(SECONDS / for_one, MOST_HOSTS) / 10)
        rounds = [growth(setup, trace, hosts) for _ in range(setup.rounds)]
        time, memory = (estimate(column, 1) for column in zip(*rounds))
        tell(f"{trace.stem}, from {hosts} hosts", f"{time}x the time, {memory}x the memory")
