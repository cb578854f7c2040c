"""The limits on threads, and threads that pile up."""

import platform
import sys
from pathlib import Path

import pytest
from jobs import compile_c, prose, verdicts

from tracing import EXAMPLES, assert_culprit, only_alarm

IDLE = """
        def idle():
            return threading.Thread(target=threading.Event().wait, daemon=True)
"""
C_THREADS = """
    #include <pthread.h>
    #include <sys/resource.h>
    #include <unistd.h>
    void* Sleep(void* _) { pause(); }
    void* Return(void* _) { return 0; }
    void* Exit(void* _) { pthread_exit(0); }
    pthread_t thread;
"""


@pytest.fixture
def bound(job, isolated):
    """Runs a job that may have 40 threads and processes."""
    start = "        drop_privileges()\n        limit(resource.RLIMIT_NPROC, 40)\n"
    return lambda text, **options: job.python(IDLE + start + text, **options)


@pytest.mark.parametrize("monitor", ["on", "off"])
def test_the_users_limit(job, bound, monitor):
    report = bound(
        """
        for step in range(100):
            brief = threading.Thread()
            brief.start()
            brief.join()
            while len(os.listdir("/proc/self/task")) > 1:
                time.sleep(0.001)
        for _ in range(36):
            idle().start()  # CULPRIT
        for _ in range(10):
            idle().start()  # VICTIM
        """,
        status=1,
        env={"GPUTRACE_MONITOR": monitor},
    )
    finding = only_alarm(report, "limit", "threads")
    assert [(h["resource"], h["count"]) for h in finding["holders"][:2]] == [
        ("thread", 36),
        ("thread", 3),
    ]
    job.assert_site(finding["holders"][0])
    job.assert_site(finding["failure"], "VICTIM")
    assert "`ulimit -u` allows 40 threads and processes for this user" in prose(finding)
    assert "this job has 40" in prose(finding)


def test_a_fork_is_refused_for_the_pools_of_the_other_workers(job, bound, tmp_path):
    source = tmp_path / "pool.c"
    source.write_text(
        C_THREADS + "void Pool(int n) { while (n--) pthread_create(&thread, 0, Sleep, 0); }"
    )
    library = compile_c(source, tmp_path / "libgomp-stand-in.so", "-shared", "-fPIC")
    report = bound(
        f"""
        for _ in range(3):
            idle().start()
        openmp, (ready, tell), (end, alive) = ctypes.CDLL({str(library)!r}), os.pipe(), os.pipe()
        while os.fork():
            os.read(ready, 1)
        os.close(alive)
        openmp.Pool(2)  # CULPRIT
        os.write(tell, b"!")
        os.read(end, 1)
        os._exit(0)
        """,
        status=1,
    )
    finding = only_alarm(report, "limit", "threads")
    assert finding["failure"]["call"] == "fork"
    job.assert_site(finding["holders"][0])
    assert "24 running threads in 12 processes" in prose(finding)
    assert "OMP_NUM_THREADS" in finding["advice"][0]


# Has the kernel answer as a full cgroup or host does.
REFUSE_TASKS = """
        import struct
        rules = [(0x20, 0, 0, 0), (0x15, 2, 0, 56), (0x15, 1, 0, 435)]  # clone, clone3
        rules += [(6, 0, 0, 0x7FFF0000), (6, 0, 0, 0x50000 + 11)]  # allow, EAGAIN
        code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
        checked(libc.prctl(38, 1, 0, 0, 0))
        checked(libc.prctl(22, 2, struct.pack("HP", len(rules), ctypes.addressof(code))))
"""
NO_CGROUPS = "mount -t tmpfs none /sys/fs/cgroup"


def cgroup(tasks, limit):
    return (
        f"{NO_CGROUPS} && mkdir /sys/fs/cgroup/pids && "
        "for top in /sys/fs/cgroup /sys/fs/cgroup/pids;"
        f" do echo {tasks} >$top/pids.current; echo {limit} >$top/pids.max; done"
    )


def sysctl(name, value):
    return f"{NO_CGROUPS} && echo {value} >value && mount --bind value /proc/sys/kernel/{name}"


@pytest.mark.parametrize(
    ("files", "said", "blamed"),
    [
        (cgroup(34, 34), "pids.max of /sys/fs/cgroup", True),
        (cgroup(4096, 4096), "Most of the rest are outside this job", False),
        (cgroup(34, "max"), "none that can be read from here", True),
        (sysctl("threads-max", 30), "kernel.threads-max allows 30", None),
        (sysctl("pid_max", 330), "kernel.pid_max allows 330", None),
    ],
    ids=["cgroup", "cgroup-filled-by-others", "unseen", "threads-max", "pid_max"],
)
def test_limits_that_the_monitor_reads(shm_job, files, said, blamed):
    if platform.machine() != "x86_64":
        pytest.skip("the filter has the system call numbers of x86-64")
    started = "        for _ in range(30):\n            idle().start()  # CULPRIT\n"
    report = shm_job.python(
        IDLE + started + REFUSE_TASKS + "        idle().start()", status=1, before=files
    )
    finding = only_alarm(report, "limit", "threads")
    assert said in prose(finding)
    assert "allows" not in prose(finding).partition("`ulimit -u`")[2][:8]
    if blamed:
        assert finding["holders"][0]["count"] == 30
        shm_job.assert_site(finding["holders"][0])
    elif blamed is not None:
        assert finding["holders"] == []


@pytest.mark.parametrize(("routine", "what"), [("Sleep", "running"), ("Return", "ended")])
def test_stacks_fill_the_address_space(job, routine, what):
    report = job.c(
        C_THREADS
        + f"""
        int main(void) {{
          setrlimit(RLIMIT_AS, &(struct rlimit){{1L << 30, 1L << 30}});
          while (pthread_create(&thread, 0, {routine}, 0) == 0) usleep(100);  // CULPRIT
          return 1;
        }}
        """,
        status=1,
        before="ulimit -s 8192",
    )
    finding = only_alarm(report, "limit", "threads")
    assert finding["holders"][0]["what"] == f"{what} thread"
    assert 100 < sum(holder["count"] for holder in finding["holders"]) < 128
    job.assert_site(finding["holders"][0])
    assert "`ulimit -v` allows 1 GiB" in prose(finding)
    assert ("Join or detach" in prose(finding)) == (what == "ended")


@pytest.mark.full
def test_unjoined_threads_use_up_the_mappings(job):
    limit = int(Path("/proc/sys/vm/max_map_count").read_text())
    if limit > 1 << 17:
        pytest.skip("vm.max_map_count is too high to reach")
    report = job.c(
        C_THREADS
        + """
        int main(void) {
          while (pthread_create(&thread, 0, Return, 0) == 0) usleep(1);  // CULPRIT
          return 1;
        }
        """,
        status=1,
    )
    finding = only_alarm(report, "limit", "threads")
    assert "vm.max_map_count allows" in prose(finding)
    assert limit / 2 - 1000 < finding["holders"][0]["count"] < limit / 2
    job.assert_site(finding["holders"][0])


def test_a_thread_that_is_only_the_victim_of_a_mapping(job):
    report = job.python(
        IDLE
        + """
        idle().start()
        limit(resource.RLIMIT_AS, 2048 * MIB)
        arena = mmap.mmap(-1, 1500 * MIB)  # CULPRIT
        threading.stack_size(600 * MIB)
        idle().start()
        """,
        status=1,
    )
    job.assert_site(only_alarm(report, "limit", "address-space")["holders"][0])


def test_every_way_to_end_and_let_go_is_counted(job):
    report = job.c(
        C_THREADS
        + """
        void* Detach(void* _) { pthread_detach(pthread_self()); }
        int main(void) {
          pthread_attr_t detached;
          pthread_attr_init(&detached);
          pthread_attr_setdetachstate(&detached, PTHREAD_CREATE_DETACHED);
          for (int i = 0; i < 100; ++i) {
            pthread_create(&thread, 0, Return, 0), pthread_join(thread, 0);
            pthread_create(&thread, 0, Exit, 0), pthread_detach(thread);
            pthread_create(&thread, 0, Sleep, 0), pthread_cancel(thread), pthread_join(thread, 0);
            pthread_create(&thread, 0, Detach, 0);
            pthread_create(&thread, &detached, Return, 0);
            pthread_create(&thread, 0, Return, 0);
            while (pthread_tryjoin_np(thread, 0)) usleep(100);
          }
          pthread_exit(0);
        }
        """
    )
    rows = {row["resource"]: (row["acquired"], row["live"]) for row in report["resources"]}
    assert (rows["thread"], rows["joinable-thread"]) == ((600, 0), (500, 0))
    assert report["findings"] == []


def test_the_programs_own_keys_keep_their_numbers(job):
    source = job.write("""
        key = ctypes.c_uint()
        threading.Thread().start()
        print([libc.pthread_key_create(ctypes.byref(key), None) or key.value for _ in range(8)])
    """)
    plain = job.tracer.call([sys.executable, source])
    assert job.tracer.trace(sys.executable, source).stdout == plain.stdout != ""


@pytest.mark.recorded
def test_a_pool_for_each_step_is_a_leak(job):
    report = job.python("""
        from concurrent.futures import ThreadPoolExecutor
        pools = []
        for step in steps(120, 2):
            pools.append(ThreadPoolExecutor(1))
            pools[-1].submit(int)  # CULPRIT
    """)
    finding = only_alarm(report, "leak", "growing", "warning")
    assert (finding["holders"][0]["resource"], finding["holders"][0]["count"]) == ("thread", 120)
    job.assert_site(finding["holders"][0])
    assert finding["forecast"]["level"] >= 120
    assert finding["forecast"]["seconds_left"] > 0


@pytest.mark.recorded
def test_the_example(job):
    example = EXAMPLES / "thread_leak.py"
    finding = only_alarm(job.run(sys.executable, example), "leak", "growing", "warning")
    assert_culprit(finding["holders"][0]["site"], example)


@pytest.mark.recorded
def test_threads_that_are_never_joined_are_a_leak(job):
    report = job.c(
        C_THREADS
        + """
        #include <time.h>
        int main(void) {
          struct timespec due;
          clock_gettime(CLOCK_MONOTONIC, &due);
          for (int i = 0; i < 128; ++i) {
            pthread_create(&thread, 0, Return, 0);  // CULPRIT
            due.tv_sec += (due.tv_nsec += 15625000) / 1000000000, due.tv_nsec %= 1000000000;
            clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, 0);
          }
        }
        """
    )
    finding = only_alarm(report, "leak", "growing", "warning")
    assert "128 unjoined threads" in finding["summary"]
    assert "Join or detach" in prose(finding)
    job.assert_site(finding["holders"][0])


LOOK_ALIKES = {
    "a-pool-that-fills-as-work-comes": """
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor(110) as pool:
            for step in steps(330, 1.2):
                pool.submit(time.sleep, 0.5)
    """,
    "a-server-under-a-ramp-of-clients": """
        import socketserver
        class Echo(socketserver.BaseRequestHandler):
            def handle(self):
                self.request.recv(1)
        server = socketserver.ThreadingUnixStreamServer("echo.sock", Echo)
        server.socket.listen(100)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        def ramp():
            with contextlib.ExitStack() as clients:
                for step in steps(70, 1):
                    clients.enter_context(socket.socket(socket.AF_UNIX)).connect("echo.sock")
        (load := threading.Thread(target=ramp)).start()
        load.join()
        server.shutdown()
        server.server_close()
    """,
    "a-thread-for-each-step": """
        for step in steps(150, 1.2):
            threading.Thread(target=time.sleep, args=[0.02]).start()
    """,
    "a-short-job-of-many-threads": IDLE
    + """
        started = time.monotonic()
        for step in steps(64, 0.25):
            idle().start()
        time.sleep(time.monotonic() - started)
    """,
}


@pytest.mark.recorded
@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_look_alike(job, name):
    assert verdicts(job.python(LOOK_ALIKES[name])) == []
