"""Growing host memory outside the heap in use, and what only looks like it."""

import pytest
from jobs import prose

from tracing import EXAMPLES, alarms, assert_culprit, only_alarm

pytestmark = pytest.mark.recorded

MIB = 1 << 20


def growth(report, cause):
    return only_alarm(report, "host-growth", cause, "warning")


def test_small_python_objects_that_pile_up(job):
    report = job.python(
        """
        history = None
        for _ in steps(80, 4):
            for i in range(4000):
                history = (history, b"x" * (400 + i % 2))  # CULPRIT
        os._exit(0)
        """
    )
    finding = growth(report, "mapped")
    job.assert_site(finding["holders"][0])
    assert finding["holders"][0]["what"] == "Python arena"
    assert finding["forecast"]["per_second"] == pytest.approx(20 * 4000 * 512, rel=0.3)
    assert finding["forecast"]["seconds_left"] > 0
    assert finding["split"]["python-objects"] > 0.9 * sum(finding["split"].values())
    assert job.tracer.report("leaks")["findings"] == [finding]


@pytest.mark.parametrize(("flags", "cause"), [("MAP_PRIVATE", "mapped"), ("MAP_SHARED", "shared")])
def test_mappings_that_pile_up_are_one_finding(job, flags, cause):
    report = job.python(
        f"""
        kept = []
        for _ in steps(60, 3.5):
            kept.append(mmap.mmap(-1, 3 * MIB, mmap.{flags}))  # CULPRIT
            kept[-1][::4096] = bytes(768)
        """
    )
    holder = growth(report, cause)["holders"][0]
    job.assert_site(holder)
    assert holder["bytes"] == holder["count"] * 3 * MIB > 100 * MIB


def test_a_few_large_segments(shm_job):
    report = shm_job.python(
        """
        for step in steps(14, 3.5):
            os.unlink(f"/dev/shm/s{step}") if segment(f"/s{step}", 12 * MIB) else 0  # CULPRIT
        """,
        shm="size=1g",
    )
    shm_job.assert_site(growth(report, "shared")["holders"][0])


def test_touching_what_was_reserved_or_shared_at_the_start_is_no_leak(job):
    report = job.python(
        """
        private = mmap.mmap(-1, 4096 * MIB, mmap.MAP_PRIVATE)
        shared = mmap.mmap(-1, 150 * MIB)
        libc.malloc.restype = ctypes.c_void_p
        buffer = libc.malloc(150 * MIB)
        for step in steps(50, 3):
            for block in (private, shared):
                block[step * 3 * MIB : (step + 1) * 3 * MIB : 4096] = bytes(768)
            ctypes.memset(buffer + step * 3 * MIB, 1, 3 * MIB)
        """
    )
    assert report["findings"] == []
    assert report["processes"][0]["sampled_peak"]["resident"] > 300 * MIB


GAPS = """
    #include <stdlib.h>
    #include <string.h>
    #include <unistd.h>
    void* volatile kept;
    int main(void) {
      static char* blocks[6000];
      for (int i = 0; i < 6000; ++i) {
        kept = memset(blocks[i] = malloc(60000), 1, 60000);  // CULPRIT
        kept = malloc(16);
      }
      for (int i = 0; i < 6000; ++i) free(blocks[i]);
      sleep(4);
      return 0;
    }
"""


def test_malloc_keeps_what_a_first_phase_freed(job):
    finding = growth(job.c(GAPS), "malloc-retained")
    job.assert_site(finding["holders"][0])
    assert finding["holders"][0]["bytes"] == pytest.approx(6000 * 60000, rel=0.1)


def test_without_the_heap_nothing_is_called_retained(job):
    report = job.python(
        'kept = [b"x" * 50_000 for _ in steps(4000, 3.5)]\nos._exit(0)',
        env={"GPUTRACE_HEAP": "off"},
    )
    assert "was not sampled" in prose(growth(report, "unexplained"))


def test_children_that_grow_by_themselves_have_copied_nothing(job):
    report = job.python(
        """
        data = b"x" * (150 * MIB)
        for _ in range(2):
            if os.fork() == 0:
                time.sleep(0.3)
                own = data + b"y"
                time.sleep(1.5)
                os._exit(0)
        os.wait(), os.wait()
        """
    )
    assert report["findings"] == []


def test_workers_that_read_a_list_copy_it(shm_job, torch_python):
    example = EXAMPLES / "host_workers.py"
    report = shm_job.run(torch_python, example, "list")
    finding = growth(report, "copy-on-write")
    assert len(finding["holders"]) == 2
    for holder in finding["holders"]:
        assert_culprit(holder["site"], example)
    # The monitor reads them in turn, seconds apart, so one may have been seen only early on.
    assert 150 * MIB < max(holder["bytes"] for holder in finding["holders"]) < 350 * MIB
    assert "NumPy" in prose(finding)
    assert "of them from host_workers.py" in prose(finding)


def test_workers_that_read_an_array_do_not(shm_job, torch_python):
    assert shm_job.run(torch_python, EXAMPLES / "host_workers.py", "numpy")["findings"] == []
    (table,) = shm_job.tracer.report("oom")["hosts"]
    parent, *others = [row for row in table["rows"] if row["owner"] == "processes"]
    assert parent["bytes"] > 256e6 > sum(row["bytes"] for row in others)


def test_malloc_retention(job, torch_python):
    example = EXAMPLES / "host_retained.py"
    finding = growth(job.run(torch_python, example), "malloc-retained")
    assert_culprit(finding["holders"][0]["site"], example)
    assert "malloc_trim" in prose(finding)


@pytest.mark.full
def test_the_cure_for_malloc_retention_works(job, torch_python):
    assert alarms(job.run(torch_python, EXAMPLES / "host_retained.py", "trim")) == []


def test_a_large_mapped_file(job, torch_python):
    report = job.run(torch_python, EXAMPLES / "host_mapped_file.py")
    assert report["findings"] == []
    peak = report["processes"][0]["sampled_peak"]
    assert peak["resident"] - peak["anonymous"] > 450 * MIB
