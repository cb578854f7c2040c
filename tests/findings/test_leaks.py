"""Growth that does not level off, and all that looks like it."""

import signal

import pytest
from jobs import verdicts

from tracing import only_alarm

pytestmark = pytest.mark.recorded


def only_leak(job, report, resource, count):
    holder = only_alarm(report, "leak", "growing", "warning")["holders"][0]
    assert (holder["resource"], holder["count"]) == (resource, count)
    job.assert_site(holder)
    return holder


def test_fds_that_python_frees_at_exit(job):
    report = job.python("""
        def main():
            pool = [open(os.devnull) for _ in range(200)]
            kept = []
            for step in steps(100, 1.5):
                kept.append(open(os.devnull))  # CULPRIT
                open(os.devnull).close()
        main()
    """)
    only_leak(job, report, "fd", 100)


def test_fds_of_a_job_that_is_killed(job):
    report = job.python(
        """
        for step in steps(100, 1.5):
            os.open(os.devnull, os.O_RDONLY)  # CULPRIT
        os.kill(os.getpid(), signal.SIGKILL)
        """,
        status=-signal.SIGKILL,
    )
    only_leak(job, report, "fd", 100)


def test_a_few_fds_in_each_epoch_among_many_that_are_closed(job):
    report = job.python("""
        kept = []
        for epoch in steps(30, 1.5):
            files = [open(os.devnull) for _ in range(20)]  # CULPRIT
            kept += files[:4]
            del files
    """)
    job.assert_site(only_alarm(report, "leak", "growing", "warning")["holders"][0])


def test_segments(shm_job):
    report = shm_job.python("""
        for step in steps(100, 1.5):
            os.close(segment(f"/step{step}", 8 * KIB))  # CULPRIT
    """)
    assert only_leak(shm_job, report, "shm", 100)["bytes"] == 800 << 10


def test_mappings(job):
    report = job.python("""
        kept = [mmap.mmap(-1, MIB) for step in steps(100, 1.5)]  # CULPRIT
    """)
    assert only_leak(job, report, "mapping", 100)["bytes"] == 100 << 20


def test_an_fd_and_its_mapping_are_one_leak(job):
    report = job.python("""
        with open(__file__) as file:
            load = lambda: mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)  # CULPRIT
            kept = [load() for step in steps(100, 1.5)]
    """)
    only_leak(job, report, "fd", 100)
    assert [holder["resource"] for holder in report["findings"][0]["holders"]] == ["fd", "mapping"]


def test_a_child_is_not_blamed_for_the_leak_that_it_inherits(job):
    report = job.python("""
        kept = [open(os.devnull) for step in steps(100, 1.5)]  # CULPRIT
        in_child(lambda: None)
    """)
    only_leak(job, report, "fd", 100)
    assert report["findings"][0]["processes"] == [0]


LOOK_ALIKES = {
    "pool": """
        pool = [open(os.devnull) for _ in range(300)]
        for step in steps(100, 0.7):
            pool[step].read()
    """,
    "slow-start": """
        pool = [open(os.devnull) for step in steps(100, 0.3)]
        time.sleep(0.7)
    """,
    "bounded-cache": """
        import functools
        load = functools.lru_cache(64)(lambda shard: open(os.devnull))
        for step in steps(300, 1):
            load(step)
    """,
    "cache-that-fills-ever-more-slowly": """
        import random
        random.seed(0)
        cache = {}
        for step in steps(600, 1):
            shard = random.randrange(150)
            if shard not in cache:
                cache[shard] = open(os.devnull)
    """,
    "filled-and-freed-in-each-epoch": """
        for epoch in range(4):
            files = []
            for step in steps(60 + epoch, 0.2):
                files.append(open(os.devnull))
    """,
    "burst-at-the-end": """
        time.sleep(0.3)
        with contextlib.ExitStack() as stack:
            for shard in range(200):
                stack.enter_context(open(os.devnull))
    """,
    "a-short-job-that-closes-what-it-opened": """
        with contextlib.ExitStack() as stack:
            for shard in steps(32, 0.1):
                stack.enter_context(open(os.devnull))
    """,
    "one-child-for-each-task": """
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        for task in steps(60, 0.4):
            subprocess.Popen("true", **options).communicate()
    """,
    "growing-heap": """
        history = [[float(i) for i in range(8000)] for step in steps(100, 0.7)]
    """,
    "imports": """
        import asyncio, decimal, http.server, multiprocessing.pool, unittest, xml.dom.minidom
    """,
}


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_look_alike(job, name):
    assert verdicts(job.python(LOOK_ALIKES[name])) == []


def test_leaks_all_lists_what_is_merely_left_open(job):
    report = job.python("os.open(os.devnull, os.O_RDONLY)  # CULPRIT")
    assert report["findings"] == []
    assert job.tracer.report("leaks")["never_released"] == []
    left = job.tracer.report("leaks", "--all")["never_released"]
    (holder,) = [holder for holder in left if holder["resource"] == "fd"]
    job.assert_site(holder)


def test_sharing_a_model_as_the_last_act_is_no_leak(shm_job, torch_python):
    report = shm_job.python(
        """
        import torch
        model = torch.nn.Sequential(*[torch.nn.Linear(2, 2) for _ in range(200)])
        for layer in model:
            layer.children = lambda: time.sleep(0.005) or ()
        model.share_memory()
        """,
        python=torch_python,
    )
    assert verdicts(report) == []
    assert max(row["peak"] for row in report["resources"] if row["resource"] == "shm") >= 400
