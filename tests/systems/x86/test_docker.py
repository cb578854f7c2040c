"""Docker with its default capabilities, seccomp and AppArmor profiles, and 64 MiB of /dev/shm."""

import signal
import subprocess
import sys

import pytest

from systems import DEADLOCKS, LEAKS, assert_blames, assert_deadlock, await_finding, shell
from tracing import assert_culprit, only_alarm

LARGE_BATCHES = """
import torch
class Images(torch.utils.data.Dataset):
    def __len__(self):
        return 1000
    def __getitem__(self, index):
        return torch.ones(3, 512, 512)
loader = torch.utils.data.DataLoader(Images(), batch_size=16, num_workers=2, timeout=20)
for batch in loader:  # CULPRIT
    time.sleep(0.5)
"""


@pytest.fixture(scope="module", autouse=True)
def image():
    """It has nothing but the links into /usr, which is this machine's own."""
    shell("systemctl start docker && tar -C / -c bin sbin lib lib64 | docker import - bare")


def container(job, way, *options):
    """The job is pid 1, or with "run" the command is."""
    tracer, folder = job.tracer, job.tracer.folder.parent
    shared = ["/usr", "/etc/alternatives", "/etc/ld.so.cache", "/etc/passwd", "/gputrace"]
    options = [*options, *(f"--volume={path}:{path}:ro" for path in shared)]
    options += [
        f"--volume={folder}:{folder}",
        f"--env=GPUTRACE_DIR={tracer.folder}",
        "--tmpfs=/tmp",
    ]
    options += [f"--env=LD_PRELOAD={tracer.library}"] * (way == "preload")
    command = [tracer.command, "run", "--"] * (way == "run") + [sys.executable, job.source]
    return ["docker", "run", "--rm", "--network=none", *options, "bare", *command]


def as_untraced(job, text, way, *options):
    job.write(text)
    plain, traced = (job.tracer.call(container(job, how, *options)) for how in ("plain", way))
    assert (traced.returncode, traced.stdout) == (plain.returncode, plain.stdout), traced.stderr
    return plain


def test_it_is_confined_as_by_default(job):
    text = """
        status = dict(line.split(":\\t") for line in open("/proc/self/status"))
        shm = os.statvfs("/dev/shm")
        may_ptrace = int(status["CapEff"], 16) >> 19 & 1
        print(os.getpid(), int(status["Seccomp"]), may_ptrace, shm.f_blocks * shm.f_bsize // MIB)
        """
    assert as_untraced(job, text, "preload").stdout == "1 2 0 64\n"


@pytest.mark.parametrize("way", ["run", "preload"])
def test_a_loader_fills_shared_memory(job, way):
    assert as_untraced(job, LARGE_BATCHES, way).returncode == 1
    report = job.tracer.report()
    (finding,) = [finding for finding in report["findings"] if finding["severity"] == "error"]
    assert finding["kind"] == "shm-exhaustion"
    assert_culprit(finding["holders"][0]["site"], job.source)
    assert "--shm-size" in " ".join(finding["advice"])


def test_the_keeper_is_found(job):
    assert as_untraced(job, LEAKS, "run").returncode == 0
    finding = only_alarm(job.tracer.report(), "host-growth", "heap", "warning")
    assert_blames(finding, job.source, "history")


def test_its_memory_limit_kills_the_job(job):
    ending = as_untraced(job, LEAKS.replace("400, 30", "1200, 90"), "run", "--memory=400m")
    assert ending.returncode == 128 + signal.SIGKILL
    assert_blames(only_alarm(job.tracer.report(), "host-oom", "killed"), job.source, "history")


def test_a_stop_reaches_a_job_that_hangs(job):
    job.write("signal.signal(signal.SIGTERM, lambda *_: os._exit(7))" + DEADLOCKS)
    for way in "plain", "run":
        command = container(job, way, f"--name={way}")
        with subprocess.Popen(command, stdout=subprocess.PIPE) as running:
            running.stdout.readline()
            if way == "run":
                await_finding(job.tracer, "Deadlock")
            shell(f"docker stop {way}")
        assert running.returncode == 7
    assert_deadlock(only_alarm(job.tracer.report(), "hang", "stalled"), job.source)
