"""Options and fixtures that every end-to-end test shares."""

import collections
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

pytest.register_assert_rewrite("tracing", "library_jobs")
from recordings import RecordedTracer, name_of  # noqa: E402
from tracing import ROOT, Tracer  # noqa: E402


def pytest_configure():
    """Under nohup or in the background these are ignored, which jobs would inherit."""
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def pytest_addoption(parser):
    parser.addoption("--build-dir", default=ROOT / "build", type=Path)
    parser.addoption("--torch-python", help="an interpreter that has the pinned PyTorch")
    parser.addoption("--models-python", help="one that has Transformers and Lightning too")
    parser.addoption("--python", action="append", default=[], help="another interpreter to test")
    parser.addoption("--full", action="store_true", help="add the long runs, and run all live")
    parser.addoption("--prometheus", help="a folder that has prometheus and promtool")
    parser.addoption("--real-driver", help="NVIDIA's libcuda.so.1, which needs no GPU")
    parser.addoption("--record", action="store_true", help="for scripts/record")
    parser.addoption("--old-torch-python", action="append", default=[], help="has an older PyTorch")
    parser.addoption("--throwaway-machine", action="store_true", help="for scripts/systems")


def pytest_ignore_collect(collection_path, config):
    """Those fill disks, change the kernel's settings and start servers."""
    if collection_path == ROOT / "tests/systems" and not config.getoption("--throwaway-machine"):
        return True
    return None


def pytest_generate_tests(metafunc):
    if "any_python" in metafunc.fixturenames:
        others = metafunc.config.getoption("--python")
        names = ["default"] + [Path(path).parent.parent.name for path in others]
        metafunc.parametrize("any_python", [sys.executable, *others], ids=names)
    if "any_torch_python" in metafunc.fixturenames:
        option = metafunc.config.getoption
        paths = [option("--torch-python") or "none", *option("--old-torch-python")]
        names = [Path(path).parent.parent.name for path in paths]
        metafunc.parametrize("any_torch_python", paths, ids=names)


def pytest_collection_modifyitems(config, items):
    """Leaves out the tiers that were not asked for, so that a skip always means "cannot"."""

    def wanted(item):
        if item.get_closest_marker("full") and not config.getoption("--full"):
            return False
        if "models_python" in item.fixturenames:
            return config.getoption("--models-python")
        needs_torch = {"torch_python", "any_torch_python"} & set(item.fixturenames)
        return not needs_torch or config.getoption("--torch-python")

    config.hook.pytest_deselected(items=[item for item in items if not wanted(item)])
    items[:] = [item for item in items if wanted(item)]

    # A worker takes a whole file. The long ones go first, so that the workers end together.
    lengths = collections.Counter()
    for item in items:
        long = "torch_python" in item.fixturenames or item.get_closest_marker("full")
        lengths[item.path] += 20 if long and not item.get_closest_marker("recorded") else 1
    items.sort(key=lambda item: (-lengths[item.path], item.path))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and os.environ.get("CI") and not item.get_closest_marker("gpu"):
        report.outcome = "failed"
        report.longrepr = f"in CI only real-GPU tests may skip: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def build_dir(request):
    return request.config.getoption("--build-dir").resolve()


@pytest.fixture
def tracer(request, build_dir, tmp_path):
    parts = build_dir / "bin/gputrace", build_dir / "lib/libgputrace.so", tmp_path / "runs"
    if request.node.get_closest_marker("recorded") and not request.config.getoption("--full"):
        return RecordedTracer(*parts, name_of(request.node), request.config.getoption("--record"))
    return Tracer(*parts)


@pytest.fixture(scope="session")
def torch_python(request):
    return request.config.getoption("--torch-python")


@pytest.fixture(scope="session")
def models_python(request):
    return request.config.getoption("--models-python")


@pytest.fixture(scope="session")
def isolated():
    """The command prefix for a private /dev/shm (options in $SHM) and a loopback-only network."""
    script = ROOT / "examples" / "isolated"
    probe = subprocess.run([script, "true"], capture_output=True, text=True, check=False)
    if probe.returncode != 0:
        pytest.skip(f"no user namespaces: {probe.stderr.strip()}")
    return [str(script)]
