"""The size of a GPU training run's trace and pack for each event, and how fast they are read.

The peer is PyTorch's snapshot of its memory history, which is read by only unpickling it.
"""

import json
import pickle
import shutil
import subprocess
import sys
import time
from collections import defaultdict

from harness import HERE, ROOT, bench, cpu_time, estimate, finish, tell, written

STEPS = 25_000  # About 30 s.
SNAPSHOT_STEPS = 200


def train(setup, steps, *peer):
    simulator = [ROOT / "tests/simulator/run", "--build", setup.build]
    subprocess.run(
        [*simulator, sys.executable, HERE / "worker.py", "mlp", *peer],
        env=setup.environment(not peer, OMP_NUM_THREADS="1"),
        cwd=setup.folder,
        input=b"%d\n" % steps,
        stdout=subprocess.DEVNULL,
        check=True,
    )


def of_snapshot(setup):
    """Bytes for each allocation or release, and millions of those read in a second."""
    train(setup, SNAPSHOT_STEPS, "snapshot")
    data = (setup.folder / "snapshot.pickle").read_bytes()
    start = time.process_time()
    entries = pickle.loads(data)["device_traces"][0]
    seconds = time.process_time() - start
    events = sum(entry["action"] in ("alloc", "free_completed") for entry in entries)
    return len(data) / events, events / seconds / 1e6


def one_round(setup):
    run, pack = setup.folder / "run", setup.folder / "run.gtpack"
    shutil.rmtree(run, ignore_errors=True)
    train(setup, STEPS)
    subprocess.run([setup.command, "pack", run, "-o", pack], check=True, capture_output=True)
    calls = json.loads(subprocess.check_output([setup.command, "calls", "--format", "json", run]))
    events = sum(row["calls"] for row in calls["calls"])
    peer_bytes, peer_speed = of_snapshot(setup)

    def speed(trace):
        report = subprocess.Popen([setup.command, "report", trace], stdout=subprocess.DEVNULL)
        return events / cpu_time(finish(report)) / 1e6

    own_speed = speed(run)
    return {
        "MLP training, million events": events / 1e6,
        "  bytes an event as written": written(run) / events,
        "  bytes an event packed": pack.stat().st_size / events,
        "  a snapshot's, as a multiple of those written": peer_bytes / (written(run) / events),
        "  report, million events a second": own_speed,
        "  the same from the pack": speed(pack),
        "  as a multiple of unpickling a snapshot": own_speed / peer_speed,
    }


with bench(__doc__, rounds=3) as setup:
    rounds = defaultdict(list)
    for _ in range(setup.rounds):
        for row, figure in one_round(setup).items():
            rounds[row].append(figure)
    for row, figures in rounds.items():
        tell(row, estimate(figures, 2))
