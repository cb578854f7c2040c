"""The monitor looks when there is something to explain, and the report names what it saw."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest
from jobs import prose

from tracing import ROOT, alarms, assert_culprit

# It leaks a step at a time until it is told that the keeper is known, so no pace is too slow.
UNTIL_TOLD = """
    def steps():
        while not os.path.exists("enough"):
            yield bytes(300_000) + b"."
            bytearray(1 << 20)
            time.sleep(0.01 + len(kept_so_far) ** 2 * 1e-8)
            kept_so_far.append(None)
    kept_so_far = []
"""
IN_A_FUNCTION = f"""{UNTIL_TOLD}
    def train():
        history = []
        for block in steps():
            history.append(block)  # KEEPER
"""


def keeper_of(report):
    findings = [finding for finding in report["findings"] if finding["holders"]]
    return findings[0]["holders"][0]["kept_by"] if findings else None


def looks(tracer):
    return [record for record in tracer.records() if record["type"] == "look"]


def start(job, text, mode="run", **settings):
    tracer = job.tracer
    command = [sys.executable, job.write(text)]
    return subprocess.Popen(
        [tracer.command, "run", "--", *command] if mode == "run" else command,
        env=tracer.environment(preload=mode == "preload", **settings),
        cwd=tracer.folder.parent,
        stderr=subprocess.DEVNULL,
    )


def await_keeper(job, process):
    deadline = time.monotonic() + 120
    while True:
        result = job.tracer.gputrace("report", "--format", "json")
        if result.returncode == 0 and keeper_of(report := json.loads(result.stdout)):
            return report
        assert process.poll() is None
        assert time.monotonic() < deadline, result.stdout
        time.sleep(0.2)


def run_until_known(job, text, mode="run", **settings):
    with start(job, text, mode, **settings) as process:
        try:
            await_keeper(job, process)
        finally:
            (job.tracer.folder.parent / "enough").touch()
    assert process.returncode == 0
    return job.tracer.report()


@pytest.mark.parametrize("mode", ["run", "preload"])
def test_a_local_is_seen_while_the_job_runs(job, mode):
    keeper = keeper_of(run_until_known(job, f"{IN_A_FUNCTION}\n    train()", mode))
    assert (keeper["path"], keeper["type"], keeper["how"]) == ("history", "list", "direct")
    job.assert_site(keeper, "KEEPER")


def test_a_forked_worker_is_looked_at(job):
    text = f"""{IN_A_FUNCTION}
    if os.fork() == 0:
        train()
        os._exit(0)
    os.wait()
    """
    report = run_until_known(job, text)
    assert keeper_of(report)["path"] == "history"
    assert report["processes"][report["findings"][0]["holders"][0]["process"]]["parent"] == 0


def test_a_killed_job_has_its_keeper_from_the_last_look_also_when_folded_and_packed(job, tmp_path):
    tracer = job.tracer
    with start(job, f"{IN_A_FUNCTION}\n    train()") as process:
        try:
            os.kill(await_keeper(job, process)["processes"][0]["pid"], signal.SIGKILL)
        finally:
            (tmp_path / "enough").touch()
    keeper = keeper_of(tracer.report())
    assert keeper["path"] == "history"
    assert tracer.gputrace("fold").returncode == 0
    assert tracer.gputrace("pack", "--output", "job.gtpack").returncode == 0
    job.source.unlink()
    packed = keeper_of(tracer.report("report", "job.gtpack"))
    assert packed == {**keeper, "time": pytest.approx(keeper["time"], abs=0.01)}
    assert "history.append(block)" in packed["site"]["source"]
    listed = tracer.report("keepers", "job.gtpack")["processes"]
    assert listed[0]["keepers"][0]["path"] == "history"


def test_the_last_look_has_all_of_a_global(job):
    text = f"""{UNTIL_TOLD}
    blocks = {{}}
    def last_steps():
        for _ in range(len(blocks) // 2):
            yield time.sleep(0.01)
    for step, _ in enumerate(step for part in (steps, last_steps) for step in part()):
        blocks[f"secret {{step}}"] = bytearray(b".") * (1 << 18)  # KEEPER
    open("count", "w").write(str(len(blocks)))
    """
    keeper = keeper_of(run_until_known(job, text))
    count = int((job.tracer.folder.parent / "count").read_text())
    assert (keeper["path"], keeper["length"]) == ("blocks", count)
    assert count << 18 <= keeper["amount"] < (count << 18) + count * 1000
    assert looks(job.tracer)[-1]["occasion"] == 2
    for file in job.tracer.folder.rglob("*.gt*"):
        assert b"secret" not in file.read_bytes()


def test_a_refused_call_waits_for_a_look(job):
    report = job.python(
        """
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        def load():
            shards = []
            while True:
                shards.append(open("/dev/null"))  # KEEPER
        try:
            load()
        except OSError:
            os._exit(1)
        """,
        status=1,
    )
    keeper = keeper_of(report)
    assert (keeper["path"], keeper["length"]) == ("shards", keeper["amount"])
    assert [look["occasion"] for look in looks(job.tracer)] == [1]


def test_a_job_with_nothing_to_explain_is_not_looked_at(job):
    report = job.python(
        """
        table = bytearray(b"x") * (200 << 20)
        files = [open("/dev/null") for _ in range(14)]
        for _ in range(150):
            bytearray(1 << 20)
            time.sleep(0.01)
        """
    )
    assert (report["findings"], looks(job.tracer)) == ([], [])


def test_a_process_that_may_not_be_read_has_a_gap_and_no_keeper(job, isolated):
    job.prefix = (*isolated, "setpriv", "--bounding-set=-sys_ptrace")
    report = job.python(
        """
        ctypes.CDLL(None).prctl(4, 0)  # PR_SET_DUMPABLE
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        shards = []
        while True:
            shards.append(open("/dev/null"))
        """,
        status=1,
    )
    assert keeper_of(report) is None
    assert [gap for gap in report["gaps"] if gap.startswith("No keeper is named")]


@pytest.mark.recorded
def test_a_gpu_that_fills_has_the_keeper_of_its_tensors(job, torch_python, build_dir):
    job.on_gpu(build_dir, "--memory", "1G")
    report = job.python(
        """
        import torch
        weights, skipped = torch.ones(64 << 20, device="cuda"), []
        def score():
            features = torch.ones(2 << 20, device="cuda")
            raise ValueError
        while True:
            try:
                score()
            except ValueError as error:
                skipped.append(error)  # KEEPER
        """,
        python=torch_python,
        status=1,
    )
    (finding,) = alarms(report)
    keeper = keeper_of(report)
    assert (keeper["path"], keeper["how"]) == ("skipped", "traceback")
    assert keeper["amount"] == keeper["length"] * (8 << 20)
    assert_culprit(keeper["site"], job.source, "KEEPER")
    assert "str(error)" in prose(finding)
    assert "detach" not in prose(finding)


def test_a_line_of_a_notebook_has_its_cell_and_its_masked_text(job):
    """With the attributes that IPython has."""
    job.python(
        """
        import linecache, types
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        name = "/tmp/ipykernel_1/70700441.py"
        cell = "while True:\\n  kept.append((open('/dev/null'), 'hunter' '2 swordfish'))\\n"
        linecache.cache[name] = (len(cell), None, cell.splitlines(True), name)
        module = sys.modules["shell"] = types.ModuleType("IPython.core.interactiveshell")
        shell = types.SimpleNamespace(compile=types.SimpleNamespace(_filename_map={name: 7}))
        module.InteractiveShell = type("InteractiveShell", (), {"_instance": shell})
        kept = []
        exec(compile(cell, name, "exec"))
        """,
        status=1,
    )
    assert "swordfish" not in json.dumps(job.tracer.records())
    for step in ("report", "fold"):
        assert job.tracer.gputrace(step).returncode == 0
        text = job.tracer.gputrace("report").stdout
        assert "cell 7, line 2   kept.append((open('/dev/null'), '***'" in text
        assert "70700441" not in text


def test_the_example_of_kept_views(tracer):
    (pack,) = (ROOT / "tests/recorded/docs").glob("keepers-kept_views.*.gtpack")
    keeper = keeper_of(tracer.report("report", pack))
    assert (keeper["path"], keeper["how"]) == ("receiver.headers", "view")
    assert_culprit(keeper["site"], ROOT / "examples/kept_views.py", "KEEPER")
