"""Each test_leaks_* has a docstring with what its message must say. No test_quiet_* has leaked."""

import asyncio
import logging
import mmap
import multiprocessing.resource_tracker
import os
import queue
import socket
import sqlite3
import subprocess
import sys
import tempfile
import threading
import unittest
from concurrent.futures import ThreadPoolExecutor

import pytest
import vendor

FILES, SOCKETS, THREADS, ERRORS, SESSIONS, DATABASES, ALLOWED = ([] for _ in range(7))
SESSION = vendor.Session()
POOL = ThreadPoolExecutor(1)


def waiting(name=None):
    thread = threading.Thread(target=threading.Event().wait, name=name, daemon=True)
    thread.start()
    return thread


class Callback:
    def __init__(self):
        self.logs = {}


class Trainer:
    callbacks = (None, Callback())


def test_leaks_files(tmp_path):
    """leaked 2 fds | a.log | kept by `test_sample.FILES`, a list of 2. | FILES.append(open("""
    for name in "a.log", "b.log":
        FILES.append(open(tmp_path / name, "w"))


def test_quiet_closed_file_that_is_kept():
    with open(os.devnull) as file:
        FILES.append(file)


def test_leaks_in_a_number_that_was_in_use(tmp_path):
    """leaked 1 fd. | c.log"""
    FILES[0].close()
    FILES[0] = open(tmp_path / "c.log", "w")


def test_leaks_into_an_attribute():
    """kept by `test_sample.Trainer.callbacks[1].logs`, a dict of 1."""
    Trainer.callbacks[1].logs[7] = socket.socket(socket.AF_UNIX)


def test_leaks_a_plain_number():
    """leaked 1 fd. | no variable known | tempfile.mkstemp()"""
    tempfile.mkstemp()


def test_leaks_into_logging(tmp_path):
    """kept by `logging.root.handlers` | train.log"""
    logging.getLogger().addHandler(logging.FileHandler(tmp_path / "train.log"))


def test_leaks_a_database(tmp_path):
    """runs.db | kept by `test_sample.DATABASES`"""
    DATABASES.append(sqlite3.connect(tmp_path / "runs.db"))


def test_leaks_through_a_traceback():
    """kept by `test_sample.ERRORS`, a list of 1, through a traceback | exception's message"""

    def read():
        file = open(os.devnull)
        raise ValueError(file.name)

    try:
        read()
    except ValueError as error:
        ERRORS.append(error)


def test_leaks_a_kept_thread():
    """1 thread (poller) | kept by `test_sample.THREADS` | Started at test_sample.py"""
    THREADS.append(waiting("poller"))


def test_leaks_a_forgotten_thread():
    """leaked 1 thread. | no variable known | Stop and join it"""
    waiting()


def test_leaks_in_a_thread_that_has_ended():
    """leaked 2 fds. | os.pipe()"""
    thread = threading.Thread(target=lambda: os.pipe())
    thread.start()
    thread.join()


def test_leaks_a_librarys_objects():
    """leaked 1 thread and 1 fd. | kept by `test_sample.SESSIONS`"""
    SESSIONS.append(vendor.Session().get())


def test_quiet_inside_one_object_of_a_library():
    SESSION.get()


def test_quiet_first_use_of_a_global_pool():
    POOL.submit(int).result()


def test_quiet_first_use_of_a_library():
    vendor.compute()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_quiet_first_use_of_the_standard_library():
    multiprocessing.resource_tracker.ensure_running()
    if sys.version_info < (3, 14):
        loop = asyncio.get_event_loop()
        loop.run_until_complete(loop.run_in_executor(None, int))


def test_quiet_import(tmp_path, monkeypatch):
    (tmp_path / "late.py").write_text("import os\nLOG = open(os.devnull)\nPIPE = os.pipe()\n")
    monkeypatch.syspath_prepend(tmp_path)
    __import__("late")


def test_quiet_file_in_a_cycle():
    cycle = [open(os.devnull)]
    cycle.append(cycle)


def test_quiet_thread_that_is_ending():
    class Slow(threading.Thread):
        def join(self, timeout=None):
            """It is still running when the test ends, and ends as soon as it is waited for."""
            go.set()
            super().join()

    go = threading.Event()
    Slow(target=go.wait).start()


def test_quiet_capture(capfd, caplog, tmp_path):
    subprocess.run(["echo", "out"], check=True)
    logging.getLogger("sample").warning("%s", open(os.devnull))
    assert capfd.readouterr().out == "out\n"


@pytest.fixture
def own_file():
    return open(os.devnull)


@pytest.fixture
def own_mapping():
    with open(__file__) as file:
        return mmap.mmap(file.fileno(), 1, access=mmap.ACCESS_READ)


def test_quiet_own_fixtures_values(own_file, own_mapping):
    pass


def test_quiet_file_of_a_thread_that_has_ended():
    thread = threading.Thread()
    thread.file = open(os.devnull)
    thread.start()
    thread.join()


@pytest.fixture
def careless():
    return waiting("of-fixture")


def test_leaks_in_its_own_fixture(careless):
    """1 thread (of-fixture)"""


class Lazy:
    def use(self):
        self.file, self.read_fd, self.thread = open(os.devnull), os.dup(1), waiting()


@pytest.fixture(scope="module")
def lazy():
    return Lazy(), os.pipe(), waiting()


def test_quiet_wider_fixture(lazy):
    lazy[0].use()


def test_leaks_beside_a_wider_fixture(lazy):
    """leaked 1 fd. | kept by `test_sample.SOCKETS`"""
    SOCKETS.append(socket.socket(socket.AF_UNIX))


@pytest.fixture(scope="session")
def on_demand():
    os.pipe()
    waiting()


def test_quiet_wider_fixture_on_demand(request):
    request.getfixturevalue("on_demand")


@pytest.fixture(scope="module")
def server():
    requests = queue.Queue()

    def serve():
        while requests.get():
            os.pipe()
            waiting()
            requests.task_done()

    threading.Thread(target=serve, daemon=True).start()
    return requests


def test_quiet_work_of_a_fixtures_thread(server):
    server.put(True)
    server.join()


class TestClass(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.lazy = Lazy()

    def setUp(self):
        self.file = open(os.devnull)

    def test_quiet_set_up_class(self):
        self.lazy.use()

    def test_leaks_in_unittest(self):
        """leaked 1 fd. | kept by `test_sample.FILES`"""
        FILES.append(open(os.devnull))


def test_fails_by_itself():
    file = open(os.devnull)
    waiting()
    raise ValueError(file.name)


def test_quiet_after_a_failure():
    pass


@pytest.mark.xfail(strict=True)
def test_quiet_expected_failure():
    waiting()
    raise ValueError


@pytest.mark.gputrace_leaks(False)
def test_quiet_exempt():
    waiting()


@pytest.mark.gputrace_leaks(threads=False)
def test_leaks_only_what_is_checked():
    """leaked 1 fd."""
    waiting()
    FILES.append(open(os.devnull))


@pytest.mark.gputrace_leaks(ignore=["ALLOWED", "metrics-*"])
def test_quiet_ignored():
    ALLOWED.append(open(os.devnull))
    waiting("metrics-1")


def test_quiet_ignored_by_the_ini_file():
    waiting("known-daemon")


def test_quiet_process_has_no_new_child():
    """But for the resource tracker, if an earlier test has started that."""
    with open(f"/proc/self/task/{os.getpid()}/children") as listing:
        children = set(map(int, listing.read().split()))
    assert children <= {multiprocessing.resource_tracker._resource_tracker._pid}
