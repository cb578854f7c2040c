"""The kernel's own OOM killer, under a limit of cgroup v2."""

import signal
import sys
import tempfile
from pathlib import Path

import pytest

from systems import assert_blames, await_monitor, eventually
from tracing import alarms, only_alarm

CGROUPS = Path("/sys/fs/cgroup")

RANKS = """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
outputs = []
for step in steps(100_000, 2000):
    dist.all_reduce(torch.ones(4))
    if dist.get_rank() == 1:
        outputs.append(torch.ones(250_000))  # CULPRIT
"""

WORKER = """
import torch
class Samples(torch.utils.data.Dataset):
    def __init__(self):
        self.cache = {}
    def __len__(self):
        return 100_000
    def __getitem__(self, index):
        self.cache[index] = torch.ones(250_000)  # CULPRIT
        return index
for batch in torch.utils.data.DataLoader(Samples(), num_workers=1):
    time.sleep(0.02)
"""

ALONE = """
history = []
for step in steps(100_000, 2000):
    history.append(b"x" * (1_000_000 + step))  # CULPRIT
"""


class Cgroup:
    def __init__(self, limit, whole_group=False):
        (CGROUPS / "cgroup.subtree_control").write_text("+memory")
        self.path = Path(tempfile.mkdtemp(dir=CGROUPS, prefix="job"))
        (self.path / "memory.max").write_text(limit)
        (self.path / "memory.oom.group").write_text(str(int(whole_group)))
        self.enter = ["sh", "-c", 'echo $$ >"$0"/cgroup.procs && exec "$@"', self.path]

    def kills(self):
        eventually(lambda: not (self.path / "cgroup.procs").read_text())
        events = (self.path / "memory.events").read_text().splitlines()
        return int(dict(map(str.split, events))["oom_kill"])


def killed(tracer, command, status, mode="run", **limits):
    """Runs it untraced and traced, and returns the finding."""
    plain, traced = Cgroup(**limits), Cgroup(**limits)
    assert tracer.call([*plain.enter, *command]).returncode == status
    result = tracer.trace(*command, prefix=traced.enter, mode=mode)
    assert result.returncode == status, result.stderr
    assert min(plain.kills(), traced.kills()) >= 1
    finding = only_alarm(tracer.report(), "host-oom", "killed")
    assert finding["host"]["cgroup"] == f"/{traced.path.name}"
    return finding


def test_a_rank(job):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    finding = killed(job.tracer, [*launcher, job.write(RANKS)], 1, limit="1200M")
    assert finding["summary"].startswith("Out of host memory: the kernel's OOM killer ended rank 1")
    assert_blames(finding, job.source, "outputs")


def test_a_worker(job):
    finding = killed(job.tracer, [sys.executable, job.write(WORKER)], 1, limit="800M")
    assert finding["summary"].startswith("Out of host memory: the kernel's OOM killer ended")
    assert_blames(finding, job.source, "self.cache")


@pytest.mark.parametrize("mode", ["run", "preload"])
def test_the_whole_group_with_the_monitor(job, mode):
    command = [sys.executable, job.write(ALONE)]
    finding = killed(job.tracer, command, -signal.SIGKILL, mode, limit="600M", whole_group=True)
    assert not any(record["type"] == "monitor-end" for record in job.tracer.records())
    assert_blames(finding, job.source, "history")


def test_a_kill_by_hand_beside_a_full_page_cache_is_none(job):
    source = job.write(
        """
        with open("data", "wb") as out:
            for _ in steps(400, 3):
                out.write(bytes(MIB))
        os.kill(os.getpid(), signal.SIGKILL)
        """
    )
    cgroup = Cgroup("200M")
    result = job.tracer.trace(sys.executable, source, prefix=cgroup.enter, mode="preload")
    assert (result.returncode, cgroup.kills()) == (-signal.SIGKILL, 0)
    await_monitor(job.tracer)
    assert alarms(job.tracer.report()) == []
