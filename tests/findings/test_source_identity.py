"""A line is quoted only from a file that is still the one that ran."""

import os
import py_compile
import subprocess
import sys

import pytest
from jobs import compile_c

LINE = 'while True: kept.append(open("/dev/null"))'
PYTHON = f"def leak(kept):\n    {LINE}\n"
C_LINE = 'while (open("/dev/null", O_RDONLY) >= 0) {}'
C = f"#include <fcntl.h>\nint main(void) {{\n  {C_LINE}\n  return 1;\n}}\n"
# Each puts the files of `other`, which are as old and as large, where `current` leads.
REPLACEMENTS = {
    "cp -p": "cp -p other/code.* release/",
    "mv": "mv other/code.* release/",
    "tar": "tar -C other -c . | tar -C release -x",
    "link": "ln -sfn other current",
    "folder": "mv release previous && mv other release",
}


def lay_out(folder, name, text):
    for version, code in (("release", text), ("other", text.replace("/dev/null", "/dev/zero"))):
        (folder / version).mkdir()
        (folder / version / name).write_text(code)
        os.utime(folder / version / name, (1e9, 1e9))
    (folder / "current").symlink_to("release")
    return folder / "current" / name


def shell(folder, command):
    subprocess.run(command, shell=True, cwd=folder, check=True)


def quoted(tracer, *trace):
    site = tracer.report("report", *trace)["findings"][0]["holders"][0]["site"]
    assert site["line"] != 0
    return site["source"] or site["withheld"]


def run(job, folder, kind, meanwhile="true", python=sys.executable):
    """Runs code that exhausts its fds. Returns its line, and the reason once it is replaced."""
    limited = {"status": 1, "before": "ulimit -Sn 64"}
    if kind == "c":
        job.run(compile_c(lay_out(folder, "code.c", C), folder / "program"), **limited)
        return C_LINE, "uncertain"
    go = f"import os\nos.system({meanwhile!r})\n"
    if kind == "script":
        job.run(python, lay_out(folder, "code.py", f"{PYTHON}{go}leak([])\n"), **limited)
        return LINE, "changed"
    source = lay_out(folder, "code.py", PYTHON)
    if kind == "bytecode":
        py_compile.compile(source)
    load = f"import sys\nsys.path.insert(0, {str(source.parent)!r})\nfrom code import leak\n"
    if kind == "exec":
        load = f"exec(compile({PYTHON!r}, {str(source)!r}, 'exec'))\n"
    # A traceback or a warning reads the new file, which is not thereby what runs.
    job.run(python, "-c", f"{load}{go}open({str(source)!r}).close()\nleak([])", **limited)
    return LINE, "uncertain" if kind == "exec" else "changed"


@pytest.mark.parametrize("how", REPLACEMENTS)
@pytest.mark.parametrize("kind", ["script", "bytecode", "exec", "c"])
def test_a_file_replaced_after_the_run_is_not_quoted(job, tmp_path, kind, how):
    line, reason = run(job, tmp_path, kind)
    assert quoted(job.tracer) == line
    shell(tmp_path, REPLACEMENTS[how])
    assert quoted(job.tracer) == reason


@pytest.mark.parametrize("how", ["cp -p", "link"])
@pytest.mark.parametrize("kind", ["script", "module", "bytecode"])
def test_a_file_replaced_while_the_job_ran_is_not_quoted(job, tmp_path, kind, how):
    run(job, tmp_path, kind, REPLACEMENTS[how])
    assert quoted(job.tracer) in ("changed", "uncertain")


@pytest.mark.parametrize("kind", ["module", "bytecode"])
def test_the_same_text_is_quoted_whatever_its_times(job, tmp_path, kind):
    run(job, tmp_path, kind)
    shell(tmp_path, "cp -r release copy && chmod 600 copy/code.py && ln -sfn copy current")
    assert quoted(job.tracer) == LINE


def test_a_script_is_known_by_its_text_on_every_python(job, tmp_path, any_python):
    run(job, tmp_path, "script", "touch release/code.py", any_python)
    assert quoted(job.tracer) == LINE


def test_a_source_edited_since_it_was_built_is_not_quoted(job, tmp_path):
    source = lay_out(tmp_path, "code.c", C)
    program = compile_c(source, tmp_path / "program")
    os.utime(program, (1.5e9, 1.5e9))
    source.write_text(f"\n{C}")
    job.run(program, status=1, before="ulimit -Sn 64")
    assert quoted(job.tracer) == "uncertain"


def test_reports_and_packs_say_why_a_line_is_missing(job, tmp_path):
    run(job, tmp_path, "script")
    shell(tmp_path, REPLACEMENTS["cp -p"])
    assert job.tracer.gputrace("pack", "-o", "late.gtpack").returncode == 0
    (tmp_path / "current").unlink()
    assert (quoted(job.tracer), quoted(job.tracer, "late.gtpack")) == ("gone", "changed")
    text = job.tracer.gputrace("report", "late.gtpack").stdout
    assert "code.py:2   in leak (the file has changed)" in text
