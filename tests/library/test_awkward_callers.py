"""Hooks work wherever they are called from, and the ledger stays right."""

import platform
import sysconfig
from pathlib import Path

import pytest

# SIGSTKSZ is 8 KiB, of which the kernel's own frame takes 3.5 KiB with AVX-512.
MOST_STACK = 3072


def names(fds):
    return [item["name"] for fd, item in sorted(fds.items()) if fd > 2]


def test_vfork_child_closes_only_its_own_fds(jobs):
    jobs.succeeds("vfork_closes_fds")
    parent, *children = jobs.held()
    assert names(parent) == ["kept", "kept"]
    assert [sorted(fds) for fds in children] == [[0, 1, 2, 3, 50]] * 2


def test_vfork_inside_a_fork_handler(jobs):
    jobs.succeeds("vfork_in_fork_handler")
    assert [names(fds) for fds in jobs.held()] == [["kept", "kept"], ["kept"]]


def test_libraries_come_and_go(jobs):
    jobs.succeeds("libraries_come_and_go", LD_LIBRARY_PATH=jobs.programs)
    assert jobs.calls()["open"] == 3000


def test_before_constructors_and_after_destructors(jobs):
    jobs.succeeds("calls_outside_main")
    assert [names(fds) for fds in jobs.held()] == [["early", "late"], ["early"], ["early", "late"]]
    assert [len(mappings) for mappings in jobs.held("oom")] == [2, 1, 2]


@pytest.mark.parametrize(
    "program", ["calls_in_handler", *["calls_at_every_step"] * (platform.machine() == "x86_64")]
)
def test_signal_handler_interrupts_hooks(jobs, program):
    opens = int(jobs.succeeds(program))
    (fds,) = jobs.tracer.report("fds")["resources"]
    assert (fds["acquired"], fds["released"]) == (opens, opens)
    assert jobs.gaps() == []


def test_signal_handler_forks_inside_hooks(jobs):
    opens = int(jobs.succeeds("calls_in_handler", "fork"))
    parent = jobs.tracer.report("fds")["resources"][0]
    assert (parent["acquired"], parent["released"]) == (opens, opens)
    assert [fds[50]["name"] for fds in jobs.held()[1:]] == ["/dev/zero"] * 100
    assert jobs.gaps() == []


def test_small_stacks(jobs, isolated):
    used = jobs.succeeds("small_stacks", prefix=isolated).split()
    assert len(used) == 2
    assert max(map(int, used)) < MOST_STACK
    assert jobs.calls()["shm_open"] == 2


def test_cancelled_threads(jobs):
    jobs.succeeds("cancelled_threads")
    assert names(jobs.held()[0]) == ["after"]
    assert jobs.calls()["dup"] == 300
    assert jobs.gaps() == []


@pytest.mark.parametrize(("count", "number"), [(8, 63), (20, 63), (20, 4000), (900, 1023)])
def test_a_child_inherits_the_fds_that_the_kernel_has(jobs, count, number):
    jobs.succeeds("forks_with_fds", count, number)
    assert set(jobs.held()[1]) == {*range(3 + count), number} - {10}


def test_closing_a_memory_stream_releases_no_fd(jobs):
    jobs.succeeds("memory_stream")
    assert names(jobs.held()[0]) == ["kept"]


@pytest.mark.parametrize("way", ["forkpty", "login_tty", "daemon"])
def test_glibc_replaces_the_standard_fds(jobs, way):
    jobs.succeeds("redirects_itself", way)
    child = jobs.held()[-1]
    assert sorted(child) == [0, 1, 2, 3, 4]
    assert [child[fd]["inherited"] for fd in (0, 1, 2, 4)] == [False, False, False, True]
    assert {process["end"]["how"] for process in jobs.tracer.report()["processes"]} == {"exited"}


def test_interpreter_is_not_judged_while_half_loaded(jobs):
    library = Path(sysconfig.get_config_var("LIBDIR"), sysconfig.get_config_var("INSTSONAME"))
    if ".so" not in library.name or not library.exists():
        pytest.skip("no shared libpython")
    jobs.succeeds("python_loaded_late", library)
    (kept,) = [item for item in jobs.held()[0].values() if item["name"] == "kept"]
    assert (kept["site"]["file"], kept["site"]["line"]) == ("<string>", 2)
