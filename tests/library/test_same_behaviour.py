"""A traced program gets the results that an untraced one gets."""

import errno
import mmap
import platform
import signal
import subprocess
from pathlib import Path

import pytest

PIPELINE = "seq 2000 | sort -r | (exec 5>&1; tee /dev/null >&5) | head -n 3; (exit 3); echo $?"
GIT = """
    set -e; rm -rf repository; git init -q -b main repository; cd repository
    seq 1000 >numbers; git add numbers
    git -c user.name=a -c user.email=a@example.com commit -q -m first; git gc -q; git rev-parse HEAD
"""
GCC = """
    set -e; echo 'int puts(const char*); int main(void) { puts("built"); }' >hello.c
    cc -O1 hello.c -o hello; ./hello; cksum hello
"""


def system_library(name):
    command = ["cc", f"-print-file-name={name}"]
    path = Path(subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip())
    if not path.is_absolute():
        pytest.skip(f"no {name}")
    return path


def test_results_errno_and_fd_numbers(jobs, isolated):
    assert f"OpenNull(): 3 {errno.EDOM}" in jobs.unchanged("errno_kept", prefix=isolated)


def test_symbol_lookups_and_dlerror(jobs):
    assert jobs.unchanged("symbol_lookups").splitlines()[:4] == [
        "next from the program: 1",
        "next from a library: 2",
        "local from outside: 0",
        "local from inside: 3",
    ]


@pytest.mark.parametrize("monitor", ["off", "on"])
def test_no_fd_thread_signal_or_child_is_left_and_no_handler_but_one(jobs, monitor):
    plain = jobs.untraced("process_state").stdout
    none, bus = (f"SigCgt:\t{bits:016x}" for bits in (0, 1 << signal.SIGBUS - 1))
    assert none in plain
    assert jobs.succeeds("process_state", GPUTRACE_MONITOR=monitor) == plain.replace(none, bus)


@pytest.mark.parametrize("way", ["return", "exit", "_exit", "_Exit", "quick_exit", "exit_group"])
def test_exit_status_is_kept_and_recorded(jobs, way):
    assert jobs.traced("ends_by", way).returncode == 7
    (process,) = jobs.tracer.report()["processes"]
    assert (process["end"]["how"], process["end"]["status"]) == ("exited", 7)


def test_death_by_signal_is_kept(jobs):
    assert jobs.traced("ends_by", "signal").returncode == -signal.SIGTERM


@pytest.mark.skipif(platform.machine() != "x86_64", reason="elsewhere it has one version")
def test_each_version_of_posix_spawn_keeps_its_meaning(jobs):
    assert jobs.unchanged("old_posix_spawn").split() == ["0", "0", *[str(errno.ENOEXEC)] * 2]
    assert jobs.calls()["posix_spawn"] == 1


def test_auxiliary_vector_still_follows_the_environment(jobs):
    assert jobs.unchanged("auxiliary_vector") == f"{mmap.PAGESIZE}\n"


@pytest.mark.parametrize("scope", ["local", "global"])
def test_two_versions_of_cudnn_each_get_their_own_callers(jobs, scope):
    output = jobs.unchanged("two_cudnns", scope, LD_LIBRARY_PATH=jobs.programs)
    assert output.split() == ["8", "9", "8", "9"]
    calls = jobs.calls()
    assert (calls["cudnnCreateTensorDescriptor"], calls["cudnnDestroyTensorDescriptor"]) == (4, 2)


@pytest.mark.parametrize("order", ["{tracer} {allocator}", "{allocator} {tracer}"])
@pytest.mark.parametrize("allocator", ["libjemalloc.so.2", "libc_malloc_debug.so.0"])
def test_another_allocator_is_preloaded_too(jobs, allocator, order):
    library = system_library(allocator)
    alone = jobs.untraced("allocates", LD_PRELOAD=library, MALLOC_CHECK_=3).stdout
    assert alone != jobs.untraced("allocates").stdout
    preload = order.format(tracer=jobs.tracer.library, allocator=library)
    assert jobs.succeeds("allocates", LD_PRELOAD=preload, MALLOC_CHECK_=3) == alone
    assert jobs.calls()["fork"] == 1


@pytest.mark.parametrize("script", [PIPELINE, GIT, GCC], ids=["pipeline", "git", "gcc"])
def test_ordinary_tools(jobs, script):
    date = "2020-01-01T00:00:00Z"
    settings = {
        "GIT_AUTHOR_DATE": date,
        "GIT_COMMITTER_DATE": date,
        "GIT_CONFIG_GLOBAL": "/dev/null",
    }
    assert jobs.unchanged("bash", "-c", script, **settings) != ""
    assert len(jobs.tracer.report()["processes"]) > 3
    assert jobs.gaps() == []
