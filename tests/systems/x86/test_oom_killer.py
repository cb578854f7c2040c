"""The kernel's own OOM killer, under a limit of cgroup v2."""

import signal
import sys
import tempfile
from pathlib import Path

import pytest

from systems import assert_blames
from tracing import alarms, only_alarm
from waiting import await_monitor, eventually

CGROUPS = Path("/sys/fs/cgroup")

RANKS = """
import torch, torch.distributed as dist
rank = int(os.environ["RANK"])
dist.init_process_group("gloo", f"file://{os.environ['STORE']}", rank=rank, world_size=2)
outputs = []
for step in steps(100_000, 2000):
    dist.all_reduce(torch.ones(4))
    if rank == 1:
        outputs.append(torch.ones(250_000))  # CULPRIT
"""

# Debian's PyTorch lacks the libuv that torchrun needs. The status is rank 0's.
LAUNCH = 'export WORLD_SIZE=2 STORE=$(mktemp -u); RANK=1 "$@" & RANK=0 "$@"'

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
        eventually(lambda: not (self.path / "cgroup.procs").read_text(), 300, pause=0.2)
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
    command = ["sh", "-c", LAUNCH, "sh", sys.executable, job.write(RANKS)]
    finding = killed(job.tracer, command, 1, limit="800M")
    assert finding["summary"].startswith("Out of host memory: the kernel's OOM killer ended rank 1")
    job.assert_site(finding["holders"][0])


def test_a_worker(job):
    finding = killed(job.tracer, [sys.executable, job.write(WORKER)], 1, limit="600M")
    assert finding["summary"].startswith("Out of host memory: the kernel's OOM killer ended")
    job.assert_site(finding["holders"][0])


@pytest.mark.parametrize("mode", ["run", "preload"])
def test_the_whole_group_with_the_monitor(job, mode):
    command = [sys.executable, job.write(ALONE)]
    finding = killed(job.tracer, command, -signal.SIGKILL, mode, limit="600M", whole_group=True)
    assert not any(record["type"] == "monitor-end" for record in job.tracer.records())
    assert_blames(finding, job.source, "history")


def test_a_kill_by_hand_beside_a_full_page_cache_is_none(job):
    source = job.write(
        """
        with open("/var/tmp/data", "wb") as out:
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
