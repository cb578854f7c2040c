"""What a mark costs, and that twenty times as many take no more memory or room to report on."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MOST_GROWTH = 1.5

TIMING = """
import time, timeit
for statement in "empty('step')", "mark('step')", "with scope('eval'): pass":
    setup = "from gputrace import mark, scope\\ndef empty(name): pass"
    times = timeit.repeat(statement, setup, time.thread_time, repeat=15, number=20_000)
    print(min(times) / 20_000 * 1e9)
"""


def measure(command):
    """Its output, and its peak memory in MiB."""
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0, command
    return output, usage.ru_maxrss / 1024


def costs(build, folder):
    preload = {"LD_PRELOAD": str(build / "lib/libgputrace.so"), "GPUTRACE_DIR": folder}
    ways = {"untraced": {}, "dormant": {**preload, "GPUTRACE_START": "dormant"}, "traced": preload}
    print(f"{'ns':10}{'C mark':>10}{'empty def':>12}{'mark':>8}{'scope':>8}")
    for way, settings in ways.items():
        env = {**os.environ, "PYTHONPATH": str(ROOT / "python"), **settings}
        c = subprocess.check_output([build / "tests/benchmarks/bench_marks", "5000000"], env=env)
        python = subprocess.check_output([sys.executable, "-B", "-c", TIMING], env=env)
        empty, mark, scope = map(float, python.split())
        print(f"{way:10}{float(c):10.1f}{empty:12.0f}{mark:8.0f}{scope:8.0f}")


def footprint(build, folder, steps):
    gputrace = build / "bin/gputrace"
    env = {**os.environ, "LD_PRELOAD": str(build / "lib/libgputrace.so"), "GPUTRACE_DIR": folder}
    job = [build / "tests/benchmarks/bench_marks", str(steps)]
    # A monitor's readings fill their share of a checkpoint by the clock, whatever the marks.
    env |= {"GPUTRACE_MAX_SIZE": "off", "GPUTRACE_MONITOR": "off"}
    subprocess.run(job, env=env, check=True, capture_output=True)
    output, memory = measure([gputrace, "report", "--format", "json", folder])
    (finding,) = json.loads(output)["findings"]
    apart = 1 / finding["growth_per"][0]["amount"]
    subprocess.run([gputrace, "fold", "--ended", folder], check=True, capture_output=True)
    size = sum(path.stat().st_size for path in Path(folder).glob("*/*-folded.gtrace")) / 1024
    print(
        f"{steps:>13,} marks: report in {memory:.1f} MiB, checkpoint {size:.1f} KiB, "
        f"1 fd every {apart:,.0f} steps"
    )
    return memory, size, abs(apart / (steps / 100) - 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build-dir", type=Path, default=Path("build"))
    parser.add_argument("--steps", type=int, default=100_000_000)
    options = parser.parse_args()
    build = options.build_dir.resolve()
    target = ["--target", "bench_marks"]
    subprocess.run(["cmake", "--build", build, *target], check=True, stdout=subprocess.DEVNULL)
    with tempfile.TemporaryDirectory() as folder:
        costs(build, f"{folder}/costs")
        few = footprint(build, f"{folder}/few", options.steps // 20)
        many = footprint(build, f"{folder}/many", options.steps)
    return 0 if max(many[0] / few[0], many[1] / few[1]) <= MOST_GROWTH and many[2] < 0.02 else 1


if __name__ == "__main__":
    sys.exit(main())
