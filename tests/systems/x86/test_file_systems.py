"""A trace on an NFS mount whose server stops answering, and on a btrfs that fills."""

import contextlib
import subprocess
import sys
import tempfile

import pytest

from systems import shell
from tracing import assert_culprit, only_alarm
from waiting import await_monitor, eventually, has_ended

both_modes = pytest.mark.parametrize("mode", ["run", "preload"])

# It does all its work, and a fork and another program's, after the line that it is given.
LEAKS_FDS = """
print(flush=True)
input()
for _ in range(30_000):
    os.close(os.open("/dev/null", os.O_RDONLY))
in_child(lambda: open("/dev/null").close())
subprocess.run("true")
limit_fds(200)
logs = []
for step in steps(400, 6):
    logs.append(open("/dev/null"))  # CULPRIT
"""

CHECKPOINTS = """
for step in steps(10_000, 500):
    with open(f"disk/step-{step}.pt", "wb") as out:  # CULPRIT
        out.write(os.urandom(4 * MIB))
        out.flush()
        os.fsync(out.fileno())
"""


@pytest.fixture
def nfs(tracer):
    served = tempfile.mkdtemp(dir="/srv")
    tracer.folder.mkdir()
    shell(
        f"""systemctl start nfs-server
        exportfs -o rw,no_root_squash,no_subtree_check localhost:{served}
        mount -t nfs4 -o hard,timeo=20,actimeo=1 127.0.0.1:{served} {tracer.folder}"""
    )
    yield
    shell(f"umount --lazy {tracer.folder}")


@contextlib.contextmanager
def stalled(folder):
    shell(
        """nft add table inet stall
        nft add chain inet stall input '{ type filter hook input priority 0; }'
        nft add rule inet stall input tcp dport 2049 drop"""
    )
    try:
        probe = subprocess.Popen(["mkdir", folder / "probe"])
        yield
        assert probe.poll() is None
    finally:
        shell("nft delete table inet stall")
    probe.wait()
    (folder / "probe").rmdir()


@both_modes
def test_nfs_stalls(job, nfs, mode):
    tracer, source = job.tracer, job.write(LEAKS_FDS.replace("flush", "os.getpid(), flush"))
    assert tracer.call([sys.executable, source], input="\n").returncode == 1
    how = [tracer.command, "run"] if mode == "run" else ["env", f"LD_PRELOAD={tracer.library}"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    running = subprocess.Popen([*how, sys.executable, source], env=tracer.environment(), **pipes)
    pid = int(running.stdout.readline())
    with stalled(tracer.folder):
        running.stdin.write(b"\n")
        eventually(lambda: has_ended(pid))
    assert running.wait(300) == 1
    await_monitor(tracer)
    report = tracer.report()
    assert_culprit(only_alarm(report, "fd-exhaustion", "leak")["holders"][0]["site"], source)
    assert (len(report["processes"]), report["gaps"]) == (3, [])


@pytest.fixture
def btrfs(job):
    """The folder `disk`, which has the runs too."""
    disk = job.tracer.folder.with_name("disk")
    image = tempfile.mktemp(dir="/var/tmp")
    shell(f"truncate -s 400M {image}; mkfs.btrfs -q {image}; mkdir {disk}; mount {image} {disk}")
    (disk / "runs").mkdir()
    job.tracer.folder.symlink_to(disk / "runs")
    yield disk
    shell(f"umount --lazy {disk}")


@both_modes
def test_the_job_fills_btrfs(job, btrfs, mode):
    command = [sys.executable, job.write(CHECKPOINTS)]
    plain = job.tracer.call(command)
    shell(f"rm {btrfs}/step-*; btrfs filesystem sync {btrfs}")
    traced = job.tracer.trace(*command, mode=mode)
    for result in plain, traced:
        assert result.returncode == 1 and "No space left on device" in result.stderr
    finding = only_alarm(job.tracer.report(), "disk-exhaustion", "bytes")
    assert_culprit(finding["holders"][0]["site"], job.source)


@both_modes
def test_another_fills_btrfs_so_that_written_pages_cannot_be_written_again(job, btrfs, mode):
    source = job.write(
        """
        def churn():
            for _ in range(20_000):
                os.close(os.open("/dev/null", os.O_RDONLY))
        churn()
        fill = "for size in 1M 4k; do dd if=/dev/zero of=disk/$turn$size bs=$size; sync; done"
        for turn in range(3):
            subprocess.run(fill, shell=True, env={"turn": str(turn)}, capture_output=True)
            churn()
            in_child(churn)
        print("done")
        """
    )
    result = job.tracer.trace(sys.executable, source, mode=mode)
    assert (result.returncode, result.stdout) == (0, "done\n"), result.stderr
    report = job.tracer.report()
    assert [f["summary"] for f in report["findings"] if f["severity"] != "note"] == []
