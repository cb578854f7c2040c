"""The tables of cpython/ against the headers of each interpreter given with --python."""

import os
import subprocess
from pathlib import Path

import pytest

DESCRIBE = """if True:
    import sys, sysconfig
    print(sys.version_info[1], int("t" in sys.abiflags), sysconfig.get_config_var("INCLUDEPY"))
"""


def output(*command):
    return subprocess.check_output(command, text=True)


def test_layout_matches_the_headers(any_python, build_dir, tmp_path):
    minor, free_threaded, include = output(any_python, "-c", DESCRIBE).strip().split(maxsplit=2)
    if not Path(include, "Python.h").exists():
        pytest.skip(f"no headers in {include}")

    printer = build_dir / "tests" / "python_stack" / "print_python_layout"
    (tmp_path / "expectations.inc").write_text(output(printer, minor, free_threaded))
    source, program = Path(__file__).with_name("check_python_layout.c"), tmp_path / "check"
    folders = [f"-I{folder}" for folder in (include, Path(include, "internal"), tmp_path)]
    output(os.environ.get("CC", "cc"), "-w", *folders, source, "-o", program)

    rows = [row.split("\t") for row in output(program).splitlines()]
    assert len(rows) >= 80
    assert [(name, headers, table) for name, headers, table in rows if headers != table] == []
