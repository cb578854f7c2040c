"""Jobs that stop moving, and jobs that only seem to."""

import signal
import sys
import textwrap

import pytest
from jobs import prose

from tracing import alarms, only_alarm

pytestmark = pytest.mark.recorded
CANCELLED = -signal.SIGTERM


def hang_of(report, cause="stalled"):
    return only_alarm(report, "hang", cause)


def waits_of(finding):
    return [wait["waits_for"] for wait in finding["waits"]]


def test_two_threads_take_two_locks_in_opposite_orders(job):
    report = job.python(
        """
        first, second, both = threading.Lock(), threading.Lock(), threading.Barrier(2)
        def save():
            with second:
                both.wait()
                with first:  # OTHER
                    pass
        threading.Thread(target=save).start()
        cancel_in(7, signal.SIGKILL)
        with first:
            both.wait()
            with second:  # CULPRIT
                pass
        """,
        status=-signal.SIGKILL,
    )
    finding = hang_of(report)
    assert finding["summary"].startswith("Deadlock")
    assert waits_of(finding) == ["lock", "lock"]
    main, other = sorted(finding["waits"], key=lambda wait: -wait["site"]["line"])
    job.assert_site(main)
    job.assert_site(other, "OTHER")
    assert "same order" in prose(finding)


def test_a_join_before_the_queue_is_drained(job):
    report = job.python(
        """
        import multiprocessing
        context = multiprocessing.get_context("fork")
        results = context.Queue()
        cancel_in(7)
        worker = context.Process(target=results.put, args=(bytes(1 << 20),))
        worker.start()
        worker.join()  # CULPRIT
        results.get()
        """,
        status=CANCELLED,
    )
    finding = hang_of(report)
    job.assert_site(next(wait for wait in finding["waits"] if wait["waits_for"] == "child"))
    assert "before you join" in prose(finding)


def test_a_pool_waits_for_a_worker_that_was_killed(job):
    report = job.python(
        """
        import multiprocessing
        def work(_):
            os.kill(os.getpid(), signal.SIGKILL)
        cancel_in(9)
        multiprocessing.get_context("fork").Pool(1).map(work, [1])  # CULPRIT
        """,
        status=CANCELLED,
    )
    finding = hang_of(report)
    job.assert_site(finding["waits"][0])
    assert "SIGKILL" in finding["summary"]


def test_a_child_needs_the_file_lock_of_the_parent_that_waits_for_it(job):
    report = job.python(
        """
        import fcntl
        fcntl.flock(held := open("cache.lock", "w"), fcntl.LOCK_EX)
        cancel_in(7)
        in_child(lambda: fcntl.flock(open("cache.lock", "w"), fcntl.LOCK_EX))
        """,
        status=CANCELLED,
    )
    finding = hang_of(report)
    assert sorted(waits_of(finding)) == ["child", "file-lock"]
    assert "Release the lock before you wait" in prose(finding)


def test_the_thread_that_feeds_a_queue_has_failed(job):
    report = job.python(
        """
        import queue
        batches = queue.Queue()
        threading.Thread(target=lambda: batches.put({}["label"])).start()
        cancel_in(9)
        batches.get()  # CULPRIT
        """,
        status=CANCELLED,
    )
    finding = hang_of(report)
    job.assert_site(finding["waits"][0])
    assert "KeyError: 'label'" in prose(finding)


def test_a_loop_that_spins(job):
    report = job.python(
        """
        ready = False
        cancel_in(9)
        while not ready: pass  # CULPRIT
        """,
        status=CANCELLED,
    )
    finding = hang_of(report)
    assert waits_of(finding) == ["spin"]
    job.assert_site(finding["waits"][0])


def test_a_wait_that_times_out(job):
    report = job.python(
        """
        server = socket.create_server(("127.0.0.1", 0))
        client = socket.create_connection(server.getsockname(), timeout=6)
        peer, _ = server.accept()
        server.close()
        client.recv(1)  # CULPRIT
        """,
        status=1,
    )
    finding = hang_of(report)
    assert waits_of(finding) == ["network"]
    job.assert_site(finding["waits"][0])


LOADER = """
    import torch
    class Images(torch.utils.data.Dataset):
        def __len__(self):
            return 64
        def __getitem__(self, index):
            if index == 20:
                {}  # CULPRIT
            return index
    cancel_in(12)
    for batch in torch.utils.data.DataLoader(Images(), 4, num_workers=2):  # LOOP
        pass
"""


def test_a_loaders_worker_is_stuck(job, torch_python):
    source = LOADER.format("threading.Event().wait()")
    finding = hang_of(job.python(source, python=torch_python, status=CANCELLED))
    assert waits_of(finding)[:2] == ["event", "batch"]
    job.assert_site(finding["waits"][0])
    job.assert_site(finding["waits"][1], "LOOP")


def test_a_loaders_worker_is_killed(job, torch_python):
    # With a tensor on its way from the dead worker, PyTorch may raise EOFError instead.
    source = LOADER.format("os.kill(os.getpid(), 9)").replace("=2)", "=2, collate_fn=list)")
    job.python(source, python=torch_python, status=1)
    text = " ".join(job.tracer.gputrace("report").stdout.split())
    assert "DataLoader worker" in text[:200]
    assert "SIGKILL" in text
    assert not alarms(job.tracer.report())


def test_a_slow_workers_error_is_no_timeout(job, torch_python):
    report = job.python(LOADER.format("time.sleep(4); 1 / 0"), python=torch_python, status=1)
    assert not alarms(report)
    exception = report["processes"][0]["end"]["exception"]
    assert exception["type"] == "ZeroDivisionError"


def test_a_fork_after_openmp(job, torch_python):
    report = job.python(
        """
        import multiprocessing, torch
        torch.set_num_threads(2)
        def prepare():
            return torch.rand(500, 500, dtype=torch.float64).float().sum()  # CULPRIT
        prepare()
        cancel_in(8)
        child = multiprocessing.get_context("fork").Process(target=prepare)
        child.start()
        child.join()
        """,
        python=torch_python,
        status=CANCELLED,
    )
    job.assert_site(hang_of(report, "fork-after-threads")["waits"][0])


RANKS = """
    import torch, torch.distributed as dist
    rank = int(os.environ["RANK"])
    dist.init_process_group("gloo", "file://" + os.path.abspath("store"), rank=rank, world_size=2)
    dist.barrier()
    cancel_in({} + rank, signal.SIGKILL)
    if rank == 1:
        {}  # CULPRIT
    dist.all_reduce(torch.ones(4))  # WAITS
"""
LAUNCH = 'export WORLD_SIZE=2; RANK=1 "$0" "$1" & RANK=0 "$0" "$1" & wait $!; s=$?; wait; exit $s'


@pytest.mark.parametrize(
    ("deed", "awaited"),
    [
        ("os.kill(os.getpid(), signal.SIGSTOP)", "continuation"),
        ("threading.Event().wait()", "event"),
    ],
    ids=["stopped", "stuck"],
)
def test_one_rank_holds_up_the_other(shm_job, torch_python, deed, awaited):
    source = shm_job.write(RANKS.format(10, deed))
    finding = hang_of(shm_job.run("sh", "-c", LAUNCH, torch_python, source, status=137))
    assert finding["ranks"] == [1]
    assert waits_of(finding) == [awaited, "collective"]
    shm_job.assert_site(finding["waits"][0])
    shm_job.assert_site(finding["waits"][1], "WAITS")


def test_a_rank_that_is_only_slow_holds_up_nobody(shm_job, torch_python):
    source = shm_job.write(RANKS.format(200, "time.sleep(6)"))
    assert not alarms(shm_job.run("sh", "-c", LAUNCH, torch_python, source))


def test_mpi(shm_job):
    source = shm_job.write(
        """
        mpi = ctypes.CDLL("libmpi.so.40", ctypes.RTLD_GLOBAL)
        mpi.MPI_Init(None, None)
        if os.environ["OMPI_COMM_WORLD_RANK"] == "1":
            threading.Event().wait()  # CULPRIT
        cancel_in(12)
        mpi.MPI_Barrier(ctypes.byref(ctypes.c_char.in_dll(mpi, "ompi_mpi_comm_world")))  # WAITS
        """
    )
    mpirun = ("mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2")
    finding = hang_of(shm_job.run(*mpirun, sys.executable, source, status=143))
    assert finding["ranks"] == [1]
    shm_job.assert_site(finding["waits"][0])
    shm_job.assert_site(finding["waits"][1], "WAITS")


def test_every_nccl_call_is_matched(shm_job, torch_python, build_dir):
    shm_job.on_gpu(build_dir, "--devices", "2")
    source = shm_job.write(
        """
        import torch, torch.distributed as dist
        rank = int(os.environ["RANK"])
        torch.cuda.set_device(rank)
        store = "file://" + os.path.abspath("store")
        dist.init_process_group("nccl", store, rank=rank, world_size=2)
        host = dist.new_group(backend="gloo")
        dist.all_reduce(torch.ones(4, device="cuda"))
        cancel_in(10 + rank, signal.SIGKILL)
        if rank == 1:
            threading.Event().wait()  # CULPRIT
        dist.barrier(host)
        """
    )
    finding = hang_of(shm_job.run("sh", "-c", LAUNCH, torch_python, source, status=137))
    assert finding["ranks"] == [1]
    shm_job.assert_site(finding["waits"][0])


@pytest.mark.parametrize(("seconds", "hangs"), [(9, False), (66, True)], ids=["long", "endless"])
def test_a_kernel(job, build_dir, seconds, hangs):
    job.on_gpu(build_dir, "--fail", "cuCtxSynchronize:1:hang")
    report = job.python(
        f"""
        cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        cuda.cuInit(0)
        cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
        cuda.cuCtxSetCurrent(context)
        cancel_in({seconds})
        cuda.cuCtxSynchronize()
        """,
        status=CANCELLED,
    )
    assert [waits_of(finding) for finding in alarms(report)] == ([["gpu"]] if hangs else [])


CANCELLED_WHILE = {
    "a server idles": """
        import http.server
        http.server.HTTPServer(("127.0.0.1", 0), None).serve_forever()
        """,
    "an event loop idles": """
        import asyncio
        asyncio.new_event_loop().run_forever()
        """,
    "it sleeps": "time.sleep(1000)",
    "it computes in one call": "import hashlib; hashlib.pbkdf2_hmac('sha256', b'', b'', 1 << 30)",
    "it counts": """
        count = 0
        while True: count += 1
        """,
    "it waits for a compiler": """
        compiler = "import ctypes; ctypes.CDLL(None).prctl(1, 9); n = 0\\nwhile True: n += 1"
        subprocess.run([sys.executable, "-c", compiler])
        """,
    "it downloads": """
        server = socket.create_server(("127.0.0.1", 0))
        if os.fork() == 0:
            peer = server.accept()[0]
            while True: peer.send(bytes(100)); time.sleep(0.1)
        client = socket.create_connection(server.getsockname(), timeout=30)
        server.close()
        client.makefile("rb").read(1 << 20)
        """,
}


@pytest.mark.parametrize("case", CANCELLED_WHILE)
def test_no_hang_if_cancelled_while(shm_job, case):
    source = "cancel_in(9)\n" + textwrap.dedent(CANCELLED_WHILE[case])
    assert not alarms(shm_job.python(source, status=CANCELLED))


@pytest.mark.parametrize("then", ["pass", "1 / 0"], ids=["well", "badly"])
def test_a_checkpoint_that_ends_is_no_hang(job, then):
    report = job.python(
        f"""
        saved = threading.Event()
        threading.Timer(7, saved.set).start()
        saved.wait(); {then}
        """,
        status=0 if then == "pass" else 1,
    )
    assert not alarms(report)
    assert any(record["type"] == "stall" for record in job.tracer.records())
