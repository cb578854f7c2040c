"""Help, and what the command says of a mistyped word or setting."""

import re
import shutil
from pathlib import Path

import pytest

FAILED_RUN = Path(__file__).parent / "version_1"


def test_help_and_version(tracer):
    bare, asked = tracer.gputrace(), tracer.gputrace("--help")
    assert (bare.returncode, asked.returncode) == (2, 0)
    assert bare.stderr == asked.stdout == tracer.gputrace("help").stdout
    assert asked.stdout == tracer.gputrace("help", "help").stdout
    assert asked.stdout == tracer.gputrace("--help", "--version").stdout
    assert tracer.gputrace("help", "fds").stdout == tracer.gputrace("fds", "-h").stdout != ""
    assert re.fullmatch(r"gputrace \d+\.\d+\.\d+\n", tracer.gputrace("--version").stdout)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("reprot", "did you mean `gputrace report`?"),
        ("leak", "did you mean `gputrace leaks`?"),
        ("OOM", "did you mean `gputrace oom`?"),
        ("version", "did you mean `gputrace --version`?"),
        ("-V", "did you mean `gputrace --version`?"),
        ("python train.py", "trace it with `gputrace run -- python`."),
        ("--stacks report", "options follow the command."),
        ("report --formt json", "did you mean `--format`?"),
        ("report -stacks", "did you mean `--stacks`?"),
        ("report --colour=never", "did you mean `--color`?"),
        ("report --json", "did you mean `--format json`?"),
        ("report -o report.html", "did you mean `--output`?"),
        ("export --output a.json", "not the json that a.json asks for."),
        ("report --output a.folded", "not the folded that a.folded asks for."),
        ("report -f json", "no option `-f`; see `gputrace report --help`."),
        ("run -o a.html -- true", "`--output a.html`? If not, end it with a slash."),
        ("report --frobnicate", "no option `--frobnicate`; see `gputrace report --help`."),
        ("report --format jsno", "did you mean `json`?"),
        ("report --fail-on warn", "did you mean `warning`?"),
        ("report --fail-on note", "--fail-on takes warning or error, not `note`."),
        ("report --output", "--output needs a value, as in `--output FILE`."),
        ("run --repaet 3 -- true", "did you mean `--repeat`?"),
        ("run --repeat 0 -- true", "not `0`."),
        ("watch --interval nan", "not `nan`."),
        ("attach python", "as in `gputrace attach 4211`."),
    ],
)
def test_a_mistake_is_named(tracer, words, said):
    result = tracer.gputrace(*words.split())
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.endswith(f"{said}\n") and result.stderr.count("\n") == 1


def test_a_folder_of_runs_may_be_named_like_a_report(tracer):
    assert tracer.gputrace("run", "-o", "a.html/", "--", "true").returncode == 0
    assert len(tracer.report("report", "a.html")["processes"]) == 1


@pytest.mark.parametrize("name", ["[a,b]", "-x"])
def test_a_trace_may_be_named_like_a_list_or_an_option(tracer, tmp_path, name):
    shutil.copytree(FAILED_RUN, tmp_path / name)
    assert tracer.report("report", "--", name)["traces"] == [name]


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("GPUTRACE_HAEP", "HEAP"),
        ("GPUTRACE_MAXSIZE", "MAX_SIZE"),
        ("GPUTRACE_DIRECTORY", "DIR"),
        ("GPU_TRACE_DIR", "DIR"),
        ("gputrace_heap", "HEAP"),
    ],
)
def test_a_mistyped_setting_is_named_before_the_job_starts(tracer, name, meant):
    result = tracer.trace("sh", "-c", "echo started >&2", env={name: "1"})
    said = f"gputrace: {name} is not a setting; did you mean GPUTRACE_{meant}?\nstarted\n"
    assert result.returncode == 0 and result.stderr.startswith(said)


def test_under_a_bare_preload_the_report_names_it(tracer):
    settings = {"GPUTRACE_HAEP": "hunter2", "GPUTRACE_MONITOR": "of"}
    assert tracer.trace("sh", "-c", "env true; true", mode="preload", env=settings).stderr == ""
    assert [gap for gap in tracer.report()["gaps"] if "GPUTRACE" in gap] == [
        "GPUTRACE_HAEP is not a setting; did you mean GPUTRACE_HEAP?",
        "GPUTRACE_MONITOR=of leaves the monitor on; `off` turns it off.",
    ]
    assert "hunter2" not in tracer.gputrace("dump").stdout


def test_variables_of_module_systems_and_kubernetes_are_no_mistake(tracer):
    names = ["HOME", "ROOT", "PATH", "VERSION", "PORT", "SERVICE_HOST"]
    result = tracer.trace("true", env={f"GPUTRACE_{name}": "x" for name in names})
    assert "GPUTRACE" not in result.stderr and "No findings" in result.stderr
