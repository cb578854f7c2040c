"""What the benchmarks share: where things are, how a job is started, and how figures are told."""

import argparse
import contextlib
import ctypes
import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]

PR_SET_CHILD_SUBREAPER = 36
# Student's t for a two-sided 95% interval, by degrees of freedom.
T_95 = {1: 12.71, 2: 4.30, 3: 3.18, 4: 2.78, 5: 2.57, 7: 2.36, 9: 2.26, 14: 2.14, 19: 2.09}


def estimate(values, digits=3):
    """The mean of independent rounds, and its 95% confidence interval."""
    t = T_95[max(freedom for freedom in T_95 if freedom < len(values))]
    margin = t * statistics.stdev(values) / len(values) ** 0.5
    return f"{statistics.fmean(values):.{digits}f} ± {margin:.{digits}f}"


def tell(work, figure):
    print(f"{work:<52} {figure}", flush=True)


@dataclass
class Bench:
    build: Path
    folder: Path
    rounds: int
    only: list

    @property
    def command(self):
        return self.build / "bin/gputrace"

    def wants(self, name):
        return not self.only or name in self.only

    def environment(self, traced, run="run", **settings):
        """With gputrace's defaults, but for where the trace goes. Metrics turn live analysis on."""
        given = {k: v for k, v in os.environ.items() if not k.startswith("GPUTRACE_")}
        if traced:
            given["LD_PRELOAD"] = str(self.build / "lib/libgputrace.so")
            given["GPUTRACE_METRICS"] = str(self.folder / f"{run}.prom")
        return {**given, "GPUTRACE_DIR": str(self.folder), "GPUTRACE_RUN": run, **settings}

    def make(self, *targets):
        arguments = ["cmake", "--build", self.build, "--target", *targets]
        subprocess.run(arguments, check=True, stdout=subprocess.DEVNULL)


def adopt_monitors():
    """A job's detached monitor then becomes this process's to wait for."""
    assert ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1) == 0


def await_monitors():
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()


@contextlib.contextmanager
def bench(description, rounds):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--build-dir", type=Path, default=ROOT / "build")
    parser.add_argument("--rounds", type=int, default=rounds, choices=range(2, 1000), metavar="N")
    parser.add_argument("only", nargs="*", help="the parts to run (default: all)")
    options = parser.parse_args()
    adopt_monitors()
    with tempfile.TemporaryDirectory(prefix="gputrace-bench-") as folder:
        yield Bench(options.build_dir.resolve(), Path(folder), options.rounds, options.only)
        await_monitors()


def finish(process):
    """Waits for a process that must succeed, and gives its resource usage."""
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != 0:
        sys.exit(f"{process.args} failed with status {process.returncode}")
    return usage


def cpu_time(usage):
    return usage.ru_utime + usage.ru_stime


def written(run):
    """The bytes of a run's files, without the room that they have not come to use."""
    return sum(len(path.read_bytes().rstrip(b"\0")) for path in run.glob("*.gtrace"))
