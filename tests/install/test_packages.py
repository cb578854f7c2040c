"""The wheel, the tarball and `pip install git+file://`. Each needs the project compiled again."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import installed
import pytest

from tracing import ROOT

pytestmark = pytest.mark.full

GLIBC = {"libc", "libm", "libdl", "libpthread", "librt", "ld-linux-x86-64"}


def run(*command, **options):
    result = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False, **options
    )
    assert result.returncode == 0, result.stdout[-8000:]
    return result.stdout


def new_venv(folder, python=sys.executable):
    run(python, "-m", "venv", folder)
    return folder / "bin/python"


def assert_notebook_and_pytest_work(prefix, isolated, tmp_path):
    python = prefix / "bin/python"
    pins = ROOT / "scripts/requirements/tools.txt"
    run(python, "-m", "pip", "install", "--constraint", pins, "ipykernel", "pytest")
    (tmp_path / "project").mkdir()
    tracer = installed.tracer_of(prefix / "bin/gputrace", tmp_path / "project")
    installed.assert_extension_explains_a_cell(tracer, python, isolated)
    installed.assert_plugin_fails_a_leak(tracer, python)


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    """scripts/package keeps its build folder, so it compiles only what has changed."""
    folder = tmp_path_factory.mktemp("dist")
    run(ROOT / "scripts/package", folder)
    return folder


@pytest.fixture(scope="module")
def wheel(dist):
    (path,) = dist.glob("gputrace-*-py3-none-*manylinux2014_x86_64*.whl")
    return path


@pytest.fixture(scope="module")
def unpacked(dist, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tarball").resolve()
    run("tar", "-xf", *dist.glob("gputrace-*-linux-x86_64.tar.gz"), "-C", folder)
    (prefix,) = folder.iterdir()
    return prefix


def test_wheel_in_a_venv(wheel, any_python, tmp_path):
    prefix = tmp_path / "venv"
    python = new_venv(prefix, any_python)
    run(python, "-m", "pip", "install", "--no-index", wheel)
    tracer = installed.tracer_of(prefix / "bin/gputrace", tmp_path)
    installed.assert_module_marks(tracer, python)
    installed.assert_job_inherits_nothing([python, "-m", "gputrace"], tracer)
    installed.assert_diagnoses_the_example(tracer.command, prefix, tmp_path)

    run(python, "-m", "pip", "uninstall", "--yes", "gputrace")
    assert [path for path in prefix.rglob("*") if path.is_file() and "gputrace" in path.name] == []


def test_wheel_in_a_notebook_and_in_pytest(wheel, isolated, tmp_path):
    run(new_venv(tmp_path / "venv"), "-m", "pip", "install", "--no-index", wheel)
    assert_notebook_and_pytest_work(tmp_path / "venv", isolated, tmp_path)


@pytest.mark.parametrize("scheme", ["--user", "--target", "--prefix"])
def test_wheel_outside_a_venv(wheel, scheme, tmp_path):
    prefix = tmp_path / "place"
    # Only a venv that sees the system's packages lets pip use --user.
    run(sys.executable, "-m", "venv", "--system-site-packages", tmp_path / "pip")
    python = tmp_path / "pip/bin/python"
    where = [scheme] if scheme == "--user" else [scheme, prefix]
    environment = {**os.environ, "PYTHONUSERBASE": str(prefix)}
    run(python, "-m", "pip", "install", "--no-index", *where, wheel, env=environment)

    tracer = installed.tracer_of(prefix / "bin/gputrace", tmp_path)
    (module,) = prefix.rglob("__main__.py")
    launch = [python, "-m", "gputrace"]
    installed.assert_job_inherits_nothing(launch, tracer, PYTHONPATH=module.parent.parent)
    installed.assert_diagnoses_the_example(tracer.command, prefix, tmp_path)


def test_tarball(unpacked, tmp_path):
    command = unpacked / "bin/gputrace"
    tracer = installed.tracer_of(command, tmp_path)
    installed.assert_module_marks(
        tracer, sys.executable, PYTHONPATH=unpacked / "share/gputrace/python"
    )
    installed.assert_job_inherits_nothing([command], tracer)
    installed.assert_doctor_is_content(command, tmp_path)
    installed.assert_diagnoses_the_example(command, unpacked, tmp_path)


def test_wheel_holds_the_tarballs_files(wheel, unpacked):
    """So auditwheel had nothing to add, and what is checked of one holds for the other."""
    with zipfile.ZipFile(wheel) as archive:
        names = [n for n in archive.namelist() if not n.endswith("/") and ".dist-info/" not in n]
        held = {
            name.partition(".data/data/")[2] or f"share/gputrace/python/{name}": archive.read(name)
            for name in names
        }
    files = [p for p in unpacked.rglob("*") if p.is_file() and "__pycache__" not in p.parts]
    assert sorted(held) == sorted(str(path.relative_to(unpacked)) for path in files)
    assert [name for name in held if held[name] != (unpacked / name).read_bytes()] == []


def test_needs_only_glibc_whatever_the_jobs_library_path(unpacked, tmp_path):
    private = unpacked / "libexec/gputrace"
    for library in private.glob("lib*"):
        (tmp_path / library.name).write_text("another environment's")
    environment = {**os.environ, "LD_LIBRARY_PATH": str(tmp_path)}
    for program in unpacked / "bin/gputrace", private / "doctor-workload":
        found = re.findall(r"(\S+) => (\S+)", run("ldd", program, env=environment))
        outside = {name for name, path in found if Path(path).resolve().parent != private}
        assert {name.split(".")[0] for name in outside} <= GLIBC
        assert re.search(r"rpath: \[\$ORIGIN[^:]*\]", run("readelf", "-d", program))
    assert "PATH" not in run("readelf", "-d", unpacked / "libexec/libgputrace.so")


def test_every_notice_has_its_text(unpacked):
    licenses = unpacked / "share/gputrace/licenses"
    rows = [
        line.split() for line in (licenses / "NOTICE").read_text().splitlines() if "   " in line
    ]
    assert rows and all(list((licenses / row[-1]).iterdir()) for row in rows)
    for name, words in {
        "elfutils/COPYING-LGPLV3": "GNU LESSER GENERAL PUBLIC LICENSE",
        "elfutils/COPYING3": "GNU GENERAL PUBLIC LICENSE",
        "elfutils/recipe/recipe.yaml": "sha256",
        "nvidia/cuda.h.txt": "U.S. Government End Users",
        "nvidia/nccl-LICENSE.txt": "Redistribution and use",
    }.items():
        assert words in (licenses / name).read_text()


def test_on_glibc_2_17(unpacked, isolated, tmp_path):
    """In a root that has only the old glibc, the tarball, and a program that leaks."""
    cache = (ROOT / "build-package/CMakeCache.txt").read_text()
    toolchain = Path(re.search(r"CMAKE_AR:FILEPATH=(.*)", cache)[1]).parent.parent
    root = tmp_path / "root"
    shutil.copytree(unpacked, root / "opt")
    for name in "lib64", "proc", "dev", "tmp":
        (root / name).mkdir()
    for name in GLIBC:
        for library in toolchain.glob(f"*/sysroot/lib64/{name}.so.*"):
            shutil.copy(library, root / "lib64")
    source = shutil.copy(Path(__file__).parent / "leaks_fds.c", root)
    (gcc,) = toolchain.glob("bin/*-gnu-gcc")
    run(gcc, "-g", f"-fdebug-prefix-map={root}=", "-o", root / "job", source)

    enter = 'for f in proc dev; do mount --rbind /$f "$0/$f"; done; exec unshare --root "$0" "$@"'
    tracer = installed.tracer_of(unpacked / "bin/gputrace", tmp_path)
    inside = [*isolated, "sh", "-c", enter, root]
    preload = ["/job", "LD_PRELOAD=/opt/libexec/libgputrace.so"]
    for name, job in ("run", ["/opt/bin/gputrace", "run", "/job"]), ("preload", preload):
        environment = tracer.environment(GPUTRACE_DIR=f"/{name}")
        assert tracer.call([*inside, *job], environment).stdout == "glibc 2.17\n"
        tracer.folder = root / name
        installed.await_monitor(tracer)
        report = tracer.call([*inside, "/opt/bin/gputrace", "report"], environment).stdout
        assert "Out of file descriptors" in report, report
        assert re.search(r"leaks_fds.c:\d+ .*open\(", report), report


@pytest.fixture
def repository(tmp_path):
    """The working tree as a commit, which is all that pip would look at."""
    git = ["git", "--git-dir", tmp_path / "gputrace.git", "--work-tree", ROOT]
    run("git", "init", "--bare", tmp_path / "gputrace.git")
    run(*git, "add", "--all", cwd=ROOT)
    run(*git, "-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m", "test")
    return f"git+file://{tmp_path}/gputrace.git"


def test_pip_install_from_git(repository, isolated, tmp_path):
    prefix = tmp_path / "venv"
    python = new_venv(prefix)
    # Unoptimised, for a third of the time: the wheel's tests have the optimised code.
    unoptimised = "--config-settings=cmake.build-type=None"
    run(python, "-m", "pip", "install", "--no-cache-dir", unoptimised, repository)
    tracer = installed.tracer_of(prefix / "bin/gputrace", tmp_path)
    installed.assert_module_marks(tracer, python)
    installed.assert_diagnoses_the_example(tracer.command, prefix, tmp_path)
    assert_notebook_and_pytest_work(prefix, isolated, tmp_path)


def test_pip_says_what_it_could_not_get(repository, tracer, tmp_path):
    (tmp_path / "mirror").mkdir()
    environment = tracer.environment(
        XDG_CACHE_HOME=tmp_path / "cache", CONDA_FORGE_URL=(tmp_path / "mirror").as_uri()
    )
    python = new_venv(tmp_path / "venv")
    result = tracer.call([python, "-m", "pip", "install", repository], environment, timeout=600)
    assert result.returncode != 0
    assert "could not get the toolchain from conda-forge" in result.stderr
    assert "GPUTRACE_PORTABLE=OFF" in result.stderr
