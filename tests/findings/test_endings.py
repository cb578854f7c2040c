"""Exceptions, fatal signals, pools that refuse by themselves, and processes that are left over."""

import signal
import sys

import pytest
from jobs import prose

from tracing import alarms, only_alarm


def end_of(report, process=0):
    return report["processes"][process]["end"]


def text_of(job):
    return " ".join(job.tracer.gputrace("report").stdout.split())


@pytest.fixture
def gpu_job(job, build_dir):
    job.on_gpu(build_dir, "--memory", "16G")
    return job


def test_an_uncaught_exception(job, any_python):
    report = job.python(
        """
        def rate(config):
            return config["learning_rate"]  # CULPRIT
        rate({})
        """,
        python=any_python,
        status=1,
    )
    exception = end_of(report)["exception"]
    assert (exception["type"], exception["message"]) == ("KeyError", "'learning_rate'")
    job.assert_site(exception)
    assert text_of(job).startswith("The job ended with KeyError: 'learning_rate' at job.py:")
    assert "Nothing ran out." in text_of(job)


def test_a_workers_exception(job, any_python):
    report = job.python(
        """
        import multiprocessing
        def work():
            raise ValueError("bad shard")  # CULPRIT
        worker = multiprocessing.get_context("fork").Process(target=work)
        worker.start()
        worker.join()
        """,
        python=any_python,
    )
    job.assert_site(end_of(report, 1)["exception"])
    assert "exception" not in end_of(report)


def test_a_traceback_that_was_only_logged_ended_nothing(job):
    report = job.python(
        """
        import traceback
        try:
            import flash_attn
        except ImportError:
            traceback.print_exc()
        time.sleep(1)
        sys.exit(3)
        """,
        status=3,
    )
    assert "exception" not in end_of(report)


@pytest.mark.parametrize(
    "message",
    ["postgres://me:madeup7Qx@db", "cannot parse b'madeup'", "bad value 'madeup'", "token madeup"],
)
def test_a_message_keeps_its_secrets(job, message):
    report = job.python("raise ValueError(os.environ['TEXT'])", status=1, env={"TEXT": message})
    assert "***" in end_of(report)["exception"]["message"]
    for path in job.tracer.folder.glob("*/*.gtrace"):
        assert b"madeup" not in path.read_bytes()


@pytest.mark.parametrize(
    ("deed", "number"), [("os.abort()", signal.SIGABRT), ("ctypes.string_at(8)", signal.SIGSEGV)]
)
def test_a_fatal_signal_has_its_line(job, deed, number):
    source = f"limit(resource.RLIMIT_CORE, 0)\n{deed}  # CULPRIT\n"
    job.assert_site(end_of(job.python(source, status=-number, env={"PYTHONFAULTHANDLER": "1"})))


def test_the_first_rank_to_fail_is_named(job):
    source = job.write(
        """
        if os.environ["RANK"] == "1":
            raise ValueError("bad shard")
        raise RuntimeError("peer has gone")
        """
    )
    launch = 'export WORLD_SIZE=2; RANK=1 "$0" "$1"; RANK=0 "$0" "$1"; exit 1'
    job.run("sh", "-c", launch, sys.executable, source, status=1)
    text = text_of(job)
    assert "rank 1" in text[:60]
    assert "bad shard" in text
    assert "peer has gone" not in text


POOL = """
    cuda, context, pool = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_uint64()
    cuda.cuInit(0)
    cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    cuda.cuCtxSetCurrent(context)
    cuda.cuMemAlloc_v2(ctypes.byref(pool), ctypes.c_size_t(12 << 30))  # CULPRIT
"""


def test_a_pool_refuses_by_itself(gpu_job):
    raised = "    raise RuntimeError('RESOURCE_EXHAUSTED: Out of memory allocating 4096 bytes')"
    finding = only_alarm(gpu_job.python(POOL + raised, status=1), "gpu-oom", "own-pool")
    gpu_job.assert_site(finding["holders"][0])
    assert "XLA_PYTHON_CLIENT_MEM_FRACTION" in prose(finding)


def test_a_database_that_is_out_of_memory_is_no_pool(gpu_job):
    assert not alarms(gpu_job.python(POOL + "    raise OSError('out of memory')", status=1))


@pytest.mark.recorded
@pytest.mark.parametrize("stays", [12, 0], ids=["stays", "leaves"])
def test_a_worker_of_a_killed_process(gpu_job, stays):
    report = gpu_job.python(
        POOL.replace("# CULPRIT", "")
        + f"""
    if os.fork() == 0:  # CULPRIT
        time.sleep(1 + {stays})
        os._exit(0)
    time.sleep(1)
    os.kill(os.getpid(), signal.SIGKILL)
    """,
        status=-signal.SIGKILL,
    )
    if not stays:
        assert not alarms(report)
        return
    finding = only_alarm(report, "stray-process", "holds-gpu", "warning")
    gpu_job.assert_site(finding["holders"][0])
    assert str(report["processes"][1]["pid"]) in prose(finding)
