"""What an attach records, for how long and of whom: injected, and armed from dormancy."""

import os
import signal
import sys
from pathlib import Path

import pytest
from attaching import DEADLINE, line_of, maps_of, python, status_of

from tracing import alarms, only_alarm
from waiting import eventually


@pytest.fixture(params=[False, True], ids=["injected", "dormant"])
def dormant(request):
    return request.param


@pytest.fixture
def job(bench, dormant):
    return bench.target(*python("obeys.py"), dormant=dormant)


@pytest.fixture
def attach(bench, job, dormant):
    """Attaches to the job; to a dormant one, with no ptrace."""
    prefix = bench.without_ptrace() if dormant else ()
    return lambda *arguments: bench.attach(job.pid, *arguments, prefix=prefix)


def planted(bench, run):
    return [name for name in bench.opened(run) if name.startswith("planted")]


def footprint(pid, also_caught=0):
    fields = [status_of(pid, field) for field in ("Threads", "SigBlk", "TracerPid")]
    caught = int(status_of(pid, "SigCgt"), 16) | also_caught
    return sorted(os.listdir(f"/proc/{pid}/fd")), fields, caught


def test_a_dormant_job_leaves_no_trace(bench, tmp_path):
    plain = bench.target(*python("obeys.py"))
    job = bench.target(*python("obeys.py"), dormant=True)
    job.ask("subprocess.run(['true']), os.waitpid(forked(lambda: open('/dev/null')), 0)")
    assert footprint(job.pid) == footprint(plain.pid)
    assert job.ask("[name for name in os.environ if name == 'GPUTRACE_RUN']") == "[]"
    (segment,) = [line.split()[4] for line in maps_of(job.pid).splitlines() if "/SYSV" in line]
    job.finish()
    assert list(tmp_path.iterdir()) == []
    listed = Path("/proc/sysvipc/shm").read_text().splitlines()
    assert segment not in [line.split()[1] for line in listed]


def test_each_attach_records_its_own_stretch(bench, job, attach):
    before = footprint(job.pid)
    during = footprint(job.pid, also_caught=1 << signal.SIGBUS - 1)
    for number in range(2):
        job.ask("touch('planted-between')")
        session = attach()
        job.ask(f"touch('planted-{number}')")
        assert footprint(job.pid) == during
        report = session.stop()
        job.ask("touch('planted-after')")
        assert footprint(job.pid) == before
        assert planted(bench, session.run) == [f"planted-{number}"]
        assert [process["end"]["how"] for process in report["processes"]] == ["disarmed"]
        assert report["processes"][0]["command"][1:3] == ["-S", "-u"]
        assert alarms(report) == []
        assert str(bench.tracer.folder) not in maps_of(job.pid)
    job.finish()


def test_a_killed_command_disarms(bench, job, attach):
    session = attach()
    job.ask("touch('planted-during')")
    session.kill()
    session.wait()
    job.ask("touch('planted-after')")
    assert planted(bench, session.run) == ["planted-during"]
    assert bench.tracer.report()["processes"][0]["end"]["how"] == "disarmed"
    again = attach()
    job.ask("touch('planted-again')")
    again.stop()
    assert planted(bench, again.run) == ["planted-again"]


def test_a_duration_ends_it(bench, job, dormant):
    for _ in range(2):  # An idle process gives its baseline, unless that would take ptrace.
        session = bench.begin_attach(job.pid, "--duration", 0.05)
        if dormant:
            assert "made no hooked call" in bench.refusal(session)
            assert not bench.tracer.folder.exists()
        else:
            assert session.report()["resources"][0]["inherited"] >= 3
    job.finish()


def test_what_predates_it_is_labelled(bench, job, attach):
    job.ask("(kept := [open('/dev/zero') for _ in range(40)]) and 0")
    job.ask("os.ftruncate((fd := os.open('mapped', os.O_CREAT | os.O_RDWR)), 8192)")
    job.ask("(mapped := mmap.mmap(fd, 8192))")
    job.ask("(resource := __import__('resource')).setrlimit(resource.RLIMIT_NOFILE, (50, 50))")
    session = attach()
    job.ask("touch('planted')")
    fds, mappings = (bench.tracer.report(of, "--all")["items"] for of in ("fds", "oom"))
    assert [item["before_attach"] for item in fds] == [True] * len(
        os.listdir(f"/proc/{job.pid}/fd")
    )
    (mapping,) = [item for item in mappings if item["name"].endswith("/mapped")]
    assert (mapping["bytes"], mapping["before_attach"]) == (8192, True)
    job.tell("[open('/dev/null') for _ in range(20)]")
    finding = only_alarm(session.report(), "fd-exhaustion", "leak")
    assert (finding["holders"][0]["owner"], finding["holders"][0]["example"]) == (
        "before-attach",
        "/dev/zero",
    )
    assert "predate the attach" in bench.tracer.gputrace("report").stdout


def test_children_are_followed(bench, job, attach, tmp_path):
    session = attach()
    job.ask("os.waitpid(forked(lambda: touch('planted-fork')), 0)")
    job.ask("subprocess.run(['/bin/sh', '-c', 'touch planted-grandchild; :'], env={})")
    job.ask("os.waitpid(os.posix_spawnp('touch', ['touch', 'planted-spawn'], os.environ), 0)")
    job.ask("os.waitpid(forked(lambda: os.execv('/bin/touch', ['touch', 'planted-execv'])), 0)")
    job.ask("(cat := subprocess.Popen(['xargs', '-n1', 'touch'], stdin=subprocess.PIPE))")
    report = session.stop()
    job.ask("cat.communicate(b'planted-after')")
    assert (tmp_path / "planted-after").exists()
    assert planted(bench, session.run) == [
        f"planted-{way}" for way in ("fork", "grandchild", "spawn", "execv")
    ]
    assert alarms(report) == []
    assert job.ask("subprocess.check_output(['env']).count(b'GPUTRACE_ATTACH')") == "0"
    job.finish()


@pytest.mark.parametrize("children", [False, True])
def test_children_that_exist_are_traced_on_request(bench, job, attach, children):
    job.ask("(pipe := os.pipe())")
    job.ask("(child := forked(lambda: (os.read(pipe[0], 1), touch('planted-fork'))))")
    command = [str(word) for word in python("obeys.py")]
    job.ask(f"(other := subprocess.Popen({command}, stdin=-1, stdout=-1))")
    job.ask("other.stdout.readline()")
    session = attach(*["--children"] * children)
    job.ask("os.write(pipe[1], b'.'), os.waitpid(child, 0)")
    job.ask("other.communicate(b'touch(\"planted-exec\")')")
    session.stop()
    assert planted(bench, session.run) == ["planted-fork", "planted-exec"] * children


def test_it_follows_the_process_through_exec(bench, job, attach):
    session = attach()
    assert job.ask("os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])") == "ready"
    job.ask("touch('planted-1')")
    assert [p["end"]["how"] for p in session.stop()["processes"]] == ["replaced", "disarmed"]
    again = attach()
    job.ask("touch('planted-2')")
    again.stop()
    assert planted(bench, session.run) + planted(bench, again.run) == ["planted-1", "planted-2"]


def test_a_second_attach_is_refused_while_the_first_lasts(bench, job, attach):
    first = attach()
    assert f"another gputrace (pid {first.pid})" in bench.refusal(bench.begin_attach(job.pid))
    job.ask("touch('planted')")
    first.stop()
    assert planted(bench, first.run) == ["planted"]


def test_a_process_that_is_recording_goes_on(bench):
    job = bench.target(*python("obeys.py"), env={"LD_PRELOAD": bench.tracer.library})
    report = bench.begin_attach(job.pid, "--duration", 0).report()
    assert report["processes"][0]["end"]["how"] == "running"
    job.ask("touch('planted')")
    job.finish()
    (run,) = bench.tracer.folder.iterdir()
    assert planted(bench, run) == ["planted"]


@pytest.mark.usefixtures("isolated")
def test_a_process_in_a_container(bench, dormant):
    container = ["unshare", "-r", "--pid", "--ipc", "--uts", "--fork", "--mount-proc"]
    preload = ["env", f"LD_PRELOAD={bench.tracer.library}", "GPUTRACE_START=dormant"]
    job = bench.target(*container, *preload * dormant, *python("obeys.py"))
    children = eventually(Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text)
    session = bench.begin_attach(int(children))
    assert "is pid 1 of a container" in line_of(session.stderr)
    session.await_attached()
    job.ask("touch('planted')")
    session.send_signal(signal.SIGTERM)
    report = session.report()
    assert [(p["pid"], p["end"]["how"]) for p in report["processes"]] == [(1, "disarmed")]
    assert planted(bench, session.run) == ["planted"]
    job.finish()


def test_run_records_even_where_dormancy_is_exported(tracer):
    tracer.trace("true", env={"GPUTRACE_START": "dormant"})
    assert len(tracer.report()["processes"]) == 1


def test_an_unknown_way_to_start_is_named(tracer):
    result = tracer.trace("true", mode="preload", env={"GPUTRACE_START": "dormnat"})
    assert "GPUTRACE_START can only be dormant" in result.stderr
    assert len(tracer.report()["processes"]) == 1


@pytest.mark.parametrize("replaced", [False, True], ids=["unchanged", "replaced"])
def test_a_file_replaced_before_the_attach_is_not_quoted(bench, dormant, tmp_path, replaced):
    line = "for _ in sys.stdin: print(os.dup(0))"
    script = tmp_path / "job.py"
    # The kernel tells when a process started only to 10 ms.
    script.write_text(f"import os, sys, time\ntime.sleep(0.02)\nprint('ready')\n{line}\n")
    job = bench.target(sys.executable, "-u", script, dormant=dormant)
    if replaced:
        script.write_text(script.read_text().replace("dup(0)", "dup(1)"))
    session = bench.attach(job.pid)
    job.ask()
    session.stop()
    items = bench.tracer.report("fds", "--all", session.run)["items"]
    (site,) = [item["site"] for item in items if item["site"]["line"] == 4]
    assert (site["source"], site.get("withheld")) == (
        ("", "uncertain") if replaced else (line, None)
    )


def test_a_truncated_run_ends_the_attach_and_not_the_job(job, attach):
    job.ask("__import__('faulthandler').enable()")
    session = attach()
    job.ask("touch('planted')")
    for path in session.run.iterdir():
        os.truncate(path, 0)
    assert job.ask("touch('planted-after') and None") == "None"
    session.send_signal(signal.SIGINT)
    session.communicate(timeout=DEADLINE)
    assert session.returncode >= 0
    _, errors = job.communicate(timeout=DEADLINE)
    assert (job.returncode, b"Bus error" in errors) == (0, False)
