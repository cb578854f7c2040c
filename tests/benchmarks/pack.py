"""The size of a GPU training run's trace and pack for each event, and how fast they are read."""

import json
import shutil
import subprocess
import sys
from collections import defaultdict

from harness import HERE, ROOT, bench, cpu_time, estimate, finish, tell

STEPS = 25_000  # About 30 s.


def one_round(setup):
    run, pack = setup.folder / "run", setup.folder / "run.gtpack"
    shutil.rmtree(run, ignore_errors=True)
    simulator = [ROOT / "tests/simulator/run", "--build", setup.build]
    job = [*simulator, sys.executable, HERE / "worker.py", "mlp"]
    environment = setup.environment(True, OMP_NUM_THREADS="1")
    subprocess.run(job, env=environment, input=b"%d\n" % STEPS, check=True, capture_output=True)
    subprocess.run([setup.command, "pack", run, "-o", pack], check=True, capture_output=True)
    calls = json.loads(subprocess.check_output([setup.command, "calls", "--format", "json", run]))
    events = sum(row["calls"] for row in calls["calls"])
    written = sum(len(path.read_bytes().rstrip(b"\0")) for path in run.glob("*.gtrace"))

    def speed(trace):
        report = subprocess.Popen([setup.command, "report", trace], stdout=subprocess.DEVNULL)
        return events / cpu_time(finish(report)) / 1e6

    return {
        ("MLP training, million events", ""): events / 1e6,
        ("  bytes an event as written", "8"): written / events,
        ("  bytes an event packed", "2"): pack.stat().st_size / events,
        ("  report, million events a second", "20"): speed(run),
        ("  the same from the pack", ""): speed(pack),
    }


with bench(__doc__, rounds=3) as setup:
    rounds = defaultdict(list)
    for _ in range(setup.rounds):
        for row, figure in one_round(setup).items():
            rounds[row].append(figure)
    for (name, target), figures in rounds.items():
        tell(name, estimate(figures, 2), target)
