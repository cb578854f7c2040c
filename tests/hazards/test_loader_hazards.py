"""Libraries that come and go, bypass the hooks, or replace malloc."""

import subprocess
import sys

import pytest
from hazard_checks import assert_opened_at

from tracing import alarms

ALLOCATORS = ["libjemalloc.so.2", "libtcmalloc.so.4", "libtcmalloc_minimal.so.4"]
# Prints which allocator is in use, by how it rounds.
PYTHON_JOB = """
import collections, ctypes, os, subprocess, threading
libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p
print(libc.malloc_usable_size(ctypes.c_void_p(libc.malloc(1025))), flush=True)
def work():
    blocks = collections.deque((bytearray(size << 12) for size in range(100)), 8)
    subprocess.run(["true"], check=True)
threads = [threading.Thread(target=work) for _ in range(4)]
for thread in threads: thread.start()
if os.fork() == 0: os._exit(len(bytearray(1 << 20)) >> 21)
for thread in threads: thread.join()
os.open("kept", os.O_CREAT)
"""
GLIBC_ROUNDS_TO = "1032\n"


def test_a_library_in_anothers_place_is_blamed_by_its_own_name(any_jobs):
    names = ["first", "second", "first", "second", "second"]
    plugins = [any_jobs.programs / f"lib{name}_plugin.so" for name in names]
    assert any_jobs.unchanged("reloads_plugins", *plugins).split() == ["3", "4", "5", "6", "7"]
    (fds,) = any_jobs.held()
    for fd, name in enumerate(names, 3):
        assert_opened_at({fd: fds[fd]}, name, f"libraries/{name}_plugin.c")
    assert any_jobs.calls()["open"] == 2 * len(names)


def test_a_library_that_was_linked_for_another_address_than_0(any_jobs):
    plugin = any_jobs.programs / "libdisplaced_plugin.so"
    # Where that address is taken, as by Debian's Python, the library has a bias too.
    in_python = f"import ctypes; ctypes.CDLL('{plugin}').Work()"
    loader = any_jobs.programs / "reloads_plugins"
    for job in [loader, plugin, plugin], [sys.executable, "-c", in_python]:
        any_jobs.succeeds(*job)
        modules = [
            record["path"] for record in any_jobs.tracer.records() if record["type"] == "module"
        ]
        assert str(plugin) in modules
        if job[0] == loader:
            assert_opened_at({3: any_jobs.held()[0][3]}, "first", "libraries/first_plugin.c")


def test_deep_binding_is_kept_and_what_it_hides_is_no_leak(any_jobs):
    library = any_jobs.programs / "libbound_deeply.so"
    assert any_jobs.unchanged("binds_deeply", library) == "library\n"
    (fds,) = any_jobs.held()
    assert sorted(fds) == [0, 1, 2, 3]
    assert_opened_at(fds, "after", "programs/binds_deeply.c")
    assert alarms(any_jobs.tracer.report()) == []


@pytest.mark.parametrize("order", ["{tracer} {allocator}", "{allocator} {tracer}"])
@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_python_on_another_allocator(any_jobs, allocator, order):
    found = subprocess.check_output(["cc", f"-print-file-name={allocator}"], text=True).strip()
    if found == allocator:
        pytest.skip(f"no {allocator}")
    job = [sys.executable, "-S", "-Wignore::DeprecationWarning", "-c", PYTHON_JOB]
    alone = any_jobs.untraced(*job, LD_PRELOAD=found)
    assert (alone.returncode, alone.stderr) == (0, "")
    assert alone.stdout != GLIBC_ROUNDS_TO
    preload = order.format(tracer=any_jobs.tracer.library, allocator=found)
    assert any_jobs.succeeds(*job, LD_PRELOAD=preload) == alone.stdout
    (kept,) = [item for item in any_jobs.held()[0].values() if item["name"] == "kept"]
    assert kept["site"]["line"] == len(PYTHON_JOB.splitlines())
    assert alarms(any_jobs.tracer.report()) == []
