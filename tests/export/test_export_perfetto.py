"""`gputrace export`, as Perfetto's own trace processor reads it."""

import json
import os
import pty
import subprocess
import sys

import pytest

from consumers import in_perfetto
from marking import MODULE, run_job
from tracing import EXAMPLES, alarms


def on(tables, track):
    return [row for row in tables["slices"] if row.track == track]


def test_the_example_raw_folded_and_packed(tracer, tmp_path):
    tracer.trace(sys.executable, EXAMPLES / "marked_epochs.py", env=MODULE)
    report = tracer.report()
    (finding,), pid = alarms(report), report["processes"][0]["pid"]
    tables = in_perfetto(tracer)
    name = f"marked_epochs.py (pid {pid})"
    assert [(row.pid, row.name) for row in tables["processes"]] == [(pid, name)]
    assert [row.name for row in on(tables, "findings")] == [finding["summary"]]

    epochs, scopes = on(tables, "marks: epoch"), on(tables, "scopes")
    assert [(row.process, row.name) for row in epochs] == [(name, f"epoch {i}") for i in range(42)]
    assert [row.name for row in scopes] == ["train", "eval"] * 42
    assert json.loads(scopes[-1].details) == {"ended": "by an exception"}
    failure = on(tables, "failures")[0]
    assert failure.name == "open: EMFILE"
    assert failure.ts == pytest.approx(finding["failure"]["time"] * 1e9, abs=1)
    assert json.loads(failure.details)["phase"] == "in eval, after epoch 41"
    assert [row.ts + row.dur for row in epochs[:-1]] == [row.ts for row in epochs[1:]]
    assert epochs[-1].ts < scopes[-1].ts < failure.ts < scopes[-1].ts + scopes[-1].dur

    counters = {(row.parent, row.name): row for row in tables["counters"]}
    assert (counters[None, "fd"].peak, counters[None, "fd"].unit) == (128, "count")
    parts = [(row.name, row.peak) for row in tables["counters"] if row.parent == "fd"]
    assert parts[:2] == [("the fd limit", 128), ("files: marked_epochs.py:16", 125)]
    assert counters[None, "heap"].unit == "bytes"

    assert tracer.gputrace("fold", "--ended").returncode == 0
    assert tracer.gputrace("pack", "--output", tmp_path / "run.gtpack").returncode == 0
    later = in_perfetto(tracer, tmp_path / "run.gtpack")
    assert [vars(row) for row in later["slices"]] == [vars(row) for row in tables["slices"]]
    assert {(r.parent, r.name): r.peak for r in later["counters"]}[None, "fd"] == 128


def test_tasks_threads_workers_and_hostile_names(tracer):
    body = r"""
        import asyncio
        async def request(name, after):
            with scope(name):
                for _ in range(after): await asyncio.sleep(0)
        async def main(): await asyncio.gather(request("first", 2), request("second", 4))
        with scope("outer"):
            with scope("inner"): asyncio.run(main())
            thread = threading.Thread(target=scope("\x1b\"\\\u4e16")(time.sleep), args=(0,))
            thread.start()
            thread.join()
        if os.fork() == 0:
            scope("never").__enter__()
            os.execv("/bin/true", ["true"])
        os.wait()
        mark("done")
    """
    run_job(tracer, body, 0)
    tables = in_perfetto(tracer)
    assert [row.name.split()[0] for row in tables["processes"]] == ["job.py", "job.py", "true"]
    assert [(r.name, r.depth) for r in on(tables, "scopes")] == [
        ("outer", 0),
        ("inner", 1),
        ("never", 0),
    ]
    first, second = on(tables, "scopes of coroutines and generators")
    assert first.ts < second.ts < first.ts + first.dur < second.ts + second.dur
    (hostile,) = [row for row in tables["slices"] if row.track.startswith("scopes of thread")]
    assert hostile.name == '\\x1b"\\\u4e16'
    assert [(row.name, row.dur) for row in on(tables, "marks")] == [("done", 0)]


def test_many_steps_are_thinned_and_a_stretch_has_its_own(tracer):
    run_job(tracer, 'for i in range(200_000): mark(f"step {i}")', 0)
    steps = on(in_perfetto(tracer), "marks: step")
    assert (tracer.folder.parent / "run.pftrace").stat().st_size < 4 << 20
    assert (steps[0].name, steps[-1].name) == ("step 0 and 7 more", "step 199999")
    assert sum(1 + int((row.name.split() + [0, 0])[3]) for row in steps) == 200_000

    bounds = [f"{steps[index].ts / 1e9:.9f}" for index in (1000, 1010)]
    stretch = on(in_perfetto(tracer, "--from", bounds[0], "--to", bounds[1]), "marks: step")
    assert {f"step {i}" for i in range(8001, 8080)} <= {row.name for row in stretch}
    assert len(stretch) <= 83


def test_it_is_not_written_to_a_terminal(tracer):
    run_job(tracer, "", 0)
    ours, theirs = pty.openpty()
    command = [tracer.command, "export", tracer.folder]
    result = subprocess.run(command, stdout=theirs, stderr=subprocess.PIPE, text=True, check=False)
    os.close(ours)
    os.close(theirs)
    assert result.returncode == 2
    assert "add --output" in result.stderr
