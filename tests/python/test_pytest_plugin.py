"""The plugin, in a real pytest that finds it by its entry point."""

import ast
import sys

import pytest

from python_tools import TOOLS, as_if_installed, run_pytest, suite
from tracing import ROOT, alarms

# No thread of the suites ends by itself, so none needs time.
INI = "gputrace_leaks_ignore = known-*\ngputrace_leaks_wait = 0"

TWO_LEAKS = """
    import os, sys, threading, pytest
    FILES = []
    START = threading.Thread.start

    @pytest.mark.gputrace_leaks
    def test_marked():
        FILES.append(open(os.devnull))

    def test_plain():
        FILES.append(open(os.devnull))
"""


def cases(name):
    """Each test's name, and the parts of its docstring."""
    functions = [n for n in ast.walk(ast.parse(suite(name))) if isinstance(n, ast.FunctionDef)]
    tests = [function for function in functions if function.name.startswith("test_")]
    return {test.name: (ast.get_docstring(test) or "").split(" | ") for test in tests}


def check(run, name, words):
    problem = run.problems[name]
    if name.startswith("test_leaks"):
        assert problem.startswith("gputrace: the test leaked"), problem
        assert [part for part in words if not part or part not in problem] == [], problem
    elif name.startswith("test_fails"):
        assert "ValueError" in problem and "gputrace" not in problem
    else:
        assert problem == ""


def run_handles(tracer, *options, **more):
    settings = as_if_installed(tracer)
    return run_pytest(
        tracer, suite("handles.py"), "--gputrace-leaks", *options, ini=INI, **settings, **more
    )


@pytest.fixture(scope="module")
def handles(new_tracer):
    tracer = new_tracer()
    return tracer, run_handles(tracer)


@pytest.mark.parametrize("name", cases("handles.py"))
def test_fds_and_threads(handles, name):
    check(handles[1], name, cases("handles.py")[name])


def test_it_fails_the_run_and_leaves_no_trace(handles):
    tracer, run = handles
    assert run.status == 1 and "kept by `test_sample.FILES`" in run.output
    assert not tracer.folder.exists()
    assert list(tracer.folder.parent.glob("temporary/gputrace*")) == []


def test_tensors(tracer, build_dir, isolated, torch_python):
    simulator = [*isolated, ROOT / "tests/simulator/run", "--build", build_dir, torch_python]
    settings = as_if_installed(tracer, TOOLS)
    source = suite("tensors.py")
    run = run_pytest(tracer, source, "--gputrace-leaks", python=simulator, **settings)
    assert run.problems.keys() == cases("tensors.py").keys(), run.output
    for name, words in cases("tensors.py").items():
        check(run, name, words)


def test_it_changes_nothing_unless_asked(tracer):
    source = """
        import os, pathlib, sys, threading

        def test_plain():
            os.pipe()
            assert "libgputrace" not in pathlib.Path("/proc/self/maps").read_text()
            assert not hasattr(threading.Thread.start, "__wrapped__")
            loaded = {name for name in sys.modules if name.startswith("gputrace")}
            assert loaded == {"gputrace", "gputrace.pytest_plugin"}
    """
    # As from a notebook: pytest warns of a plugin's package that has been imported already.
    launch = [sys.executable, "-c", "import gputrace, pytest, sys; exit(pytest.main(sys.argv[3:]))"]
    run = run_pytest(tracer, source, "-Werror", python=launch, **as_if_installed(tracer))
    assert (run.status, run.problems) == (0, {"test_plain": ""}), run.output
    assert "gputrace" in run.output.partition("plugins:")[2].splitlines()[0]


def test_a_marker_asks_for_its_own_test_alone(tracer):
    source = f"""{TWO_LEAKS}
        assert threading.Thread.start is START
        with pytest.raises(OSError):
            os.confstr(0x67707574)  # It is no longer traced.

    @pytest.mark.gputrace_leaks(tensor=False)
    def test_mistyped():
        pass

    @pytest.mark.gputrace_leaks
    def test_marked_later():
        os.pipe()
    """
    run = run_pytest(tracer, source, **as_if_installed(tracer))
    assert "kept by `test_sample.FILES`" in run.problems["test_marked"]
    assert run.problems["test_plain"] == ""
    assert "gputrace_leaks takes False, or tensors=" in run.problems["test_mistyped"]
    assert "not tensor=False" in run.problems["test_mistyped"]
    assert "leaked 2 fds" in run.problems["test_marked_later"]


def test_the_ini_option_under_xdist(tracer):
    source = f"{TWO_LEAKS}\n    def test_clean():\n        pass"
    run = run_pytest(tracer, source, "-n2", ini="gputrace_leaks = true", **as_if_installed(tracer))
    leaked = {name for name, text in run.problems.items() if "`test_sample.FILES`" in text}
    assert leaked == {"test_marked", "test_plain"} and run.problems["test_clean"] == ""
    assert run.status == 1


def test_it_joins_a_run_that_is_traced(tracer):
    launch = [tracer.command, "run", "--", sys.executable]
    run = run_pytest(tracer, TWO_LEAKS, python=launch, **as_if_installed(tracer))
    assert "Opened at test_sample.py:8" in run.problems["test_marked"]
    report = tracer.report()
    assert alarms(report) == [] and report["processes"][0]["end"]["how"] == "exited"


def test_an_installed_package_can_be_the_users_own(tracer):
    source = "import vendor\ndef test_it():\n    vendor.compute()"
    ini = f"{INI}\ngputrace_leaks_packages = vendor"
    run = run_pytest(tracer, source, "--gputrace-leaks", ini=ini, **as_if_installed(tracer))
    assert 'kept by `vendor._shared["log"]`' in run.problems["test_it"]


def test_a_check_that_cannot_be_made_does_not_pass(tracer):
    settings = {**as_if_installed(tracer), "PATH": "/nonexistent"}
    run = run_pytest(tracer, TWO_LEAKS, **settings)
    assert "neither installed with this module nor on PATH" in run.problems["test_marked"]
    assert run.problems["test_plain"] == ""


def test_a_bad_wait_is_refused(tracer):
    ini = "gputrace_leaks = true\ngputrace_leaks_wait = soon"
    run = run_pytest(tracer, TWO_LEAKS, ini=ini, **as_if_installed(tracer))
    assert run.status == 4 and "takes a number of seconds, not 'soon'" in run.output


@pytest.mark.full
def test_on_every_python(tracer, any_python, tmp_path):
    """Each gets the newest pytest that it can run."""
    for command in (
        [any_python, "-m", "venv", tmp_path / "venv"],
        [tmp_path / "venv/bin/python", "-m", "pip", "install", "pytest"],
    ):
        result = tracer.call(command)
        assert result.returncode == 0, result.stderr
    run = run_handles(tracer, python=[tmp_path / "venv/bin/python"])
    for name, words in cases("handles.py").items():
        check(run, name, words)
