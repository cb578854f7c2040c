"""The share of a core that live analysis takes beside the CPU training job, and its memory."""

import argparse
import contextlib
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def children_of(pid):
    return Path(f"/proc/{pid}/task/{pid}/children").read_text().split()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build-dir", type=Path, default=Path("build"))
    parser.add_argument("--seconds", type=int, default=30)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        tracer = [options.build_dir / "bin/gputrace", "run", "-o", folder, "--output", os.devnull]
        job = [sys.executable, Path(__file__).parent / "harness/train.py", "1000000"]
        with subprocess.Popen([*tracer, "--", *job], stdout=subprocess.DEVNULL) as run:
            time.sleep(options.seconds)
            # The monitor's helpers offer themselves to the OOM killer, and the judge is the oldest.
            helpers = []
            for pid in children_of(run.pid):
                with contextlib.suppress(OSError):
                    if Path(f"/proc/{pid}/oom_score_adj").read_text() == "1000\n":
                        helpers.append(Path("/proc", pid))
            share = int((helpers[0] / "schedstat").read_text().split()[0]) / 1e9 / options.seconds
            peak = int(re.search(r"VmHWM:\s*(\d+)", (helpers[0] / "status").read_text())[1])
            run.terminate()
    print(f"{share:.2%} of a core over {options.seconds} s, and {peak / 1024:.0f} MiB at most")
    return share >= 0.01


if __name__ == "__main__":
    sys.exit(main())
