"""What an attach finds, and what it must not take for a leak."""

import os

import pytest
from attaching import JOBS, python

from tracing import ROOT, alarms, assert_culprit


def on_simulator(bench, build_dir, *command, dormant):
    simulator = [ROOT / "tests/simulator/run", "--build", build_dir, "--state", "node"]
    programs = {"PYTHONPATH": ROOT / "tests/simulator/programs"}
    return bench.target(*simulator, *command, dormant=dormant, env=programs)


@pytest.mark.parametrize(
    "dormant", [False, pytest.param(True, marks=pytest.mark.full)], ids=["injected", "dormant"]
)
def test_a_pytorch_job_leaks_three_ways(bench, build_dir, torch_python, dormant):
    source = JOBS / "leaks_three_ways.py"
    job = on_simulator(bench, build_dir, torch_python, source, dormant=dormant)
    attach = bench.attach(job.pid)
    assert job.ask() == "done"
    report = attach.stop()
    job.finish()
    tops = {finding["holders"][0]["resource"]: finding["holders"][0] for finding in alarms(report)}
    assert (len(alarms(report)), set(tops)) == (3, {"fd", "heap", "tensor"})
    for resource, holder in tops.items():
        assert_culprit(holder["site"], source, f"# {resource.upper()}")
    assert any("before the attach" in gap for gap in report["gaps"])
    assert any("driver" in gap for gap in report["gaps"]) != dormant


@pytest.mark.parametrize("dormant", [False, True], ids=["injected", "dormant"])
def test_only_a_dormant_library_has_the_drivers_earlier_pointers(bench, build_dir, dormant):
    job = on_simulator(bench, build_dir, *python("obeys.py"), dormant=dormant)
    job.ask("(cuda := ctypes.CDLL('libcuda.so.1')).cuInit(0), (out := ctypes.c_void_p())")
    job.ask("cuda.cuDevicePrimaryCtxRetain(ctypes.byref(out), 0), cuda.cuCtxSetCurrent(out)")
    job.ask("(early := cuda['cuMemAlloc_v2'])")
    attach = bench.attach(job.pid)
    assert job.ask("early(ctypes.byref(out), 1 << 20)") == "0"
    assert job.ask("cuda['cuMemAlloc_v2'](ctypes.byref(out), 2 << 20)") == "0"
    report = attach.stop()
    sizes = [r["size"] for r in bench.records(attach.run) if r.get("call") == "cuMemAlloc"]
    assert sizes == [1 << 20] * dormant + [2 << 20]
    assert any("driver" in gap for gap in report["gaps"]) != dormant


def test_frees_through_an_earlier_pointer_are_no_leak(bench):
    job = bench.target(bench.programs / "frees_unseen")
    attach = bench.attach(job.pid)
    job.finish()
    report = attach.report()
    assert any(row["resource"] == "heap" and row["acquired"] for row in report["resources"])
    assert alarms(report) == []


def test_shared_memory_that_predates_it_is_in_the_baseline(bench, isolated):
    job = bench.target(*isolated, *python("obeys.py"))
    flags = os.O_CREAT | os.O_RDWR
    for name in ("named", "unlinked"):
        job.ask(f"os.posix_fallocate((fd := os.open('/dev/shm/{name}', {flags})), 0, 1 << 20)")
        job.ask(f"({name} := mmap.mmap(fd, 1 << 20)), os.close(fd)")
    job.ask("os.unlink('/dev/shm/unlinked')")
    assert alarms(bench.attach(job.pid).stop()) == []
    items = bench.tracer.report("shm", "--all")["items"]
    assert sorted((item["name"], item["bytes"], item["before_attach"]) for item in items) == [
        (f"/dev/shm/{name}", 1 << 20, True) for name in ("named", "unlinked")
    ]


def test_another_allocators_blocks_are_counted(bench):
    job = bench.target(*python("obeys.py"), env={"LD_PRELOAD": "libtcmalloc_minimal.so.4"})
    attach = bench.attach(job.pid)
    job.ask("len(kept := [bytearray(1 << 20) for _ in range(64)])")
    job.ask("sum(len(bytearray(1 << 20)) for _ in range(500))")
    (heap,) = [row for row in attach.stop()["resources"] if row["resource"] == "heap"]
    assert 60 << 20 < heap["live_bytes"] < 72 << 20
    job.finish()


@pytest.mark.parametrize("dormant", [False, True], ids=["injected", "dormant"])
def test_a_keeper_is_named(bench, dormant):
    job = bench.target(*python("keeps_files.py"), dormant=dormant)
    attach = bench.attach(job.pid)
    assert job.ask() == "full"
    job.finish()
    (finding,) = attach.report()["findings"]
    assert finding["holders"][0]["kept_by"]["path"] == "shards"
