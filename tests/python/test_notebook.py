"""`%load_ext gputrace`, in a real kernel."""

import html
import json
import re
import subprocess
import sys

import pytest

from python_tools import TOOLS, as_if_installed, run_notebook
from tracing import ROOT

# A seccomp filter under which the process, and all that it starts, get EPERM from ptrace.
FORBID_PTRACE = """
    import ctypes, os, resource, struct, gputrace
    libc = ctypes.CDLL(None, use_errno=True)
    rules = [(0x20, 0, 0, 0), (0x15, 0, 1, 101), (6, 0, 0, 0x50001), (6, 0, 0, 0x7FFF0000)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
    program = struct.pack("HP", len(rules), ctypes.addressof(code))
    print(libc.prctl(38, 1, 0, 0, 0), libc.prctl(22, 2, program, 0, 0), libc.ptrace(16, 0, 0, 0))
    print(os.strerror(ctypes.get_errno()))
"""
IS_TRACED = """
    import os
    try:
        print(bool(os.confstr(0x67707574)))
    except OSError:
        print(False)
"""
# Yama is not on every machine. This notes whom the kernel would have it allow.
NOTE_PTRACER = """
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>
int prctl(int option, long a, long b, long c, long d) {
  static FILE* log;  // It stays open, as later no fd may be left.
  if (option == 0x59616d61 && !log) log = fopen("ptracers", "ae");
  if (option == 0x59616d61 && log) fprintf(log, "%ld\\n", a), fflush(log);
  return syscall(SYS_prctl, option, a, b, c, d);
}
"""

CELLS = {
    "forbid ptrace": FORBID_PTRACE,
    "report before": "gputrace.report()",
    "unwritable": "os.environ['GPUTRACE_DIR'], runs = '/proc/runs', os.environ['GPUTRACE_DIR']",
    "refused": "%load_ext gputrace",
    "writable": "os.environ['GPUTRACE_DIR'] = runs; environment = dict(os.environ)",
    "load": "%load_ext gputrace",
    "unharmed": """
        import psutil
        print(psutil.Process().children(), environment == os.environ)
        monitor = int(open("ptracers").read().split()[-1])
        print(psutil.Process(monitor).cmdline()[1:] == ["attach", str(os.getpid())])
    """,
    # As the stop button does it.
    "interrupt": "import signal, threading; os.killpg(0, signal.SIGINT); threading.Event().wait()",
    "healthy": "%gputrace",
    "ordinary error": "open('/nonexistent')",
    "raised by hand": "raise MemoryError('not really')",
    "leak": """
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        logs = []
        def log():
            logs.append(open("<b>&.log", "w"))
    """,
    "fds": "while True: log()",
    "report at the limit": "%gputrace",
    "typed": "print(gputrace.report().findings[0].keeper.path)",
    "page at the limit": "%gputrace --format html",
    "long text": "%gputrace fds --all --format json",
    "keepers": "%gputrace keepers",
    "ptracers": """
        logs.clear()
        print(open("ptracers").read().split()[-2:] == [str(os.getpid()), str(monitor)])
    """,
    "page": "%gputrace --format html",
    "raised by hand later": "raise OSError(24, 'Too many open files')",
    "fds again": """
        pipes = []
        while True: pipes.append(os.pipe())
    """,
    "close": "for pair in pipes: os.close(pair[0]), os.close(pair[1])",
    "shm": """
        for number in range(100):
            with open(f"/dev/shm/batch-{number}", "wb") as batch:
                os.posix_fallocate(batch.fileno(), 0, 1 << 20)
    """,
    "memory": """
        room = psutil.Process().memory_info().vms + (512 << 20)
        resource.setrlimit(resource.RLIMIT_AS, (room, resource.RLIM_INFINITY))
        blocks = []
        while True: blocks.append(bytes(64 << 20))
    """,
    "free": "blocks.clear(); resource.setrlimit(resource.RLIMIT_AS, (-1, -1))",
    "bad option": "%gputrace --nonsense",
    "bad trace": "%gputrace nowhere",
    "unload": "%unload_ext gputrace",
    "traced after": IS_TRACED,
    "magic after": "%gputrace",
    "error after": "raise MemoryError",
    "load again": "%load_ext gputrace",
    "traced again": IS_TRACED,
}


@pytest.fixture(scope="module")
def session(new_tracer, isolated):
    tracer = new_tracer()
    shim = tracer.folder.parent / "note_ptracer.so"
    compiler = ["cc", "-shared", "-fPIC", "-xc", "-o", shim, "-"]
    subprocess.run(compiler, input=NOTE_PTRACER, text=True, check=True)
    kernel = ["env", f"LD_PRELOAD={shim}", sys.executable]
    settings = as_if_installed(tracer)
    return tracer, run_notebook(tracer, isolated, CELLS, kernel, SHM="size=8m", **settings)


@pytest.fixture(scope="module")
def cells(session):
    return session[1]


def number(name):
    return list(CELLS).index(name) + 1


def test_it_starts_where_ptrace_is_forbidden(cells):
    assert cells["forbid ptrace"].text() == "0 0 -1\nOperation not permitted\n"
    assert "this process is not being traced" in cells["report before"].text("error")
    assert "gputrace is recording from now on" in cells["load"].text()


def test_a_refusal_names_its_cause(cells):
    said = cells["refused"].text("stderr")
    assert "cannot write in /proc/runs" in said and "GPUTRACE_DIR" in said


def test_the_kernel_gains_no_child_and_lets_only_the_monitor_read_it(cells):
    assert cells["unharmed"].text() == "[] True\nTrue\n"
    assert cells["ptracers"].text() == "True\n"


def test_tracing_outlasts_an_interrupt(cells):
    assert cells["interrupt"].text("error").startswith("KeyboardInterrupt")
    assert cells["interrupt"].below_traceback() == ""
    assert "No findings so far" in cells["healthy"].text()


def test_an_ordinary_error_gets_no_verdict(cells):
    assert cells["ordinary error"].below_traceback() == ""


@pytest.mark.parametrize("name", ["raised by hand", "raised by hand later"])
def test_an_error_with_no_shortage_gets_no_other_cells_verdict(cells, name):
    said = cells[name].below_traceback()
    assert said.startswith(f"gputrace saw nothing run out in cell {number(name)}.")


def test_the_verdict_at_the_fd_limit(cells):
    said = cells["fds"].below_traceback()
    assert "Too many open files" in cells["fds"].text("error")
    assert "Out of file descriptors" in said and "`logs`" in said and "Fix:" in said
    assert f"cell {number('leak')}, line 4" in said and f"in cell {number('fds')}" in said
    assert said.startswith("ERROR  ") and "recovered" not in said and "Trace:" not in said


def test_a_second_failure_gets_its_own_verdict(cells):
    said = cells["fds again"].below_traceback()
    assert "Out of file descriptors" in said and "os.pipe()" in said and "`logs`" not in said


def test_the_verdict_on_full_shared_memory(cells):
    said = cells["shm"].below_traceback()
    assert "No space left" in cells["shm"].text("error")
    assert "/dev/shm" in said and "Fix:" in said and "file descriptors" not in said


def test_the_verdict_on_a_memory_error(cells):
    said = cells["memory"].below_traceback()
    assert cells["memory"].text("error").startswith("MemoryError")
    assert "address space" in said and "blocks.append" in said


def test_reports_work_at_the_fd_limit(cells):
    assert "Out of file descriptors" in cells["report at the limit"].text()
    assert "too few fds left to show a page" in cells["page at the limit"].text("stderr")
    assert len(cells["long text"].text()) > 1 << 16 and json.loads(cells["long text"].text())
    assert cells["typed"].text() == "logs\n"
    assert re.search(r"^ *logs +a list of \d+ ", cells["keepers"].text(), re.M)


def test_the_page_is_sealed_in_its_frame(cells):
    frame = re.fullmatch(
        r'<iframe ([^<>]*) srcdoc="([^<>"]*)"></iframe>', cells["page"].text("text/html")
    )
    assert 'sandbox="allow-scripts"' in frame[1]
    page = html.unescape(frame[2])
    assert "Out of file descriptors" in page and "<b>&.log" not in page


def test_bad_arguments_are_named(cells):
    assert "--nonsense" in cells["bad option"].text("stderr")
    assert "nowhere" in cells["bad trace"].text("stderr")


def test_unloading_stops_it_until_it_is_loaded_again(session):
    tracer, cells = session
    assert cells["traced after"].text() == "False\n"
    assert "`%gputrace` not found" in cells["magic after"].text("stderr")
    assert cells["error after"].below_traceback() == ""
    assert cells["traced again"].text() == "True\n"
    runs = [re.search(r"into (\S+)\. ", cells[name].text())[1] for name in ("load", "load again")]
    assert sorted(runs) == sorted(map(str, tracer.folder.glob("[0-9]*")))
    assert tracer.report("calls", runs[0])["processes"][0]["end"]["how"] == "disarmed"


@pytest.mark.parametrize("start", ["", pytest.param("dormant", marks=pytest.mark.full)])
def test_a_kernel_that_has_the_library(tracer, isolated, start):
    """One that is recording is joined, and goes on. A dormant one is armed."""
    kernel = ["env", f"LD_PRELOAD={tracer.library}", f"GPUTRACE_START={start}", sys.executable]
    code = {
        "load": "%load_ext gputrace",
        "first error": """
            import os, resource
            resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
            logs = []
            while True:
                logs.append(open(os.devnull))
        """,
        "report": "logs.clear()\n%gputrace calls",
        "unload": "%unload_ext gputrace",
        "traced": IS_TRACED,
    }
    # The command is not on PATH, and so is the one beside the library.
    cells = run_notebook(tracer, isolated, code, kernel, PYTHONPATH=ROOT / "python")
    assert ("from now on" if start else "recording already") in cells["load"].text()
    # IPython has yet to import what formats a traceback, and has no fd for that.
    assert "Too many open files" in cells["first error"].text("error")
    assert "`logs`" in cells["first error"].below_traceback()
    (run,) = tracer.folder.glob("[0-9]*")
    assert run.name in cells["report"].text()
    assert cells["traced"].text() == f"{not start}\n"


def test_the_verdict_on_a_gpu_that_is_full(tracer, isolated, build_dir, torch_python):
    simulator = [*isolated, ROOT / "tests/simulator/run", "--build", build_dir, "--memory", "1G"]
    code = {
        "before": "import torch; seen = []",
        "load": "%load_ext gputrace",
        "leak": """
            while True:
                seen.append(torch.empty(4 << 20, device="cuda"))
        """,
        "caught": """
            seen.clear()
            try:
                torch.empty(1 << 40, device="cuda")
            except torch.OutOfMemoryError:
                batch = torch.empty(1 << 20, device="cuda")
        """,
        "too large": "torch.empty(1 << 38, device='cuda')",
        "load late": "%reload_ext gputrace",
    }
    cells = run_notebook(tracer, simulator, code, [torch_python], **as_if_installed(tracer, TOOLS))
    assert "GPU memory from before now" not in cells["load"].text()
    assert "GPU memory from before now" in cells["load late"].text()
    assert cells["leak"].text("error").startswith("OutOfMemoryError")
    said = cells["leak"].below_traceback()
    assert "out of memory" in said and "`seen`" in said and "cell 3, line 2" in said
    assert cells["caught"].shown == []
    said = cells["too large"].below_traceback()
    assert "could not get 1 TiB" in said and "cell 5, line 1   torch.empty(1 << 38" in said


def test_what_it_held_before_the_load_is_not_blamed_on_others(
    tracer, isolated, build_dir, torch_python
):
    simulator = [*isolated, ROOT / "tests/simulator/run", "--build", build_dir, "--memory", "1G"]
    code = {
        "before": "import torch; seen = [torch.empty(100 << 20, device='cuda')]",
        "load": "%load_ext gputrace",
        "leak": "while True: seen.append(torch.empty(4 << 20, device='cuda'))",
    }
    cells = run_notebook(tracer, simulator, code, [torch_python], **as_if_installed(tracer, TOOLS))
    said = cells["leak"].below_traceback()
    assert "out of memory" in said and "before the attach" in said and "from its start" in said
    assert "other processes" not in said and "nvidia-smi" not in said
