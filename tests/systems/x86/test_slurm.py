"""A real Slurm on one node. It checks limits twice a minute, so the jobs all run at once."""

import itertools
import re
import shlex
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest
from jobs import Job

from systems import (
    DEADLOCKS,
    LEAKS,
    assert_blames,
    assert_deadlock,
    await_finding,
    shell,
)
from tracing import Tracer, alarms, only_alarm
from waiting import eventually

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
time.sleep(5)
sys.exit(ends[0])
"""
ONE_TASK_LEAKS = 'if os.environ["SLURM_PROCID"] == "0":\n    sys.exit()' + LEAKS
# The job, the options of sbatch, and what is done to it once it is ready.
RUN_OUT = "scontrol update TimeLimit=1 JobId={}"
CASES = {
    "limit": (NOTES_SIGNALS, "--ntasks=2", RUN_OUT),
    "cancelled": (NOTES_SIGNALS, "--ntasks=2", "scancel {}"),
    "warned": (
        NOTES_SIGNALS,
        "--ntasks=2 --signal=USR1@1800",
        "scontrol update TimeLimit=30 JobId={}",
    ),
    "hangs": (DEADLOCKS, "--ntasks=1", RUN_OUT),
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
        eventually(lambda: not shell(f"squeue --noheader --jobs {self.number}"), 300, pause=0.2)
        shown = shell(f"scontrol show job {self.number}")
        state, status = (re.search(rf"\b{f}=(\S+)", shown)[1] for f in ("JobState", "ExitCode"))
        signals = [list(path.read_bytes()) for path in sorted(self.folder.glob("signals-*"))]
        return state, status, signals


@pytest.fixture(scope="module")
def submit(build_dir):
    # Slurm resolves no name on a machine that has only a loopback address.
    shell(
        """ip link add nowhere up type dummy && ip address add 192.0.2.1/24 dev nowhere
        systemctl start munge slurmctld slurmd || { journalctl -n 30 >&2; false; }"""
    )
    eventually(lambda: shell("sinfo --noheader --format=%T") == "idle", 300, pause=0.2)
    parts = {"command": build_dir / "bin/gputrace", "library": build_dir / "libexec/libgputrace.so"}

    def submit(case, way, text, options):
        folder = Path(tempfile.mkdtemp(dir="/left", prefix=f"slurm-{case}-{way}-"))
        job = Job(Tracer(*parts.values(), folder / "runs"))
        script = WAYS[way].format(job=f"{sys.executable} {job.write(text)}", **parts)
        sbatch = f"sbatch --parsable --time=120 {options} --wrap {shlex.quote(script)}"
        return Submitted(job, shell(sbatch, cwd=folder, env=job.tracer.environment()))

    return submit


@pytest.fixture(scope="module")
def submitted(submit):
    jobs = {
        (case, way): submit(case, way, *CASES[case][:2])
        for case, way in itertools.product(CASES, WAYS)
    }
    for (case, way), one in jobs.items():
        if case != "hangs":
            eventually(lambda folder=one.folder: len(list(folder.glob("ready-*"))) == 2, 300, 0.2)
        elif way != "plain":
            await_finding(one.job.tracer, "Deadlock")
    for (case, _), one in jobs.items():
        shell(CASES[case][2].format(one.number))
    return jobs


def as_untraced(submitted, case, way):
    """Returns the ending, and the report."""
    ending = submitted[case, way].ending()
    assert ending == submitted[case, "plain"].ending()
    return ending, submitted[case, way].job.tracer.report()


@traced_ways
def test_two_tasks_are_one_run(submit, way):
    both = {("tasks", how): submit("tasks", how, ONE_TASK_LEAKS, "-n2") for how in ("plain", way)}
    ending, report = as_untraced(both, "tasks", way)
    assert ending == ("COMPLETED", "0:0", [])
    job = both["tasks", way].job
    assert len([path for path in job.tracer.folder.iterdir() if path.is_dir()]) == 1
    finding = only_alarm(report, "host-growth", "heap", "warning")
    assert finding["ranks"] == [1]
    assert_blames(finding, job.source, "history")


@traced_ways
@pytest.mark.parametrize(
    ("case", "state", "numbers"),
    # At its limit, Slurm itself ends the step and then the job.
    [
        ("cancelled", "CANCELLED", [15]),
        ("warned", "COMPLETED", [10]),
        ("limit", "TIMEOUT", [15, 15]),
    ],
)
def test_each_signal_arrives_once(submitted, case, state, numbers, way):
    ending, report = as_untraced(submitted, case, way)
    assert (ending[0], ending[2]) == (state, [numbers] * 2)
    assert alarms(report) == []


@traced_ways
def test_a_hang_that_meets_the_time_limit(submitted, way):
    ending, report = as_untraced(submitted, "hangs", way)
    assert ending[0] == "TIMEOUT"
    assert_deadlock(only_alarm(report, "hang", "stalled"), submitted["hangs", way].job.source)
