"""Time and memory of `gputrace keepers` on a PyTorch process and on ten million objects."""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

JOBS = {
    "PyTorch, imported": "import torch; kept = [torch.ones(1000) for _ in range(1000)]",
    "a list of floats": "kept = [float(i) for i in range(10_000_000)]",
    "small dicts": "kept = [{'a': float(i), 'b': str(i)} for i in range(3_333_000)]",
    "shuffled tuples": "kept = [(float(i),) for i in range(5_000_000)]; random.shuffle(kept)",
    "past the limit": "kept = [float(i) for i in range(20_000_000)]",
}
MOST_SECONDS, MOST_MIB = 10, 500


def measure(gputrace: Path, name: str, setup: str) -> bool:
    source = f"import random; {setup}; print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", source], stdin=-1, stdout=-1) as job:
        assert job.stdout
        job.stdout.readline()
        start = time.monotonic()
        command = [str(gputrace), "keepers", "--format", "json", str(job.pid)]
        with subprocess.Popen(command, stdout=-1) as look:
            assert look.stdout
            answer = json.load(look.stdout)
            usage = os.wait4(look.pid, 0)[2]
        seconds, mib = time.monotonic() - start, usage.ru_maxrss / 1024
        job.kill()
    print(
        f"{name:20}{answer['objects']:12,} objects {seconds:6.2f} s"
        f" {usage.ru_utime + usage.ru_stime:6.2f} s of CPU {mib:5.0f} MiB"
        f"  {'complete' if answer['complete'] else 'partial'}",
        flush=True,
    )
    return answer["keepers"][0]["path"] == "kept" and seconds < MOST_SECONDS and mib < MOST_MIB


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build-dir", type=Path, required=True)
    command = parser.parse_args().build_dir / "bin/gputrace"
    sys.exit(not all([measure(command, name, setup) for name, setup in JOBS.items()]))  # noqa: C419
