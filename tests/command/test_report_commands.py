"""Choosing a trace, the options, and the JSON that programs rely on."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
from live_jobs import EXHAUST, of_type, python

from tracing import only_alarm
from waiting import eventually

FAILED_RUN = Path(__file__).parent / "version_1"
REPORTS = ["report", "leaks", "fds", "shm", "oom", "calls"]


def commands_in(report):
    return [process["command"] for process in report["processes"]]


@pytest.mark.parametrize(
    "arguments",
    [
        ["frobnicate"],
        ["--frobnicate"],
        ["run"],
        ["run", "--"],
        ["run", "-o"],
        ["run", "--frobnicate", "true"],
        ["run", "--fail-on", "note", "--", "true"],
        ["report", "--format", "xml", FAILED_RUN],
        ["report", "--all", FAILED_RUN],
        ["report", "--output", "/dev/null/report", FAILED_RUN],
        ["dump", "--output", "/dev/full", FAILED_RUN],
        ["lib", "extra"],
    ],
    ids=lambda arguments: " ".join(word for word in arguments if word != FAILED_RUN),
)
def test_bad_usage_is_one_line_and_status_2(tracer, arguments):
    result = tracer.gputrace(*arguments)
    assert (result.returncode, result.stdout) == (2, "")
    (line,) = result.stderr.splitlines()
    assert line.startswith("gputrace: ")
    assert not tracer.folder.exists()


def test_newest_run_is_taken_and_named(tracer):
    for name in ("z-old", "a-new"):
        tracer.trace("echo", f"--{name}", env={"GPUTRACE_RUN": name})
    for path in (tracer.folder / "z-old").iterdir():
        path.touch()
    report = tracer.report()
    assert commands_in(report) == [["echo", "--a-new"]]
    assert report["traces"] == [str(tracer.folder / "a-new")]
    assert "a-new" in tracer.gputrace("report").stdout


def test_runs_and_single_files_can_be_named(tracer):
    for name in ("one", "two"):
        tracer.trace("echo", f"--{name}", env={"GPUTRACE_RUN": name})
    (file,) = [path for path in tracer.folder.glob("one/*.gtrace") if "-monitor-" not in path.name]
    assert commands_in(tracer.report("report", "runs/one")) == [["echo", "--one"]]
    assert commands_in(tracer.report("report", file)) == [["echo", "--one"]]
    both = tracer.report("report", "runs/two", "runs/one", file)
    assert commands_in(both) == [["echo", "--one"], ["echo", "--two"]]


@pytest.mark.parametrize("name", ["run", "dump", "gputrace.out"])
def test_folder_may_have_any_name(tracer, tmp_path, name):
    shutil.copytree(FAILED_RUN, tmp_path / name)
    named = [] if name == "gputrace.out" else [name]
    result = tracer.gputrace("report", *named, env=tracer.environment(GPUTRACE_DIR=""))
    assert (result.returncode, result.stdout.count("Out of file descriptors")) == (0, 1)


def test_report_with_the_library_still_preloaded_makes_no_run(tracer):
    tracer.trace("true", mode="preload")
    result = tracer.gputrace("report", "--format", "json", env=tracer.environment(preload=True))
    assert commands_in(json.loads(result.stdout)) == [["true"]]
    assert len(list(tracer.folder.iterdir())) == 1


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["report"], 0),
        (["report", "--fail-on", "error"], 1),
        (["report", "--fail-on", "warning"], 1),
        (["fds", "--fail-on", "error"], 1),
        (["shm", "--fail-on", "warning"], 0),
    ],
)
def test_fail_on_counts_the_findings_shown(tracer, arguments, status):
    assert tracer.gputrace(*arguments, FAILED_RUN).returncode == status


def test_fail_on_error_lets_a_warning_pass(tracer, isolated):
    orphan = "with open('/dev/shm/psm_left', 'wb') as file: file.write(bytes(2 << 20))"
    assert tracer.trace(*python(orphan), prefix=isolated).returncode == 0
    only_alarm(tracer.report(), "shm-lifetime", "orphaned", "warning")
    assert tracer.gputrace("report", "--fail-on", "error").returncode == 0
    assert tracer.gputrace("report", "--fail-on", "warning").returncode == 1


@pytest.mark.parametrize("command", [*REPORTS, "dump"])
def test_output_file_has_what_stdout_would(tracer, tmp_path, command):
    result = tracer.gputrace(command, "--output", "out", FAILED_RUN)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
    assert (tmp_path / "out").read_text() == tracer.gputrace(command, FAILED_RUN).stdout != ""


def test_hostile_names_stay_valid_and_do_not_act_on_a_terminal(tracer, tmp_path):
    name = os.fsdecode(b"\x1b]0;title\x07\x1b[2J\xc2\x9b\xff{}\xc3\xa9")
    script = tmp_path / f"{name}.py"
    script.write_text(EXHAUST.replace("'/dev/null', os.O_RDONLY)", "__file__, 0 * len('\x1b[H'))"))
    tracer.trace(python("")[0], "-S", script, script.name, env={"GPUTRACE_RUN": name})
    shown = "\x1b]0;title\x07\x1b[2J\x9b\ufffd{}é"
    report = tracer.report()
    assert commands_in(report)[0][-1] == f"{shown}.py"
    assert report["findings"][0]["holders"][0]["example"].endswith(f"{shown}.py")
    assert any(shown in record["name"] for record in of_type(tracer.records(), "acquire"))
    assert r"\x1b[2J\xc2\x9b\xff{}é" in tracer.gputrace("report").stdout
    for arguments in (["report", "--stacks"], ["fds", "--all"], ["dump"], ["report", name], [name]):
        for form in ("text", "json"):
            result = tracer.gputrace(*arguments, "--format", form)
            assert not re.search(
                "[\x00-\x09\x0b-\x1f\x7f-\x9f\ufffd]", result.stdout + result.stderr
            )


def test_lib(tracer):
    assert tracer.gputrace("lib").stdout == f"{tracer.library}\n"


def test_installed_copy_finds_its_own_library_and_monitor(tracer, build_dir, tmp_path):
    assert tracer.call(["cmake", "--install", build_dir, "--prefix", "staged"]).returncode == 0
    prefix = (tmp_path / "staged").rename(tmp_path / "moved")
    (tmp_path / "link").symlink_to(prefix / "bin/gputrace")
    tracer.command, tracer.library = tmp_path / "link", prefix / "lib/libgputrace.so"
    assert tracer.gputrace("lib").stdout == f"{tracer.library}\n"
    for mode in ("run", "preload"):
        assert tracer.trace("true", mode=mode).returncode == 0
        assert eventually(lambda: of_type(tracer.records(), "monitor-end"))
        assert tracer.report()["gaps"] == []

    tracer.library.unlink()
    for arguments in (["lib"], ["run", "true"]):
        result = tracer.gputrace(*arguments)
        assert result.returncode == 2 and "the library is missing" in result.stderr
