"""`gputrace diff` names what differs between two runs, and nothing else."""

import shutil
import sys
from pathlib import Path

import pytest

from tracing import assert_culprit

JOB = """
import os, sys, time
pool = [os.dup(0) for _ in range(int(sys.argv[2]))]  # POOL
for _ in range(200):
    fd = os.open(os.devnull, os.O_RDONLY)  # CULPRIT
    if sys.argv[1] != "leak":
        os.close(fd)
    time.sleep(0.003)
"""


def record(tracer, name, *job, env=None, **options):
    result = tracer.trace(*job, env={"GPUTRACE_RUN": name, **(env or {})}, input="", **options)
    assert result.returncode == 0, result.stderr
    return tracer.folder / name


def record_job(tracer, name, mode, pool=0, heading=""):
    source = tracer.folder.parent / name / "job.py"
    source.parent.mkdir()
    source.write_text(heading + JOB)
    return record(tracer, name, sys.executable, "-S", source, mode, pool), source


def differences(diff):
    return {(d["topic"], d["name"]): (d["good"], d["bad"]) for d in diff["differences"]}


def test_two_runs_of_one_job_are_the_same(tracer):
    runs = [record(tracer, name, sys.executable, "-c", JOB, "leak", 100) for name in "ab"]
    diff = tracer.report("diff", *runs)
    assert (diff["differences"], diff["good"]["own_findings"], diff["bad"]["own_findings"]) == (
        [],
        [],
        [],
    )
    assert diff["same"] == ["libraries", "limits", "mounts", "machine", "settings"]
    assert [row for row in diff["growth"] if not (row["good"] and row["bad"])] == []


def test_a_site_that_grows_only_in_the_bad_run_is_matched_across_an_edit(tracer):
    good, _ = record_job(tracer, "good", "close", pool=100)
    bad, source = record_job(tracer, "bad", "leak", pool=100, heading="\n\n\n")
    diff = tracer.report("diff", good, bad)
    (row,) = diff["growth"]
    assert (row["resource"], row["bad"]["peak"]) == ("fd", 200)
    assert_culprit(row["bad"]["site"], source)
    assert row["bad"]["per_second"] > 0
    assert row["good"] is None or row["good"]["per_second"] == 0
    assert [finding["kind"] for finding in diff["bad"]["own_findings"]] == ["leak"]
    text = tracer.gputrace("diff", good, bad).stdout
    assert text.startswith("Only in the bad run\nWARNING  Leak")
    assert "/min" in text


def test_a_larger_pool_differs_by_its_peak_and_has_no_rate(tracer):
    good, _ = record_job(tracer, "good", "close", pool=20)
    bad, source = record_job(tracer, "bad", "close", pool=300)
    (row,) = tracer.report("diff", good, bad)["growth"]
    assert [(row[side]["peak"], row[side]["per_second"]) for side in ("good", "bad")] == [
        (20, 0),
        (300, 0),
    ]
    assert_culprit(row["bad"]["site"], source, "POOL")


def test_limits_mounts_and_settings(tracer, isolated):
    runs = [
        record(
            tracer,
            size,
            "sleep",
            "0.2",
            prefix=[*isolated, "prlimit", f"--nofile={fds}:"],
            env={"SHM": f"size={size}", "OMP_NUM_THREADS": threads, "RANK": threads},
        )
        for size, fds, threads in [("64m", 900, 1), ("8m", 200, 4)]
    ]
    assert differences(tracer.report("diff", *runs)) == {
        ("limits", "fds (ulimit -n)"): ("900", "200"),
        ("mounts", "/dev/shm"): ("tmpfs size=65536k", "tmpfs size=8192k"),
        ("settings", "OMP_NUM_THREADS"): ("1", "4"),
    }


@pytest.mark.parametrize("versions", [("1.2.3", "1.4.0"), ("1.2.3", "1.2.3")])
def test_a_library_differs_by_its_version_or_else_its_build(tracer, build_dir, versions):
    builds = [build_dir / f"tests/library/libanswer_{which}.so" for which in ("first", "second")]
    runs = []
    for name, version, build in zip(("good", "bad"), versions, builds, strict=True):
        library = tracer.folder.parent / name / f"libplugin.so.{version}"
        library.parent.mkdir()
        shutil.copy(build, library)
        code = "import ctypes, os; ctypes.CDLL(os.environ['PLUGIN'])"
        runs.append(record(tracer, name, sys.executable, "-c", code, env={"PLUGIN": library}))
    ((key, values),) = differences(tracer.report("diff", *runs)).items()
    assert key == ("libraries", "libplugin")
    assert [value.split(" (build ")[0] for value in values] == list(versions)
    assert values[0] != values[1]


def test_what_a_run_did_not_record_is_not_called_different(tracer):
    good = record(tracer, "good", "sleep", "0.2")
    bad = record(tracer, "bad", "sleep", "0.2", env={"GPUTRACE_MONITOR": "off"})
    diff = tracer.report("diff", good, bad)
    assert differences(diff) == {("settings", "GPUTRACE_MONITOR"): (None, "off")}
    assert "Not compared: mounts, machine" in diff["gaps"][0]


@pytest.mark.parametrize("traces", [[], ["one"], ["one", "missing"], ["one"] * 3])
def test_it_needs_two_runs(tracer, traces):
    shutil.copytree(Path(__file__).parent / "version_1", tracer.folder.parent / "one")
    result = tracer.gputrace("diff", *traces)
    assert (result.returncode, result.stdout, len(result.stderr.splitlines())) == (2, "", 1)
