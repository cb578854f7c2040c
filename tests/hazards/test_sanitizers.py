"""A sanitized program starts, finds its own bugs, and finds none of the tracer's."""

import functools
import shutil
import subprocess

import pytest
from hazard_checks import HERE, assert_opened_at

from tracing import ROOT

SOURCE = "sanitized/has_bugs.c"
# GCC links the runtime as a library, behind the hooks. Clang puts it in the program, ahead of them.
COMPILERS = ["gcc", "clang"]
FINDS = {
    "address": [("overflow", "heap-buffer-overflow"), ("leak", "leaks"), ("bus", "BUS on")],
    "leak": [("leak", "leaks")],
    "thread": [("race", "data race")],
    "undefined": [("undefined", "signed integer overflow")],
}
# ThreadSanitizer's fixed layout does not fit the wider randomisation of newer kernels.
FIXED_LAYOUT = ["setarch", "-R"]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    @functools.cache
    def build(compiler, sanitizer, *options):
        if not shutil.which(compiler):
            pytest.skip(f"no {compiler}")
        program = tmp_path_factory.mktemp("sanitized") / "has_bugs"
        command = [
            compiler,
            f"-fsanitize={sanitizer}",
            "-g",
            "-D_GNU_SOURCE",
            f"-I{ROOT}",
            *options,
        ]
        subprocess.run([*command, HERE / SOURCE, "-o", program, "-pthread", "-ldl"], check=True)
        return program

    return build


@pytest.mark.parametrize("sanitizer", FINDS)
@pytest.mark.parametrize("compiler", COMPILERS)
def test_it_finds_its_own_bugs_and_no_others(jobs, built, compiler, sanitizer):
    program = built(compiler, sanitizer)
    jobs.succeeds(program, "none", prefix=FIXED_LAYOUT, GPUTRACE_HEAP="all")
    assert_opened_at(jobs.held()[0], "/dev/zero", SOURCE)
    for bug, words in FINDS[sanitizer]:
        plain = jobs.untraced(program, bug, prefix=FIXED_LAYOUT)
        traced = jobs.traced(program, bug, prefix=FIXED_LAYOUT)
        assert traced.returncode == plain.returncode
        assert words in traced.stderr
        assert ("MakeBlock" in traced.stderr) == ("MakeBlock" in plain.stderr)
        assert ("in Leak" in traced.stderr) == ("in Leak" in plain.stderr)


@pytest.mark.parametrize("mode", ["run", "preload"])
def test_as_the_child_of_a_shell(jobs, built, mode):
    job = ["sh", "-c", '"$0" none && echo done', built("gcc", "address")]
    result = jobs.tracer.trace(*job, mode=mode, prefix=FIXED_LAYOUT)
    assert (result.returncode, result.stdout) == (0, "done\n"), result.stderr
    assert any("left to the program's sanitizer" in gap for gap in jobs.gaps())


def test_dormant(jobs, built):
    jobs.succeeds(built("gcc", "address"), "none", prefix=FIXED_LAYOUT, GPUTRACE_START="dormant")


def test_the_users_options_hold(jobs, built):
    program = built("gcc", "address", "-DOWN_OPTIONS")
    assert jobs.traced(program, "overflow", prefix=FIXED_LAYOUT).returncode == 42
    options = {"ASAN_OPTIONS": "exitcode=43", "prefix": FIXED_LAYOUT}
    assert jobs.traced(program, "overflow", **options).returncode == 43


def test_another_preloaded_library_is_still_refused(jobs, built):
    preload = f"{jobs.tracer.library} {jobs.programs / 'libfirst_plugin.so'}"
    result = jobs.traced(built("gcc", "address"), "none", LD_PRELOAD=preload)
    assert "does not come first" in result.stderr


@pytest.mark.parametrize("sanitizer", ["address", "thread"])
@pytest.mark.parametrize("compiler", COMPILERS)
def test_its_handler_does_not_get_the_traces_faults(jobs, built, compiler, sanitizer):
    result = jobs.traced(built(compiler, sanitizer), "truncated", prefix=FIXED_LAYOUT)
    assert result.returncode == 0, result.stderr
    assert "someone truncated" in result.stderr
