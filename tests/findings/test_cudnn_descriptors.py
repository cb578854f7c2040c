"""Descriptors of the real cuDNN, which creates and destroys them without a GPU."""

import re
import signal
import subprocess
from importlib import metadata
from pathlib import Path

import pytest

from tracing import EXAMPLES, assert_culprit, only_alarm

PROGRAM = """
    #include <unistd.h>
    int cudnnCreateTensorDescriptor(void**), cudnnDestroyTensorDescriptor(void*);
    int cudnnCreateFilterDescriptor(void**), cudnnDestroyFilterDescriptor(void*);

    int main(void) {
      for (int step = 0; step < 500; ++step) {
        void *images, *weights;
        if (cudnnCreateTensorDescriptor(&images)) return 1;  // CULPRIT
        if (cudnnCreateFilterDescriptor(&weights)) return 1;
        usleep(2000);
        cudnnDestroyFilterDescriptor(weights);
        if (!LEAK) cudnnDestroyTensorDescriptor(images);
      }
    }
"""


@pytest.fixture
def packages(torch_python):
    (folder,) = Path(torch_python).parent.parent.glob("lib/python3*/site-packages")
    return folder


@pytest.fixture
def cudnn(packages):
    return packages / "nvidia/cudnn/lib/libcudnn.so.9"


def assert_counted_once(tracer, destroyed_tensors):
    report = tracer.report("calls")
    calls = {c["function"]: c["calls"] for c in report["calls"] if "cudnn" in c["function"]}
    expected = {
        "cudnnCreateTensorDescriptor": 500,
        "cudnnDestroyTensorDescriptor": destroyed_tensors,
        "cudnnCreateFilterDescriptor": 500,
        "cudnnDestroyFilterDescriptor": 500,
    }
    assert calls == {name: count for name, count in expected.items() if count}
    rows = {r["resource"]: (r["acquired"], r["released"]) for r in report["resources"]}
    assert rows["cudnn-tensor-descriptor"] == (500, destroyed_tensors)
    assert rows["cudnn-filter-descriptor"] == (500, 500)


def assert_leak(report, source):
    (holder,) = only_alarm(report, "leak", "growing", "warning")["holders"]
    assert (holder["resource"], holder["count"]) == ("cudnn-tensor-descriptor", 500)
    assert_culprit(holder["site"], source)
    forecast = report["findings"][0]["forecast"]
    assert (forecast["unit"], forecast["limit"], forecast["seconds_left"]) == ("count", None, None)
    assert forecast["per_second"] * forecast["measured_over"] <= 500
    assert forecast["per_second"] > 0


@pytest.mark.parametrize("mode", ["run", "preload"])
def test_leak_through_ctypes(job, torch_python, mode):
    example = EXAMPLES / "cudnn_leak.py"
    assert_leak(job.run(torch_python, example, mode=mode), example)
    assert_counted_once(job.tracer, 0)


def test_leak_in_a_linked_program(job, cudnn):
    report = job.c(PROGRAM, ["-DLEAK=1", cudnn, f"-Wl,-rpath,{cudnn.parent}"])
    assert_leak(report, job.source)
    assert_counted_once(job.tracer, 0)


def test_balanced_in_a_linked_program(job, cudnn):
    report = job.c(PROGRAM, ["-DLEAK=0", cudnn, f"-Wl,-rpath,{cudnn.parent}"])
    assert report["findings"] == []
    assert_counted_once(job.tracer, 500)


def test_a_cache_of_descriptors_is_listed_but_is_no_leak(job, cudnn):
    report = job.python(f"""
        cudnn, cache = ctypes.CDLL({str(cudnn)!r}), {{}}
        for step in steps(400, 1):
            if step % 32 not in cache:
                cache[step % 32] = handle = ctypes.c_void_p()
                cudnn.cudnnCreateTensorDescriptor(ctypes.byref(handle))  # CULPRIT
    """)
    assert report["findings"] == []
    (kept,) = job.tracer.report("leaks")["never_released"]
    assert kept["count"] == 32
    job.assert_site(kept)


MANY_PAIRS = """
    int cudnnCreateTensorDescriptor(void**), cudnnDestroyTensorDescriptor(void*);

    int main(void) {
      for (int step = 0; step < PAIRS; ++step) {
        void *steps, *lost;
        if (cudnnCreateTensorDescriptor(&steps)) return 1;
        if (step % (PAIRS / 10) == 7 && cudnnCreateTensorDescriptor(&lost)) return 1;  // CULPRIT
        if (cudnnDestroyTensorDescriptor(steps)) return 1;
      }
    }
"""


@pytest.mark.parametrize("pairs", [100_000, pytest.param(3_500_000, marks=pytest.mark.full)])
def test_ten_leaked_among_many_pairs(job, cudnn, pairs):
    job.c(MANY_PAIRS, [f"-DPAIRS={pairs}", cudnn, f"-Wl,-rpath,{cudnn.parent}"])
    calls = {call["function"]: call["calls"] for call in job.tracer.report("calls")["calls"]}
    assert calls["cudnnCreateTensorDescriptor"] == pairs + 10
    assert calls["cudnnDestroyTensorDescriptor"] == pairs
    (left,) = job.tracer.report("leaks", "--all")["never_released"]
    assert (left["resource"], left["count"]) == ("cudnn-tensor-descriptor", 10)
    job.assert_site(left)


def test_no_pair_that_it_exports_is_missed(tracer, cudnn):
    def functions(library):
        listing = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
        return set(re.findall(r"(cudnn\w*(?:Create|Destroy)\w*)@+libcudnn.so.9", listing))

    assert len(functions(cudnn)) >= 42
    assert functions(cudnn) - functions(tracer.library) == set()


def test_backend_descriptors_by_type(job, cudnn):
    header = (cudnn.parent.parent / "include/cudnn_graph.h").read_text()
    types = dict(re.findall(r"CUDNN_BACKEND_(\w+)_DESCRIPTOR +(= \d+)", header))
    job.python(f"""
        cudnn, made = ctypes.CDLL({str(cudnn)!r}), ctypes.c_void_p()
        plan {types["EXECUTION_PLAN"]}
        tensor {types["TENSOR"]}
        for kind in tensor, plan, tensor, plan, tensor, plan:
            assert cudnn.cudnnBackendCreateDescriptor(kind, ctypes.byref(made)) == 0
        cudnn.cudnnBackendDestroyDescriptor(made)
    """)
    left = job.tracer.report("leaks")["never_released"]
    assert [(holder["what"], holder["count"]) for holder in left] == [
        ("cuDNN backend tensor descriptor", 3),
        ("cuDNN backend execution-plan descriptor", 2),
    ]


def test_the_abort_of_a_second_destroy_is_explained(job, cudnn):
    report = job.python(
        f"""
        cudnn, made = ctypes.CDLL({str(cudnn)!r}), ctypes.c_void_p()
        cudnn.cudnnCreateTensorDescriptor(ctypes.byref(made))
        cudnn.cudnnDestroyTensorDescriptor(made)
        cudnn.cudnnDestroyTensorDescriptor(made)  # CULPRIT
        """,
        status=-signal.SIGABRT,
    )
    job.assert_site(only_alarm(report, "api-error", "cudnn")["failure"])


def test_libraries_have_their_versions(job, cudnn, packages):
    report = job.python(f"""
        ctypes.CDLL({str(cudnn)!r}).cudnnGetVersion
        ctypes.CDLL({str(packages / "torch/lib/libc10.so")!r})
    """)
    installed = {d.name: d.version for d in metadata.distributions(path=[str(packages)])}
    (of_cudnn,) = [version for name, version in installed.items() if "nvidia-cudnn-cu" in name]
    versions = {Path(row["path"]).name: row["version"] for row in report["libraries"]}
    assert versions["libcudnn.so.9"] == of_cudnn
    assert versions["libc10.so"] == installed["torch"]
    assert versions["libc.so.6"] == "6"
