"""Which blocks are sampled, with each allocator, and that none seems held once it is freed."""

import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

ALLOCATORS = ["libjemalloc.so.2", "libtcmalloc_minimal.so.4"]
every_preload = pytest.mark.parametrize(
    "preload",
    ["{}", *("{} " + name for name in ALLOCATORS), *(name + " {}" for name in ALLOCATORS)],
)

OWN_MALLOC = """
    #include <stddef.h>
    void *__libc_malloc(size_t), __libc_free(void*);
    void* malloc(size_t size) { return __libc_malloc(size); }
    void free(void* block) { __libc_free(block); }
    int main(void) { return !malloc(1); }
"""
WRAPPER = """
    #define _GNU_SOURCE
    #include <dlfcn.h>
    #include <stddef.h>
    void* malloc(size_t size) {
      static void* (*next)(size_t);
      if (!next) next = dlsym(RTLD_NEXT, "malloc");
      return next(size);
    }
"""
FREES_PAST_THE_HOOKS = """
    #include <stdlib.h>
    #include <unistd.h>
    void __libc_free(void*);
    int main(void) {
      static void* blocks[20000];
      for (int i = 0; i < 300000; ++i) {
        __libc_free(blocks[i % 20000]);
        blocks[i % 20000] = malloc(1000);
        if (i % 1000 == 0) usleep(5000);
      }
    }
"""


def samples(jobs):
    """How many samples of each size were taken, and how many of them were never freed."""
    taken, held, released = Counter(), {}, {}
    for record in jobs.tracer.records():
        image, kind = record["writer"], record["type"]
        if kind == "acquire" and record["resource"] == "heap":
            assert (image, record["key"]) not in held
            held[image, record["key"]] = record["size"]
            taken[record["size"]] += 1
        elif kind == "release" and record["resource"] == "heap":
            released[image] = held.pop((image, record["key"]), None)
        elif kind == "heap-kept":
            held[image, record["address"]] = released[image]
    return taken, Counter(held.values())


def build(jobs, text, name, *flags):
    output = jobs.tracer.folder.parent / name
    command = ["cc", "-w", "-fno-builtin", "-xc", "-", "-o", output, *flags]
    subprocess.run(command, input=text, text=True, check=True)
    return output


@every_preload
def test_every_function_is_seen_once(jobs, preload):
    jobs.succeeds("heap_calls", LD_PRELOAD=preload.format(jobs.tracer.library), GPUTRACE_HEAP="all")
    taken, held = samples(jobs)
    assert [held[64000 + 64 * function] for function in range(9)] == [1] * 9
    assert (taken[6400], held[6400], held[100]) == (17, 0, 0)
    assert [gap for gap in jobs.gaps() if "heap" in gap] == []


@every_preload
def test_operators_in_a_library_that_is_loaded_later(jobs, preload):
    script = f"import ctypes; assert ctypes.CDLL('{jobs.programs}/liboperators.so').UseOperators()"
    preload = preload.format(jobs.tracer.library)
    result = jobs.traced(sys.executable, "-Sc", script, LD_PRELOAD=preload, GPUTRACE_HEAP="all")
    assert result.returncode == 0, result.stderr
    taken, held = samples(jobs)
    assert (taken[64000], held[64000], taken[6400], held[6400]) == (1, 1, 7, 0)


@pytest.mark.parametrize("preload", ["{}", ALLOCATORS[0] + " {}"])
def test_threads_and_forks_leave_nothing_behind(jobs, preload):
    preload = preload.format(jobs.tracer.library)
    jobs.succeeds("heap_threads", 100, LD_PRELOAD=preload, GPUTRACE_HEAP="all")
    (left,) = jobs.tracer.report("leaks", "--all")["heap_at_end"][:1]
    assert (left["count"], left["bytes"]) == (100, 88800)
    (row, *children) = [r for r in jobs.tracer.report()["resources"] if r["resource"] == "heap"]
    assert row["peak"] > 19000
    assert row["live"] < 120
    assert [child["live"] for child in children] == [0] * 5


@pytest.mark.parametrize(("interval", "error"), [("512", 0.01), ("16K", 0.07), ("", 0.28)])
def test_the_estimate_is_within_five_deviations(jobs, interval, error):
    jobs.succeeds("heap_threads", 100_000, GPUTRACE_HEAP=interval)
    left = jobs.tracer.report("leaks")["heap_at_end"][0]
    assert left["bytes"] == pytest.approx(100_000 * 888, rel=error)


def test_forked_children_sample_differently(jobs):
    script = """if True:
        import os
        for child in range(2):
            if os.fork() == 0:
                for size in range(10000, 11000): bytes(size)
                os._exit(0)
            os.wait()
    """
    jobs.succeeds(sys.executable, "-Sc", script, GPUTRACE_HEAP_SEED="")
    taken, _ = samples(jobs)
    counts = [count for size, count in taken.items() if 10100 < size < 11000]
    assert counts.count(1) > counts.count(2) + 10


def test_sampling_can_be_turned_off(jobs):
    jobs.succeeds("allocates", GPUTRACE_HEAP="off")
    assert samples(jobs) == ({}, {})
    assert jobs.gaps() == ["GPUTRACE_HEAP is off, so growth of the heap is not seen (2 processes)."]


@pytest.mark.parametrize("value", ["512X", "-1", "2G"])
def test_a_bad_setting_gets_one_line_and_the_default(jobs, value):
    result = jobs.traced("sh", "-c", f"{jobs.programs}/allocates; true", GPUTRACE_HEAP=value)
    (line,) = result.stderr.splitlines()
    assert line.startswith(f"gputrace: GPUTRACE_HEAP={value} is not a size")
    records = jobs.tracer.records()
    assert {r["interval"] for r in records if r["type"] == "heap-sampler"} == {256 << 10}


def test_an_allocator_in_the_executable_is_a_gap(jobs):
    jobs.succeeds(program := build(jobs, OWN_MALLOC, "program"))
    (gap,) = jobs.gaps()
    assert f"cannot be seen: {program} has its own malloc" in gap


def test_an_unknown_allocator_ahead_of_the_hooks_is_a_gap(jobs):
    library = build(jobs, OWN_MALLOC, "libown.so", "-shared", "-fPIC")
    jobs.succeeds("true", LD_PRELOAD=f"{library} {jobs.tracer.library}")
    (gap,) = jobs.gaps()
    assert f"the malloc of {library} comes before the hooks. Put libgputrace.so first" in gap


def test_a_wrapper_ahead_of_the_hooks_hides_nothing(jobs):
    library = build(jobs, WRAPPER, "libwrapper.so", "-shared", "-fPIC")
    jobs.succeeds("heap_calls", LD_PRELOAD=f"{library} {jobs.tracer.library}", GPUTRACE_HEAP="all")
    assert samples(jobs)[1][64000] == 1
    assert [gap for gap in jobs.gaps() if "heap" in gap] == []


def test_frees_that_bypass_the_hooks_are_no_leak(jobs):
    jobs.succeeds(build(jobs, FREES_PAST_THE_HOOKS, "program"))
    assert jobs.tracer.report()["findings"] == []
    (gap,) = jobs.gaps()
    assert "freed past the hooks" in gap


def test_redirecting_leaves_no_page_writable(jobs):
    def writable(maps):
        rows = [line.split() for line in maps.splitlines()]
        sizes = Counter()
        for row in rows:
            if "w" in row[1] and row[-1].startswith("/") and "gputrace" not in Path(row[-1]).name:
                start, end = (int(address, 16) for address in row[0].split("-"))
                sizes[row[-1]] += 0 if row[1].endswith("s") else end - start
        return +sizes

    plain = jobs.untraced("cat", "/proc/self/maps", LD_PRELOAD=ALLOCATORS[0]).stdout
    traced = jobs.succeeds(
        "cat", "/proc/self/maps", LD_PRELOAD=f"{ALLOCATORS[0]} {jobs.tracer.library}"
    )
    assert writable(traced) == writable(plain) != {}


def test_python_stacks_are_walked_at_every_allocation(jobs, any_python):
    """With PYTHONMALLOC=malloc, frames and code objects come from the hooks too."""
    script = Path(__file__).parent / "heap_stress.py"
    # Free-threaded builds have only their own allocator for objects.
    refused = jobs.untraced(any_python, "-S", "-c", "", PYTHONMALLOC="malloc").returncode != 0
    allocator = "default" if refused else "malloc"
    jobs.succeeds(
        any_python, "-S", script, GPUTRACE_HEAP="all", PYTHONMALLOC=allocator, MALLOC_PERTURB_=165
    )
    sites = [holder["site"] for holder in jobs.tracer.report("leaks")["heap_at_end"]]
    assert "keep" in [site["function"] for site in sites]


MANY_SIZES = """
    #include <stdlib.h>
    void* volatile kept;
    int main(void) {
      for (int size = 1; size < 9000; ++size) free(kept = malloc(size));
    }
"""


def test_a_seed_decides_which_blocks_are_sampled(jobs, tmp_path):
    program = tmp_path / "many_sizes"
    subprocess.run(["cc", "-xc", "-", "-o", program], input=MANY_SIZES, text=True, check=True)

    def sampled(seed):
        assert jobs.tracer.trace(program, env={"GPUTRACE_HEAP_SEED": seed}).returncode == 0
        return samples(jobs)[0]

    assert sampled("1") == sampled("1") != sampled("2")
    assert sampled("") != sampled("")
