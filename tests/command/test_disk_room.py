"""The trace keeps to a small share of its disk, and gives way when the job needs the room."""

import json

import pytest
from live_jobs import python

MIB = 1 << 20

# Runs the rest on ./disk, a tmpfs with the options $1, and brings the traces out to ./runs.
ON_OWN_DISK = """
    mkdir disk && mount -t tmpfs -o "$1" tmpfs disk && shift &&
    "$@" && { cp -r disk/runs runs 2>/dev/null || true; }
"""

# A round of `churn` writes 20 KiB. A job that paces itself is never too fast for a fold.
PRELUDE = """
import json, os, sys, time
names = [letter * 200 for letter in 'ab']
for name in names: os.close(os.open(name, os.O_CREAT))
def used():
    disk = os.statvfs('disk')
    return (disk.f_blocks - disk.f_bfree) * disk.f_frsize - sum(sizes)
def inodes():
    disk = os.statvfs('disk')
    return disk.f_files - disk.f_ffree
def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, (used(), inodes())
        time.sleep(0.01)
def churn(rounds, below=None):
    most = 0
    for _ in range(rounds):
        for name in names * 50: os.close(os.open(name, os.O_RDONLY))
        most = max(most, used())
        if below: until(lambda: used() < below)
    return most
sizes = []
def save(size):
    with open('disk/model.ckpt', 'ab') as file: file.write(bytes(size))
    sizes.append(size)
"""


@pytest.fixture
def on_disk(tracer, isolated):
    def run(options, code, *, mode="run", times=1, **env):
        again = ["sh", "-c", f'for _ in $(seq {times}); do "$@" || exit; done', "sh"]
        prefix = [*isolated, "sh", "-c", ON_OWN_DISK, "sh", options, *again]
        env = {"GPUTRACE_DIR": "disk/runs", **env}
        result = tracer.trace(*python(PRELUDE + code), mode=mode, prefix=prefix, env=env)
        assert result.returncode == 0, result.stderr
        return [json.loads(line) for line in result.stdout.splitlines()], result.stderr

    return run


def stops(report):
    return [gap for gap in report["gaps"] if "recording stopped" in gap]


def eventfds(report):
    return [item["what"] for item in report["items"]].count("eventfd")


@pytest.mark.parametrize(("mode", "size"), [("run", ""), ("preload", ""), ("run", "off")])
def test_on_a_small_disk_it_folds_and_goes_on(tracer, on_disk, mode, size):
    code = "print(churn(200, below=600_000)); kept = os.eventfd(0); save(14 << 20)"
    (most,), _ = on_disk("size=16m", code, mode=mode, GPUTRACE_MAX_SIZE=size)
    assert most <= MIB
    report = tracer.report("fds", "--all")
    assert (stops(report), eventfds(report)) == ([], 1)
    assert report["folded"]["until"] > 0


def test_with_no_monitor_all_processes_together_stop_at_their_share(tracer, on_disk):
    code = """
for _ in range(8):
    if os.fork() == 0: os._exit(churn(30) * 0)
    os.wait()
print(used())
save(14 << 20)
"""
    (used,), errors = on_disk("size=16m", code, mode="preload", GPUTRACE_MONITOR="off")
    assert 0.9 * MIB < used <= 1.02 * MIB
    assert errors.count("gputrace: recording stopped: no space left for the trace") == 1
    report = tracer.report()
    assert "small share of what its disk has free" in stops(report)[0]
    assert any("while the trace had no room" in gap for gap in report["gaps"])


def test_it_gives_room_back_as_the_job_fills_the_disk(tracer, on_disk):
    code = """
kept = [os.eventfd(0)]
print(churn(150))
save(250 << 20)
until(lambda: used() < 400_000)
save(5 << 20)
os.remove('disk/model.ckpt')
sizes.clear()
churn(100)
kept.append(os.eventfd(0))
"""
    (before,), _ = on_disk("size=256m", code)
    assert before > 2 * MIB
    report = tracer.report("fds", "--all")
    assert (stops(report), eventfds(report)) == ([], 2)


@pytest.mark.parametrize("monitor", ["on", "off"])
def test_short_processes_leave_the_job_its_inodes(tracer, on_disk, monitor):
    code = f"""
most = 0
for _ in range(100):
    if os.fork() == 0: os._exit(0)
    os.wait()
    most = max(most, inodes())
    if {monitor == "on"}: until(lambda: inodes() < 22)
for number in range(280): open(f'disk/{{number}}', 'w').close()
print(most)
"""
    (most,), _ = on_disk("size=256m,nr_inodes=320", code, GPUTRACE_MONITOR=monitor)
    assert most <= 30
    report = tracer.report()
    if monitor == "on":
        assert len(report["processes"]) + report["folded"]["processes"] == 101
    else:
        assert "free inodes" in stops(report)[0]


def test_run_after_run_does_not_fill_the_disk(on_disk):
    used, _ = on_disk("size=16m", "churn(60); print(used())", times=10, GPUTRACE_MONITOR="off")
    assert used[0] > 0.9 * MIB
    assert used[-1] < 2.25 * MIB


@pytest.mark.parametrize("size", ["", "off"])
def test_older_runs_are_folded_to_make_room_unless_all_was_to_be_kept(tracer, on_disk, size):
    code = f"""
import subprocess
settings = {{**os.environ, 'LD_PRELOAD': {str(tracer.library)!r}}}
for name in ('first', 'second', 'third'):
    job = [sys.executable, '-S', '-c', {PRELUDE!r} + 'kept = os.eventfd(0); churn(35)']
    more = {{'GPUTRACE_RUN': name, 'GPUTRACE_MONITOR': 'off', 'GPUTRACE_MAX_SIZE': {size!r}}}
    subprocess.run(job, env={{**settings, **more}}, check=True)
subprocess.run([{str(tracer.command)!r}, 'run', '--', sys.executable, '-S', '-c', '''if 1:
    import glob, time
    for _ in range({50 if size else 6000}):
        if not glob.glob('disk/runs/first/*-folded.gtrace'): time.sleep(0.01)
'''], env={{**settings, 'GPUTRACE_RUN': 'last', 'GPUTRACE_MONITOR': 'on'}}, check=True)
"""
    on_disk("size=16m", code, GPUTRACE_MONITOR="off")
    report = tracer.report("fds", "--all", "runs/first")
    assert ("folded" in report, eventfds(report)) == (size != "off", 1)


@pytest.mark.parametrize("small", ["spool", "copy"])
def test_a_spool_and_its_copy_each_keep_to_their_disk(tracer, on_disk, tmp_path, small):
    code = """
import glob
spool = os.environ['GPUTRACE_SPOOL']
def used():
    try: return sum(os.stat(path).st_blocks * 512 for path in glob.glob(spool + '/*/*'))
    except FileNotFoundError: return used()
churn(100, below=600_000)
save(14 << 20)
"""
    spool, runs = ("disk/spool", "runs") if small == "spool" else ("spool", "disk/runs")
    on_disk("size=16m", code, GPUTRACE_SPOOL=tmp_path / spool, GPUTRACE_DIR=tmp_path / runs)
    report = tracer.report()
    assert (stops(report), report["folded"]["until"] > 0) == ([], True)
