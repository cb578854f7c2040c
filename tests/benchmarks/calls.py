"""What one traced call costs under 30 Python frames, beside what its peers cost.

A round starts a process for each contender on one core, and they take turns at short batches. Its
figure is the median over those turns. Rounds differ in address layout, which matters at this scale.
"""

import contextlib
import os
import shutil
import statistics
import subprocess
import sys

from harness import HERE, ROOT, await_monitors, bench, estimate, tell

BATCH_SECONDS = 0.01
WARMING_SECONDS = 0.3
TURNS = 60

PEERS = {
    "valgrind --track-fds": (["valgrind", "-q", "--tool=none", "--track-fds=yes"], []),
    "strace": (["strace", "-o", os.devnull], []),
    "strace -f": (["strace", "-f", "-o", os.devnull], []),
    "memray --native": ([], ["memray"]),
    "_record_memory_history": ([], ["history"]),
}


class Worker:
    def __init__(self, setup, work, contender):
        before, after = PEERS.get(contender, ([], []))
        if work in ("tensor", "mlp"):
            before = [ROOT / "tests/simulator/run", "--build", setup.build]
        core = max(os.sched_getaffinity(0))
        self.process = subprocess.Popen(
            ["taskset", "-c", str(core), *before, sys.executable, HERE / "worker.py", work, *after],
            env=setup.environment(contender == "gputrace", OMP_NUM_THREADS="1"),
            cwd=setup.folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL if "valgrind" in contender else None,
            text=True,
        )
        self.steps = 3

    def batch(self):
        print(self.steps, file=self.process.stdin, flush=True)
        return float(self.process.stdout.readline())

    def warm(self):
        self.batch()
        for _ in range(round(WARMING_SECONDS / BATCH_SECONDS)):
            self.steps = max(round(BATCH_SECONDS / self.batch()), 1)


def one_round(setup, work, contenders):
    """Each contender's time for a step, and the median of its ratios to the untraced one's."""
    with contextlib.ExitStack() as stack:
        workers = {name: Worker(setup, work, name) for name in ["untraced", *contenders]}
        for worker in workers.values():
            stack.enter_context(worker.process)
            worker.warm()
        times = {name: [] for name in workers}
        for turn in range(TURNS):
            for name in list(workers)[:: 1 if turn % 2 else -1]:
                times[name].append(workers[name].batch())
    await_monitors()
    shutil.rmtree(setup.folder / "run", ignore_errors=True)
    pairs = {name: zip(times[name], times["untraced"]) for name in contenders}
    ratios = {name: statistics.median(a / b for a, b in pairs[name]) for name in contenders}
    return statistics.median(times["untraced"]), ratios


def compare(setup, work, title, peers):
    rounds = [one_round(setup, work, ["gputrace", *peers]) for _ in range(setup.rounds)]
    tell(title, f"{estimate([base * 1e6 for base, _ in rounds], 2)} µs untraced")
    for name in ["gputrace", *peers]:
        ratio = estimate([ratios[name] for _, ratios in rounds])
        added = estimate([(ratios[name] - 1) * base * 1e6 for base, ratios in rounds], 2)
        tell(f"  {name}", f"{ratio}x, {added} µs more")
    return [ratios for _, ratios in rounds]


with bench(__doc__, rounds=5) as setup:
    history = "_record_memory_history"
    if setup.wants("tensor"):
        rounds = compare(setup, "tensor", "CUDA tensor, simulated GPU", [history])
        shares = [(ratios["gputrace"] - 1) / (ratios[history] - 1) for ratios in rounds]
        tell("  share of the peer's added time", estimate(shares))
    if setup.wants("mlp"):
        compare(setup, "mlp", "MLP training step, simulated GPU", [history])
    if setup.wants("open"):
        peers = ["valgrind --track-fds", "strace"]
        compare(setup, "open_and_close", "open and close", peers)
    if setup.wants("mmap"):
        compare(setup, "map_and_unmap", "mmap and munmap", ["memray --native"])
    if setup.wants("true"):
        compare(setup, "start_true", "Starting `true`", [])
    if setup.wants("fork"):
        for fds in (3, 1000, 10_000):
            compare(setup, f"fork={fds}", f"A fork with {fds:,} open fds", ["strace -f"])
