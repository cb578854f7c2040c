"""docs/trace-format.md is complete and true, and traces of version 1 stay readable."""

import re
import signal
from pathlib import Path

import spec_reader
from live_jobs import python

from tracing import ROOT, only_alarm

VARIED = """
import mmap, os, resource, signal, socket, subprocess, threading
def work():
    for size in range(1, 200):
        with open(os.devnull), mmap.mmap(-1, size * 4096) as memory:
            memory.resize(size * 8192)
threads = [threading.Thread(target=work) for _ in range(4)]
for thread in threads: thread.start()
for thread in threads: thread.join()
socket.socket(socket.AF_UNIX).bind('socket')
with open(b'/dev/shm/caf\\xc3\\xa9\\xff', 'w') as file: file.truncate(100)
os.rename(file.name, '/dev/shm/renamed')
subprocess.run('true')
if os.fork() == 0: os._exit(3)
os.wait()
resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
try:
    while True: os.dup(0)
except OSError:
    os.kill(os.getpid(), signal.SIGKILL)
"""


def test_a_reader_written_from_the_spec_agrees_with_dump(tracer, isolated):
    result = tracer.trace(*python(VARIED), prefix=isolated, input="")
    assert result.returncode == -signal.SIGKILL, result.stderr
    (run,) = tracer.folder.iterdir()
    dumped = [line for line in tracer.records() if line["type"] not in ("image", "monitor")]
    assert list(spec_reader.read_run(run)) == dumped
    assert len({line["type"] for line in dumped}) >= 22


def test_the_spec_has_every_record_and_field_of_the_source():
    source = "".join(path.read_text() for path in (ROOT / "trace_format/records").iterdir())
    codings = {"std::string_view": "text", "Blob": "blob", "Key": "key", "Name": "name"}
    defined = {}
    for body in re.findall(r"^struct \w+ \{$(.*?)^\};", source, re.M | re.S):
        if record := re.search(r'GPUTRACE_RECORD\((\d+),\s*"([\w-]+)"', body):
            types = {name: kind for kind, name in re.findall(r"^  ([\w:]+) (\w+)", body, re.M)}
            names = re.findall(r"\bF\((\w+)\)", body)
            defined[int(record[1])] = record[2], [(n, codings.get(types[n], "")) for n in names]
    assert spec_reader.RECORDS == defined


def test_the_example_of_the_spec_decodes_as_it_says():
    lines = re.findall(r"^    ([0-9a-f]{2} [0-9a-f ]+)\+", spec_reader.SPEC, re.M)
    records = spec_reader.decode(bytes.fromhex("".join(lines)), 0)
    assert [(time, kind, f["key"], f.get("name")) for time, _, kind, f in records] == [
        (200, "acquire", 3, "/tmp/a"),
        (205, "acquire", 4, "/tmp/b"),
        (210, "release", 3, None),
        (215, "release", 4, None),
        (220, "release", 3, None),
        (225, "release", 4, None),
        (226, "release", 3, None),
    ]


def test_a_trace_of_version_1_gives_its_report(tracer):
    """The fixture stands for the traces that users have kept. Never record it again."""
    report = tracer.report("report", Path(__file__).parent / "version_1")
    finding = only_alarm(report, "fd-exhaustion", "burst")
    assert (finding["failure"]["error"], finding["ranks"]) == ("EMFILE", [2])
    top = finding["holders"][0]
    assert (top["count"], top["example"]) == (61, "/dev/null")
    site = top["site"]
    assert (site["file"], site["line"], site["function"]) == ("/opt/job/train.py", 7, "load")
    (process,) = report["processes"]
    assert (process["host"], process["end"]["status"]) == ("node1", 1)
    assert [gap for gap in report["gaps"] if "frames have no names" not in gap] == []
