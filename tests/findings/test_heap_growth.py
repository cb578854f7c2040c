"""Growth of the heap is named with its native function and Python line. Look-alikes are quiet."""

import signal
import sys
from pathlib import Path

import pytest
from jobs import compile_c, prose

from tracing import EXAMPLES, alarms, assert_culprit, only_alarm

# 2 KiB a step is some 1,200 samples, good to 3%.
seeds = pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.full) for seed in range(1, 20))]
)
STEPS = 150_000

CUDNN_USER = """
    cudnn = ctypes.CDLL(sys.argv[1])
    steps, directions, destroys = map(int, sys.argv[2:])
    descriptor = ctypes.c_void_p()
    for step in range(steps):
        cudnn.cudnnCreateRNNDescriptor(ctypes.byref(descriptor))
        cudnn.cudnnRNNForwardTraining(descriptor, directions)  # CULPRIT
        if step % 1000 < destroys:
            cudnn.cudnnDestroyRNNDescriptor(descriptor)
"""

# Steps keep to the clock, so that a busy machine does not change the shape of the growth.
PACED = """
    def paced(steps, seconds):
        start = time.monotonic()
        for step in range(steps):
            time.sleep(max(0, start + seconds * step / steps - time.monotonic()))
            yield step
"""


def heap_finding(report):
    return only_alarm(report, "host-growth", "heap", "warning")


@pytest.fixture
def cudnn(tmp_path):
    library = tmp_path / "libcudnn.so.6.0.21"
    flags = ["-s", "-shared", "-fPIC", "-fno-toplevel-reorder", "-Wl,-soname,libcudnn.so.6"]
    compile_c(Path(__file__).parent / "stand_in_cudnn.c", library, *flags)
    link = tmp_path / "libcudnn.so.6"
    link.symlink_to(library.name)
    return link


def test_a_brief_leak_in_a_library_that_has_been_deleted(job):
    report = job.run(sys.executable, EXAMPLES / "heap_leak.py", 30_000, mode="preload")
    finding = heap_finding(report)
    holder = finding["holders"][0]
    assert_culprit(holder["site"], EXAMPLES / "heap_leak.py")
    assert (holder["resource"], holder["native"]["function"]) == ("heap", "rnn_forward")
    assert not Path(holder["native"]["library"]).exists()
    assert "rnn_forward in /" in prose(finding)


@seeds
def test_the_leaked_bytes(job, seed):
    finding = heap_finding(
        job.run(sys.executable, EXAMPLES / "heap_leak.py", STEPS, env={"GPUTRACE_HEAP_SEED": seed})
    )
    (holder,) = finding["holders"]
    assert_culprit(holder["site"], EXAMPLES / "heap_leak.py")
    assert holder["native"]["function"] == "rnn_forward"
    assert holder["bytes"] == pytest.approx(STEPS * 2048, rel=0.15)
    assert holder["count"] == pytest.approx(STEPS, rel=0.15)


@seeds
def test_a_leak_inside_a_stripped_cudnn(job, cudnn, seed):
    finding = heap_finding(
        job.run(
            sys.executable,
            job.write(CUDNN_USER),
            cudnn,
            STEPS,
            2,
            1000,
            env={"GPUTRACE_HEAP_SEED": seed},
        )
    )
    (holder,) = finding["holders"]
    job.assert_site(holder)
    assert holder["bytes"] == pytest.approx(STEPS * 2048, rel=0.15)
    native = holder["native"]
    assert (native["function"], native["beneath"]) == ("cudnnRNNForwardTraining", True)
    assert (native["library"], native["version"]) == (str(cudnn), "6.0.21")
    assert f"beneath cudnnRNNForwardTraining in {cudnn}, version 6.0.21" in prose(finding)
    assert "descriptors balance: 150,000 created and 150,000 destroyed" in prose(finding)
    assert finding["forecast"]["per_second"] > 0


def test_the_same_cudnn_in_one_direction_is_quiet(job, cudnn):
    assert job.run(sys.executable, job.write(CUDNN_USER), cudnn, 30_000, 1, 1000)["findings"] == []


def test_descriptors_that_leak_too_are_not_said_to_balance(job, cudnn):
    report = job.run(sys.executable, job.write(CUDNN_USER), cudnn, 30_000, 2, 999)
    (finding,) = [finding for finding in report["findings"] if finding["cause"] == "heap"]
    assert "balance" not in prose(finding)


@pytest.mark.recorded
def test_loss_history(job, torch_python):
    finding = heap_finding(job.run(torch_python, EXAMPLES / "loss_history.py"))
    holder = finding["holders"][0]
    assert_culprit(holder["site"], EXAMPLES / "loss_history.py")
    assert (holder["owner"], holder["native"]["function"]) == ("pytorch", "c10::alloc_cpu")
    assert holder["bytes"] == pytest.approx(400 * 256 * 512 * 4, rel=0.15)
    assert ".item() or x.detach()" in prose(finding)


@pytest.mark.recorded
@pytest.mark.parametrize("example", [["loss_history.py", "item"], ["bounded_cache.py"]], ids=str)
def test_quiet_examples(job, torch_python, example):
    assert job.run(torch_python, EXAMPLES / example[0], *example[1:])["findings"] == []


@pytest.mark.recorded
@pytest.mark.parametrize(
    ("ending", "status"), [("pass", 0), ("os.kill(os.getpid(), signal.SIGKILL)", -signal.SIGKILL)]
)
def test_a_list_that_main_frees_as_it_returns(job, ending, status):
    program = f"""{PACED}
    def main():
        kept = []
        for _ in paced(200, 1.5):
            passing = b"p" * (20 << 20)
            kept.append(b"k" * (500 << 10))  # CULPRIT
        {ending}
    main()
    """
    finding = heap_finding(job.python(program, status=status))
    job.assert_site(finding["holders"][0])
    assert finding["holders"][0]["bytes"] == pytest.approx(200 * (500 << 10), rel=0.15)


@pytest.mark.recorded
def test_one_buffer_that_realloc_extends(job):
    program = f"""{PACED}
    log = bytearray()
    for _ in paced(200, 1.5):
        log += b"k" * (500 << 10)  # CULPRIT
    """
    job.assert_site(heap_finding(job.python(program))["holders"][0])


@pytest.mark.recorded
def test_a_leak_spread_over_many_lines(job):
    lines = "\n        ".join(['kept.append(b"k" * size)'] * 40)
    program = f"""{PACED}
    kept, size = [], 16 << 10
    for _ in paced(200, 1.5):
        {lines}
    """
    assert "about 1" in heap_finding(job.python(program))["summary"]


@pytest.mark.recorded
def test_a_forked_worker_is_blamed_and_not_its_parent(job):
    program = f"""{PACED}
    kept = [b"k" * (500 << 10) for _ in range(100)]
    if os.fork() == 0:
        for _ in paced(200, 1.5):
            kept.append(b"k" * (500 << 10))  # CULPRIT
        os._exit(0)
    os.wait()
    """
    report = job.python(program)
    holders = heap_finding(report)["holders"]
    # The list's own array is a second holder in the runs that happen to sample it.
    for holder in holders:
        job.assert_site(holder)
        assert report["processes"][holder["process"]]["parent"] == 0
    assert holders[0]["bytes"] == pytest.approx(200 * (500 << 10), rel=0.15)


@pytest.mark.recorded
def test_a_native_program_is_given_its_own_line(job):
    program = """
        #include <stdlib.h>
        #include <string.h>
        #include <time.h>
        void* volatile last;
        int main(void) {
          struct timespec due;
          clock_gettime(CLOCK_MONOTONIC, &due);
          for (int step = 0; step < 300; ++step) {
            last = memset(malloc(400 << 10), 1, 400 << 10);  // CULPRIT
            due.tv_sec += (due.tv_nsec += 5000000) / 1000000000;
            due.tv_nsec %= 1000000000;
            clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL);
          }
        }
    """
    finding = heap_finding(job.c(program))
    job.assert_site(finding["holders"][0])
    assert "Free what job.c:" in prose(finding)


@pytest.mark.recorded
def test_blocks_that_are_never_written_are_a_note(job):
    program = f"""{PACED}
    kept = [bytes(40 << 20) for _ in paced(100, 1.5)]
    """
    report = job.python(program)
    (finding,) = report["findings"]
    assert alarms(report) == []
    assert "only address space" in prose(finding)


@pytest.mark.recorded
def test_a_heap_that_meets_ulimit_v_is_told_of_by_that_failure(job):
    program = f"""{PACED}
    resource.setrlimit(resource.RLIMIT_AS, (400 << 20, 400 << 20))
    kept = []
    for _ in paced(500, 2.5):
        kept.append(b"k" * (1 << 20))  # CULPRIT
    """
    finding = only_alarm(job.python(program, status=1), "limit", "address-space")
    assert "The heap grew too" in prose(finding)
    assert [effect["cause"] for effect in finding["effects"]] == ["heap"]


def test_oom_and_leaks_list_the_heap_as_estimates(job):
    job.python('kept = [b"k" * (4 << 20) for _ in range(10)]  # CULPRIT')
    for subject, key in ("oom", "heap_at_peak"), ("leaks", "heap_at_end"):
        report = job.tracer.report(subject, "--all")
        job.assert_site(report[key][0])
        assert report[key][0]["bytes"] == pytest.approx(40 << 20, rel=0.01)
        assert "sampled estimates" in job.tracer.gputrace(subject).stdout
    assert all(holder["resource"] != "heap" for holder in report["never_released"])
