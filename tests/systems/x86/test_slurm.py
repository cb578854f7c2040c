"""A real Slurm on one node. Its limits are in minutes, so all the jobs are submitted at once."""

import itertools
import re
import shlex
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest
from jobs import Job

from systems import DEADLOCKS, LEAKS, assert_blames, assert_deadlock, eventually, shell
from tracing import Tracer, alarms, only_alarm

# Notes each signal that reaches it. Python would run its handler once for two that come together.
NOTES_SIGNALS = """
rank = os.environ["SLURM_PROCID"]
noted = os.open(f"signals-{rank}", os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK)
signal.set_wakeup_fd(noted)
ends = []
signal.signal(signal.SIGUSR1, lambda *_: ends.append(0))
signal.signal(signal.SIGTERM, lambda *_: ends.append(3))
open(f"ready-{rank}", "w").close()
while not ends:
    time.sleep(0.1)
time.sleep(2)
sys.exit(ends[0])
"""
ONE_TASK_LEAKS = 'if os.environ["SLURM_PROCID"] == "0":\n    sys.exit()' + LEAKS
# The job, and the options of sbatch.
CASES = {
    "tasks": (ONE_TASK_LEAKS, "--ntasks=2"),
    "limit": (NOTES_SIGNALS, "--ntasks=2 --time=1"),
    "cancelled": (NOTES_SIGNALS, "--ntasks=2"),
    "warned": (NOTES_SIGNALS, "--ntasks=2 --time=2 --signal=USR1@70"),
    "hangs": (DEADLOCKS, "--ntasks=1 --time=1"),
}
WAYS = {
    "plain": "srun {job}",
    "run": "srun {command} run -- {job}",
    "preload": "srun env LD_PRELOAD={library} {job}",
    "outside": "{command} run -- srun {job}",
}
traced_ways = pytest.mark.parametrize("way", list(WAYS)[1:])


@dataclass
class Submitted:
    job: Job
    number: str

    @property
    def folder(self):
        return self.job.source.parent

    def ending(self):
        """Slurm's state of it, its status, and the signals that each task got."""
        eventually(lambda: not shell(f"squeue --noheader --jobs {self.number}"))
        shown = shell(f"scontrol show job {self.number}")
        state, status = (re.search(rf"\b{f}=(\S+)", shown)[1] for f in ("JobState", "ExitCode"))
        signals = [list(path.read_bytes()) for path in sorted(self.folder.glob("signals-*"))]
        return state, status, signals


@pytest.fixture(scope="module")
def submitted(build_dir):
    shell("systemctl restart munge slurmctld slurmd")
    eventually(lambda: shell("sinfo --noheader --format=%T") == "idle")
    parts = {"command": build_dir / "bin/gputrace", "library": build_dir / "libexec/libgputrace.so"}
    jobs = {}
    for (case, (text, options)), (way, line) in itertools.product(CASES.items(), WAYS.items()):
        folder = Path(tempfile.mkdtemp(dir="/left", prefix=f"slurm-{case}-{way}-"))
        job = Job(Tracer(*parts.values(), folder / "runs"))
        script = line.format(job=f"{sys.executable} {job.write(text)}", **parts)
        sbatch = f"sbatch --parsable {options} --wrap {shlex.quote(script)}"
        jobs[case, way] = Submitted(job, shell(sbatch, cwd=folder, env=job.tracer.environment()))
    for way in WAYS:
        cancelled = jobs["cancelled", way]
        eventually(lambda folder=cancelled.folder: len(list(folder.glob("ready-*"))) == 2)
        shell(f"scancel {cancelled.number}")
    return jobs


def as_untraced(submitted, case, way):
    """Returns the ending, and the report."""
    ending = submitted[case, way].ending()
    assert ending == submitted[case, "plain"].ending()
    return ending, submitted[case, way].job.tracer.report()


@traced_ways
def test_two_tasks_are_one_run(submitted, way):
    ending, report = as_untraced(submitted, "tasks", way)
    assert ending == ("COMPLETED", "0:0", [])
    job = submitted["tasks", way].job
    assert len([path for path in job.tracer.folder.iterdir() if path.is_dir()]) == 1
    finding = only_alarm(report, "host-growth", "heap", "warning")
    assert finding["ranks"] == [1]
    assert_blames(finding, job.source, "history")


@traced_ways
@pytest.mark.parametrize(
    ("case", "state", "number"),
    [("cancelled", "CANCELLED", 15), ("warned", "COMPLETED", 10), ("limit", "TIMEOUT", 15)],
)
def test_a_signal_arrives_once(submitted, case, state, number, way):
    ending, report = as_untraced(submitted, case, way)
    assert (ending[0], ending[2]) == (state, [[number]] * 2)
    assert alarms(report) == []


@traced_ways
def test_a_hang_that_meets_the_time_limit(submitted, way):
    ending, report = as_untraced(submitted, "hangs", way)
    assert ending[0] == "TIMEOUT"
    assert_deadlock(only_alarm(report, "hang", "stalled"), submitted["hangs", way].job.source)
