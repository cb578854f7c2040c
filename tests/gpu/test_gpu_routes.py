"""However a program reaches the driver, each byte is counted once."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from native import build

from tracing import ROOT

PROGRAM = Path(__file__).parent / "programs" / "driver_routes.py"
MIB = 1 << 20
# What the scenario `everything` holds at its height: a count and bytes.
EVERYTHING = {
    "gpu-memory": (8, 255 * MIB),
    "managed-memory": (1, 3 * MIB),
    "pinned-memory": (3, 7 * MIB),
    "cuda-stream": (2, 0),
    "cuda-event": (1, 0),
    "cuda-graph": (1, 0),
    "cuda-module": (1, 0),
    "cuda-context": (1, 0),
}


def figures(report, *fields):
    return {
        row["resource"]: tuple(row[field] for field in fields)
        for row in report["resources"]
        if row["resource"].startswith("cuda-") or row["resource"].endswith("-memory")
    }


@pytest.fixture
def scenario(node):
    def run(*arguments):
        node.trace(sys.executable, PROGRAM, *arguments)
        return node.tracer.report()

    return run


@pytest.fixture
def linked(build_dir, tmp_path):
    """A library that links the driver, with `linked_NAME` for each function of the scenarios."""
    forward = (
        "int {0}(long, long, long, long, long);\n"
        "int linked_{0}(long a, long b, long c, long d, long e) {{ return {0}(a, b, c, d, e); }}\n"
    )
    names = set(re.findall(r'"(cu[A-Z]\w+)"', PROGRAM.read_text()))
    source = tmp_path / "linked.c"
    source.write_text("".join(forward.format(name) for name in names))
    return build(tmp_path / "linked.so", source, build_dir / "simulator/libcuda.so.1")


@pytest.mark.parametrize(
    "way",
    [
        "linked",
        "dlsym",
        "dlsym_ptsz",
        "cuGetProcAddress",
        "cuGetProcAddress_v2",
        "looked-up",
        "per-thread",
        "cudaGetDriverEntryPoint",
        "cudaGetDriverEntryPoint_ptsz",
        "cudaGetDriverEntryPointByVersion",
        "cudaGetDriverEntryPointByVersion_ptsz",
    ],
)
def test_each_way_counts_once(scenario, way, request):
    way = request.getfixturevalue(way) if way == "linked" else way
    report = scenario("everything", way, "free")
    assert figures(report, "acquired", "peak_bytes") == EVERYTHING
    left = {name: held for name, held in figures(report, "live", "live_bytes").items() if any(held)}
    assert left == {"cuda-context": (1, 0)}


def test_what_is_not_freed_stays(scenario):
    assert figures(scenario("everything", "dlsym", "keep"), "live", "live_bytes") == EVERYTHING


def test_runtime_over_a_driver_counts_once(scenario, tracer):
    assert figures(scenario("through_runtime"), "acquired", "released", "peak_bytes") == {
        "gpu-memory": (4, 4, 15 * MIB),
        "managed-memory": (1, 1, 3 * MIB),
        "pinned-memory": (3, 3, 7 * MIB),
        "cuda-stream": (1, 1, 0),
        "cuda-event": (1, 1, 0),
        "cuda-context": (1, 0, 0),
    }
    labels = {r["call"]: r["name"] for r in tracer.records() if r["type"] == "acquire"}
    assert labels["cuMemAlloc"] == "cudaMalloc"


@pytest.mark.parametrize("majors", [[12], [12, 13], [13, 12]])
def test_runtimes_with_no_driver_stand_in_for_their_own_callers(tracer, tmp_path, majors):
    users = []
    for major in majors:
        name = f"libcudart.so.{major}"
        script = tmp_path / f"{major}.map"
        script.write_text(f"{name} {{ global: *; }};")
        link = f"-Wl,-soname,{name},--version-script={script}"
        runtime = build(tmp_path / name, "mock_runtime.c", f"-DMAJOR={major}", link)
        rpath = f"-Wl,-rpath,{tmp_path}"
        users.append(build(tmp_path / f"user{major}.so", "runtime_user.c", runtime, rpath))
    program = (
        "import ctypes, sys\n"
        "for use in [ctypes.CDLL(path, ctypes.RTLD_GLOBAL).Use for path in sys.argv[1:]]:\n"
        "    use.restype = ctypes.c_uint64\n"
        "    print(use() >> 40)\n"
    )
    result = tracer.trace(sys.executable, "-c", program, *users)
    assert [int(word) for word in result.stdout.split()] == majors, result.stderr
    count = len(majors)
    assert figures(tracer.report(), "acquired", "live_bytes") == {
        "gpu-memory": (2 * count, 3000 * count),
        "pinned-memory": (count, 500 * count),
        "cuda-stream": (count, 0),
    }
    refusals = [r for r in tracer.records() if r["type"] == "refuse" and "cuda" in r["call"]]
    assert [(r["error"], r["size"]) for r in refusals] == [(2, 1 << 40)] * count


@pytest.mark.parametrize(
    ("steps", "alive"),
    [
        ("release", True),
        ("unmap", True),
        ("release unmap", False),
        ("unmap release", False),
        ("map release unmap", True),
        ("map release unmap unmap", False),
        ("unmap map release unmap", False),
        ("retain release unmap", True),
        ("release retain unmap", True),
        ("release retain unmap release", False),
    ],
)
def test_virtual_memory_lives_until_unmapped_and_released(scenario, steps, alive):
    report = scenario("virtual_memory", *steps.split())
    found = figures(report, "acquired", "peak_bytes", "live_bytes")["gpu-memory"]
    assert found == (1, 2 * MIB, 2 * MIB * alive)


def test_host_located_memory_is_pinned(scenario):
    found = figures(scenario("on_host"), "live_bytes")
    assert found == {"pinned-memory": (6 * MIB,), "cuda-context": (0,)}


def test_imports_count_where_they_were_made(scenario):
    rows = [row for row in scenario("exporter")["resources"] if row["resource"] == "gpu-memory"]
    assert [row["peak_bytes"] for row in rows] == [3 * MIB, 4 * MIB]


@pytest.mark.parametrize("how", ["destroy", "reset", "release", "still-retained"])
def test_context_takes_its_memory_with_it(scenario, how):
    stays = how == "still-retained"
    assert figures(scenario("end_context", how), "live", "live_bytes") == {
        "gpu-memory": (1 + stays, (2 + stays) * MIB),  # Virtual memory belongs to no context.
        "pinned-memory": (stays, stays * MIB),
        "cuda-stream": (stays, 0),
        "cuda-context": (stays, 0),
    }


def test_driver_is_not_queried_during_a_capture(node):
    log = node.state.parent / "calls"
    job = f'exec "$@" 2>{shlex.quote(str(log))}'
    node.trace("sh", "-c", job, "sh", sys.executable, PROGRAM, "capture", options="--log calls")
    _, during, after = (re.findall(r"\bcu\w+", s) for s in log.read_text().split("capturing\n"))
    assert set(during) == {"cuMemAllocAsync", "cuMemAlloc_v2", "cuCtxGetDevice"}
    query = after.index("cuMemGetInfo_v2")
    assert after[query - 1] == after[query + 1] == "cuThreadExchangeStreamCaptureMode"


def test_each_declared_variant_has_its_own_wrapper_or_none(node, build_dir):
    """A variant with no row would get the wrapper, and so the signature, of the one before it."""
    table = (build_dir / "tests/simulator/declared.c").read_text()
    declared = sorted((name, int(v)) for name, v in re.findall(r'\{"(\w+)", (\d+),', table))
    hooks = "".join(path.read_text() for path in (ROOT / "interpose/hooks/cuda").glob("*.cc"))
    rows = {(n, int(v)) for n, v in re.findall(r"^DRIVER\w*\((\w+), \w*, (\d+),", hooks, re.M)}
    output = node.trace(sys.executable, PROGRAM, "owners", *(f"{n}:{v}" for n, v in declared))
    libraries = output.split()
    wrapped = {v for v, name in zip(declared, libraries, strict=True) if name == "libgputrace.so"}
    assert wrapped == rows
    assert ("cuMemAlloc", 2000) in set(declared) - wrapped


def test_variant_of_a_later_driver_passes_through(tracer, tmp_path):
    driver = build(tmp_path / "libcuda.so.1", "later_driver.c")
    program = (
        "import ctypes as c, sys\n"
        "driver, found = c.CDLL(sys.argv[1]), c.c_void_p()\n"
        "for name, own in (b'cuMemAlloc', driver.Changed), (b'cuMemFree', driver.Unchanged):\n"
        "    driver.cuGetProcAddress(name, c.byref(found), 99000, 0)\n"
        "    print(found.value == c.cast(own, c.c_void_p).value)\n"
    )
    assert tracer.trace(sys.executable, "-c", program, driver).stdout.split() == ["True", "False"]


def test_cuda_hooks_are_invisible_to_probes(tracer):
    listing = subprocess.check_output(["nm", "-D", "--defined-only", tracer.library], text=True)
    symbols = [line.split()[1:] for line in listing.splitlines()]
    assert {kind for kind, _ in symbols} == {"T", "A"}  # Functions, and the names of versions.
    names = {name.split("@")[0] for _, name in symbols if name.startswith(("cu", "_Z"))}
    assert {"cuMemAlloc_v2", "cudaMalloc"} < names
    program = "import ctypes, sys; print([n for n in sys.argv if hasattr(ctypes.CDLL(None), n)])"
    assert tracer.trace(sys.executable, "-c", program, *names).stdout == "[]\n"
