"""`gputrace doctor`, and the folder that tests gputrace on real hardware."""

import json
import shutil
import subprocess
import sys

import pytest
from native import build

from tracing import ROOT

ROUTES = "plain pitched managed array stream-ordered pool virtual pinned registered".split()
BASICS = ["library", "folder", "python", "monitor"]
NO_GPU = 77


@pytest.fixture
def simulator(node):
    return [ROOT / "tests/simulator/run", "--build", node.build_dir, "--state", node.state]


@pytest.fixture
def no_driver(tmp_path):
    """Settings that hide the driver, should this machine have one."""
    (tmp_path / "driver").mkdir()
    (tmp_path / "driver/libcuda.so.1").touch()
    return {"LD_LIBRARY_PATH": tmp_path / "driver"}


@pytest.fixture
def doctor(tracer, tmp_path):
    """Returns the checks by name, having seen that the status fits and that nothing is left."""
    (tmp_path / "tmp").mkdir()

    def run(*arguments, prefix=(), command=tracer.command, **settings):
        environment = tracer.environment(TMPDIR=tmp_path / "tmp", **settings)
        result = tracer.call([*prefix, command, "doctor", "--format=json", *arguments], environment)
        answer = json.loads(result.stdout)
        checks = {check["name"]: check for check in answer["checks"]}
        failed = bool(named(checks, "failed"))
        assert (result.returncode, answer["ok"], result.stderr) == (failed, not failed, "")
        assert not list(tmp_path.rglob("gputrace-doctor-*")) and not tracer.folder.exists()
        return checks

    return run


def named(checks, status):
    return [name for name, check in checks.items() if check["status"] == status]


def test_everything_works_on_the_simulator(doctor, simulator):
    checks = doctor(prefix=[*simulator, "--devices", "2", "--compute-mode", "exclusive"])
    assert named(checks, "ok") == [*BASICS, "gpu", "nvml", *ROUTES], checks
    assert checks["plain"]["detail"].endswith("cuGetProcAddress; the card gave 96 MiB")


def test_no_driver_is_no_failure(doctor, no_driver, any_python):
    checks = doctor("--python", any_python, **no_driver)
    assert (named(checks, "ok"), named(checks, "not-checked")) == (BASICS, ["gpu", "nvml"])


def test_text_with_no_python_and_no_monitor(tracer, no_driver):
    environment = tracer.environment(PATH="/nonexistent", GPUTRACE_MONITOR=0, **no_driver)
    result = tracer.call([tracer.command, "doctor"], environment)
    assert result.returncode == 0
    assert result.stdout.splitlines() == [
        f"ok           library         {tracer.library}",
        f"ok           folder          {tracer.folder}",
        "not checked  python          no python3 on the PATH; name one with --python",
        "not checked  monitor         GPUTRACE_MONITOR turns it off",
        "not checked  gpu             no CUDA driver: libcuda.so.1 does not load",
        "not checked  nvml            it needs a GPU",
    ]


@pytest.mark.parametrize(
    ("options", "status", "names", "detail"),
    [
        ("--fail cuMemAllocPitch:2:700", "failed", ["pitched"], "cuMemAllocPitch returned"),
        ("--fail cuInit:1:999", "failed", ["gpu"], "cuInit returned"),
        ("--fail nvmlInit:1:18", "failed", ["nvml"], "error 18"),
        ("--pool-chunk 1G", "failed", ["stream-ordered", "pool"], "but the card gave 1"),
        ("--fail cuMemPoolCreate:1:801", "not-checked", ["pool"], "cuMemPoolCreate"),
        ("--pinned-limit 1M", "not-checked", ["pinned", "registered"], "no room"),
        ("--fail cuInit:1:100", "not-checked", ["gpu", "nvml"], "no GPU"),
    ],
)
def test_trouble_with_the_gpu(doctor, simulator, options, status, names, detail):
    checks = doctor(prefix=[*simulator, *options.split()])
    assert named(checks, status) == names, checks
    assert named(checks, "failed") in (names, [])
    assert detail in checks[names[0]]["detail"]


@pytest.mark.parametrize(
    ("hidden", "names", "detail"),
    [
        ("cuMemAlloc_v2", ["plain"], "32 MiB traced: dlsym escapes"),
        ("cuGetProcAddress_v2", ROUTES, "64 MiB traced: cuGetProcAddress escapes"),
        ("cuMemUnmap", ["virtual"], "still holds 64 MiB"),
    ],
)
def test_calls_that_escape_the_tracer(doctor, simulator, tracer, tmp_path, hidden, names, detail):
    rival = build(tmp_path / "rival.so", "hide_from_dlsym.c", "-ldl")
    checks = doctor(
        prefix=[*simulator, "env", f"LD_PRELOAD={rival}:{tracer.library}"], HIDDEN=hidden
    )
    assert named(checks, "failed") == names, checks
    assert detail in checks[names[0]]["detail"]


def test_busy_card_is_no_failure(doctor, simulator, tracer, tmp_path):
    neighbour = build(tmp_path / "busy.so", "busy_card.c", "-ldl")
    checks = doctor(prefix=[*simulator, "env", f"LD_PRELOAD={neighbour}:{tracer.library}"])
    assert named(checks, "not-checked") == [name for name in ROUTES if name != "managed"]
    assert "kept moving" in checks["plain"]["detail"] and not named(checks, "failed")


def test_folder_that_cannot_be_made(doctor, no_driver, tmp_path):
    (tmp_path / "file").touch()
    checks = doctor(GPUTRACE_DIR=tmp_path / "file/runs", **no_driver)
    assert named(checks, "failed") == ["folder"]


@pytest.mark.parametrize("script", [None, "exit 3", f'LD_PRELOAD= exec {sys.executable} "$@"'])
def test_python_that_is_missing_or_broken_or_untraced(doctor, no_driver, tmp_path, script):
    python = tmp_path / "python"
    if script:
        python.write_text(f"#!/bin/sh\n{script}\n")
        python.chmod(0o700)
    assert named(doctor("--python", python, **no_driver), "failed") == ["python"]


@pytest.fixture(scope="module")
def bundle(build_dir, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle")
    subprocess.run([ROOT / "scripts/gpu-bundle", folder / "made", build_dir], check=True)
    return (folder / "made").rename(folder / "moved")


@pytest.fixture
def copy(bundle, tmp_path):
    return shutil.copytree(bundle, tmp_path / "copy")


def test_library_that_does_not_load(doctor, copy):
    (copy / "lib/libgputrace.so").write_text("")
    checks = doctor(command=copy / "bin/gputrace")
    assert list(checks) == named(checks, "failed") == ["library"]
    assert "0 of 100 opens" in checks["library"]["detail"]


def test_monitor_that_the_library_cannot_find(doctor, copy, no_driver):
    command = (copy / "bin/gputrace").rename(copy / "bin/renamed")
    assert named(doctor(command=command, **no_driver), "failed") == ["monitor"]


def test_bundle_needs_only_glibc(bundle):
    for program in "bin/gputrace", "lib/gputrace/doctor-workload", "lib/libgputrace.so":
        lines = subprocess.check_output(["ldd", bundle / program], text=True).splitlines()
        outside = {line.split()[0] for line in lines if "=>" in line and str(bundle) not in line}
        assert {name.split(".")[0] for name in outside} <= {"libc", "libm", "libdl", "libpthread"}


def test_bundle_is_small_enough_to_carry(bundle):
    assert sum(path.stat().st_size for path in bundle.rglob("*")) < 50 << 20


def test_bundle_says_when_there_is_no_gpu(tracer, bundle, no_driver):
    command = [sys.executable, "-I", "-S", bundle / "check.py", "--output", "results"]
    assert tracer.call(command, tracer.environment(**no_driver)).returncode == NO_GPU


def test_bundle_on_the_simulator(tracer, simulator, copy, torch_python):
    source = copy / "examples/memory_fraction.py"
    source.write_text(source.read_text().replace("CULPRIT", "") + "# CULPRIT\n")
    check = [sys.executable, "-I", "-S", copy / "check.py", "--python", torch_python]
    examples = ["oversized", "memory_fraction", "checkpoint"]
    result = tracer.call([*simulator, *check, "--output", "results", *examples])
    statuses = {line.split()[1]: line.split()[0] for line in result.stdout.splitlines()[:-1]}
    assert statuses == {
        **dict.fromkeys([*BASICS, "gpu", "nvml", *ROUTES, "oversized"], "ok"),
        "memory_fraction": "failed",
        "checkpoint": "not-checked",
    }, result.stdout
    assert result.returncode == 1 and "blamed memory_fraction.py:" in result.stdout


@pytest.mark.full
def test_bundles_comparisons_on_the_simulator(tracer, simulator, bundle, torch_python):
    check = [sys.executable, bundle / "check.py", "--python", torch_python, "--output", "results"]
    expected = {
        **dict.fromkeys(["adam_state", "ledger", "cuda_graphs", "torch_compile", "overhead"], "ok"),
        **dict.fromkeys(["jax", "cupy"], "not-checked"),
    }
    result = tracer.call([*simulator, *check, *expected], timeout=None)
    statuses = {line.split()[1]: line.split()[0] for line in result.stdout.splitlines()[:-1]}
    assert {name: statuses[name] for name in expected} == expected, result.stdout


@pytest.mark.gpu
def test_bundle_on_real_hardware(tracer, bundle, torch_python):
    command = [sys.executable, bundle / "check.py", "--python", torch_python, "--output", "results"]
    result = tracer.call(command, timeout=None)
    if result.returncode == NO_GPU:
        checks = json.loads((tracer.folder.parent / "results/doctor.json").read_text())["checks"]
        pytest.skip(next(check["detail"] for check in checks if check["name"] == "gpu"))
    assert result.returncode == 0, result.stdout + result.stderr
