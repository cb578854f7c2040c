"""`cmake --install`, moved elsewhere afterwards; and what a build says when it cannot start."""

import shutil
import subprocess
import sys

import installed
import pytest

from tracing import ROOT


@pytest.fixture(scope="module")
def prefix(build_dir, tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix").resolve()
    subprocess.run(["cmake", "--install", build_dir, "--prefix", folder / "staged"], check=True)
    return (folder / "staged").rename(folder / "moved")


@pytest.fixture
def python_path(prefix):
    return prefix / "share/gputrace/python"


def test_diagnoses_an_example_with_its_monitor(prefix, tmp_path):
    installed.assert_diagnoses_the_example(prefix / "bin/gputrace", prefix, tmp_path)


def test_doctor_finds_its_workload(prefix, tmp_path):
    installed.assert_doctor_is_content(prefix / "bin/gputrace", tmp_path)


def test_header_schema_and_licence(prefix):
    for copy, original in {
        "include/gputrace.h": "include/gputrace.h",
        "share/gputrace/report.schema.json": "docs/report.schema.json",
        "share/gputrace/licenses/LICENSE": "LICENSE",
        "share/gputrace/licenses/NOTICE": "NOTICE",
    }.items():
        assert (prefix / copy).read_bytes() == (ROOT / original).read_bytes()


def test_module(prefix, python_path, tmp_path):
    tracer = installed.tracer_of(prefix / "bin/gputrace", tmp_path)
    installed.assert_module_marks(tracer, sys.executable, PYTHONPATH=python_path)


def test_pytest_plugin(prefix, python_path, tmp_path):
    tracer = installed.tracer_of(prefix / "bin/gputrace", tmp_path)
    by_name = "-p", "gputrace.pytest_plugin"
    installed.assert_plugin_fails_a_leak(tracer, sys.executable, *by_name, PYTHONPATH=python_path)


@pytest.mark.parametrize("locale", [{}, {"LC_CTYPE": "C"}], ids=["unset", "C"])
def test_python_m_leaves_no_trace_of_python(prefix, python_path, any_python, locale, tmp_path):
    tracer = installed.tracer_of(prefix / "bin/gputrace", tmp_path)
    launch = [any_python, "-m", "gputrace"]
    installed.assert_job_inherits_nothing(launch, tracer, PYTHONPATH=python_path, **locale)


def test_python_m_without_the_command(tracer, python_path, tmp_path):
    alone = shutil.copytree(python_path, tmp_path / "alone")
    result = tracer.call([sys.executable, "-m", "gputrace"], tracer.environment(PYTHONPATH=alone))
    assert result.returncode == 2 and "install gputrace again" in result.stderr


def test_every_missing_library_is_named(tracer):
    hidden = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("absl", "CLI11")]
    result = tracer.call(["cmake", "-S", ROOT, "-B", "build", "-G", "Ninja", *hidden])
    assert result.returncode != 0
    assert "apt-get install libabsl-dev libcli11-dev\n" in result.stderr


@pytest.mark.parametrize("processor", ["ppc64le", "riscv64", "armv7l", "i686"])
def test_an_unsupported_processor_is_named(tracer, processor):
    target = ["-DCMAKE_SYSTEM_NAME=Linux", f"-DCMAKE_SYSTEM_PROCESSOR={processor}"]
    result = tracer.call(["cmake", "-S", ROOT, "-B", "build", "-G", "Ninja", *target])
    assert result.returncode != 0
    expected = f"needs Linux on x86-64 or aarch64, and this build is for Linux on {processor}."
    assert expected in " ".join(result.stderr.split())


def test_notice_names_every_shipped_package():
    lines = (ROOT / "scripts/requirements/toolchain.txt").read_text().splitlines()
    shipped = {line.split()[0] for line in lines if line.endswith(" shipped")}
    rows = [line.split() for line in (ROOT / "NOTICE").read_text().splitlines() if "   " in line]
    assert {row[-1] for row in rows} == shipped | {"gcc"}
