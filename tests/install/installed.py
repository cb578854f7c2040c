"""What must hold of gputrace however it was installed."""

import json
import os
import shutil
import sys
from pathlib import Path

from python_tools import run_notebook, run_pytest
from tracing import EXAMPLES, Tracer, assert_culprit, only_alarm
from waiting import await_monitor

# What a job inherits, as the kernel sees it.
INHERITANCE = (
    "grep ^Sig[IB] /proc/self/status; echo $LC_CTYPE:$LD_LIBRARY_PATH; cat /proc/self/maps"
)


def tracer_of(command, tmp_path):
    """A tracer with the library that the command itself names."""
    tracer = Tracer(command, None, tmp_path / "runs")
    result = tracer.gputrace("lib")
    assert result.returncode == 0, result.stderr
    tracer.library = Path(result.stdout.strip())
    return tracer


def assert_diagnoses_the_example(command, prefix, tmp_path):
    tracer = tracer_of(command, tmp_path)
    assert tracer.library.is_relative_to(prefix)
    example = shutil.copy(EXAMPLES / "fd_leak.py", tmp_path)
    for mode in "run", "preload":
        tracer.folder = tmp_path / mode
        result = tracer.trace(sys.executable, example, mode=mode)
        assert result.returncode == 1 and "Too many open files" in result.stderr
        await_monitor(tracer)
        report = tracer.report()
        assert report["gaps"] == []
        finding = only_alarm(report, "fd-exhaustion", "leak")
        assert_culprit(finding["holders"][0]["site"], example)


def assert_doctor_is_content(command, tmp_path):
    result = tracer_of(command, tmp_path).gputrace(
        "doctor", "--format=json", "--python", sys.executable
    )
    checks = {check["name"]: check["status"] for check in json.loads(result.stdout)["checks"]}
    assert [checks[name] for name in ("library", "python", "monitor")] == ["ok"] * 3, result.stdout


def assert_job_inherits_nothing(launch, tracer, **settings):
    """`launch` starts the command. The job must gain libgputrace.so, and nothing else."""
    environment = {
        name: value
        for name, value in tracer.environment(**settings).items()
        if name in settings or not name.startswith(("LC_", "LANG"))
    }
    job = ["sh", "-c", INHERITANCE]
    plain = tracer.call(job, environment).stdout.splitlines()
    traced = tracer.call([*launch, "run", "--", *job], environment).stdout.splitlines()
    assert plain[1].startswith("SigIgn") and traced[:3] == plain[:3]

    def libraries(lines):
        return {line.split()[-1] for line in lines if ".so" in os.path.basename(line)}

    assert libraries(traced) - libraries(plain) == {str(tracer.library)}


def assert_module_marks(tracer, python, **settings):
    code = "import gputrace; gputrace.mark('installed 1'); print(gputrace.__file__)"
    result = tracer.trace(python, "-c", code, env=settings)
    assert result.returncode == 0, result.stderr
    assert "installed 1" in json.dumps(tracer.records())
    assert os.path.exists(os.path.join(os.path.dirname(result.stdout), "py.typed"))


def assert_extension_explains_a_cell(tracer, python, isolated, **settings):
    """`python` has ipykernel. Its bin/ is not on PATH, as for a kernel of another environment."""
    code = {
        "load": "%load_ext gputrace",
        "leak": """
            import os, resource, gputrace
            resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
            logs = []
            while True:
                logs.append(open(os.devnull))
        """,
        "report": "%gputrace",
        "typed": "print(gputrace.report().findings[0].keeper.path)",
        "library": "logs.clear(); print(open('/proc/self/maps').read())",
    }
    cells = run_notebook(tracer, isolated, code, [python], **settings)
    assert "gputrace is recording from now on" in cells["load"].text(), cells["load"]
    for said in cells["leak"].below_traceback(), cells["report"].text():
        assert "Out of file descriptors" in said and "`logs`" in said, said
    assert cells["typed"].text() == "logs\n"
    assert str(tracer.library) in cells["library"].text()


def assert_plugin_fails_a_leak(tracer, python, *options, **settings):
    """`python` has pytest."""
    source = """
        import os
        FILES = []
        def test_leaks():
            FILES.append(open(os.devnull))
        def test_closes():
            open(os.devnull).close()
    """
    plain = run_pytest(tracer, source, *options, python=[python], **settings)
    assert plain.status == 0, plain.output
    asked = run_pytest(tracer, source, *options, "--gputrace-leaks", python=[python], **settings)
    assert asked.status == 1 and asked.problems["test_closes"] == "", asked.output
    assert "kept by `test_sample.FILES`" in asked.problems["test_leaks"]
    assert "Opened at test_sample.py:5" in asked.problems["test_leaks"]
