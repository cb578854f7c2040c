"""No credential reaches a trace, a pack or a page. Every one here is made up."""

import shutil
import struct
import subprocess
import sys

import pytest
from pack_spec_reader import KINDS, chunks, read_pack
from spec_reader import checksum, coded, framed

from tracing import ROOT

SECRET = "MADEUPvalue0123"
OLD_PACK = ROOT / "tests/cluster/version_1.gtpack"
OLD_TRACE = next((ROOT / "tests/command/version_1").glob("*-10-*"))
ORDINARY = ["--nproc-per-node", "8", "train.py", "--lr", "3e-4", "--config", "a.yaml"]
READERS = [
    ["report", "--stacks"],
    ["fds", "--all"],
    ["report", "--format", "json"],
    ["report", "--format", "html"],
    ["dump"],
    ["export"],
    ["watch"],
]


def leaking_commands(tracer, trace):
    results = [tracer.gputrace(*reader, trace) for reader in [*READERS, ["diff", OLD_PACK]]]
    assert [result.stderr for result in results if result.returncode != 0] == []
    return [result.args[1:] for result in results if "MADEUP" in result.stdout + result.stderr]


def leaking_files(tracer):
    return [path for path in tracer.folder.glob("*/*") if b"MADEUP" in path.read_bytes()]


def leaking_parts(path):
    pack = read_pack(path)
    parts = [
        *pack.files.values(),
        *pack.summaries.values(),
        *(line.encode() for line in pack.lines),
    ]
    return [part for part in parts if b"MADEUP" in part]


def test_a_command_line_keeps_only_what_is_harmless(tracer, tmp_path):
    (tmp_path / "corpus").mkdir()
    secrets = [f"-p{SECRET}", SECRET, f"db.url=x://me:{SECRET}@host", "--pin", "1234"]
    variables = ["MASTER_ADDR", "TORCHELASTIC_RUN_ID", "PYTORCH_ALLOC_CONF", "LD_LIBRARY_PATH"]
    settings = dict.fromkeys([*variables, "HF_TOKEN", "GPUTRACE_TOKEN"], SECRET)
    assert tracer.trace("true", *ORDINARY, "corpus", *secrets, env=settings).returncode == 0
    (tmp_path / "corpus").rmdir()
    masked = ["-p***", "***", "db.url=x://***@host", "--pin", "***"]
    assert tracer.report()["processes"][0]["command"][1:] == [*ORDINARY, "corpus", *masked]
    assert leaking_files(tracer) == []


def test_other_ways_into_a_trace_are_masked(tracer, tmp_path):
    (tmp_path / "job.py").write_text(f"""
import contextlib, os, resource, subprocess, sys
sys.path.append({str(ROOT / "python")!r})
import gputrace
secret = os.environ["TOKEN"]
gputrace.mark(f"fetch https://host/{{secret}} done")
for line in (f"tool -u {{secret}}", f"TOKEN={{secret}}"):
    with contextlib.suppress(OSError): subprocess.run(line)
    with contextlib.suppress(OSError): os.execv(line, [line])
subprocess.run(f"true --user {{secret}}; /bin/true {{secret}}", shell=True)
resource.setrlimit(resource.RLIMIT_NOFILE, (0, 0))
with contextlib.suppress(OSError): open(f"https://host/{{secret}}")
""")
    assert tracer.trace(sys.executable, "job.py", env={"TOKEN": SECRET}).returncode == 0
    names = {record.get("name") or record.get("path") for record in tracer.records()}
    assert {"fetch https://*** done", "tool ***", "TOKEN=***", "https://***"} <= names
    assert leaking_files(tracer) == []


def test_source_lines_are_masked_wherever_they_are_quoted(tracer, tmp_path, needs):
    needs("zstd")
    (tmp_path / "job.py").write_text(f'''
def login(*secrets): return [open("/dev/null") for _ in range(3)]
kept = login("{SECRET}"), open("metrics.log", "w")  # {SECRET}
text = """
{SECRET}"""; more = open("/dev/null")
''')
    assert tracer.trace(sys.executable, "job.py").returncode == 0
    assert leaking_commands(tracer, tracer.folder) == []
    assert tracer.gputrace("pack", "-o", "job.gtpack").returncode == 0
    assert {
        'kept = login("***"), open("metrics.log", "w")',
        '***"""; more = open("/dev/null")',
    } <= read_pack(tmp_path / "job.gtpack").lines
    assert leaking_parts(tmp_path / "job.gtpack") == []


def text(words):
    return coded(len(words)) + words.encode()


def unmasked_trace(folder, damaged=False, more=()):
    """A process of one segment, from a writer that masked nothing."""
    words = "".join(f"{word}\0" for word in ["torchrun", *ORDINARY, "-p", SECRET, "zz", "--last"])
    variables = f"RANK=0\0MASTER_ADDR=me:{SECRET}@host\0"
    line = f"/bin/tool -u {SECRET}"
    records = [
        (16, text("/bin/python3") + text("/job") + text(words) + text(variables)),
        *more,
        (22, b"\0\0\1" + text(line)),
        (22, b"\0\0" + coded(len(line) + 1) + text("") + b"\2"),
        (111, b"\1" + text(f"fetch https://host/{SECRET} done")),
        (24, b""),
        (22, b"\0\0\1" + text(f"/bin/other {SECRET}")),
    ]
    body = b"".join(framed(kind, b"\1" + fields) for kind, fields in records)
    header = bytearray(OLD_TRACE.read_bytes()[:256])
    header[152:160] = struct.pack("<Q", 256 + 1024 * (1 + damaged))
    start = struct.pack("<II", 0x67655387, 1024) + header[40:48]
    segment = start + struct.pack("<IIQ", checksum(start) >> 32, len(body), checksum(body)) + body
    segments = [segment, b"\0" + segment[1:]] if damaged else [segment]
    folder.mkdir()
    (folder / OLD_TRACE.name).write_bytes(header + b"".join(s.ljust(1024, b"\0") for s in segments))
    return folder


def test_the_summary_of_an_unmasked_rank_is_masked(tracer, tmp_path, needs):
    needs("zstd")
    nccl_return = (61, b"")
    trace = unmasked_trace(tmp_path / "old", more=[nccl_return])
    assert tracer.gputrace("pack", trace, "-o", "new.gtpack").returncode == 0
    (summary,) = read_pack(tmp_path / "new.gtpack").summaries.values()
    assert b"train.py" in summary
    assert leaking_parts(tmp_path / "new.gtpack") == []


@pytest.mark.parametrize("damaged", [False, True], ids=["sound", "damaged"])
def test_an_unmasked_trace_is_masked_as_it_is_read_or_packed(tracer, tmp_path, needs, damaged):
    needs("zstd")
    trace = unmasked_trace(tmp_path / "old", damaged)
    assert leaking_commands(tracer, trace) == []
    assert tracer.gputrace("pack", trace, "-o", "new.gtpack").returncode == 0
    assert leaking_parts(tmp_path / "new.gtpack") == []
    report, packed = (tracer.report("report", place) for place in (trace, "new.gtpack"))
    assert report["processes"][0]["command"] == [
        "torchrun",
        *ORDINARY,
        "-p",
        "***",
        "***",
        "--last",
    ]
    assert {**report, "traces": None} == {**packed, "traces": None}


def test_an_unmasked_line_of_a_pack_is_masked_as_it_is_read_or_packed(tracer, tmp_path, needs):
    needs("zstd")
    site = tracer.report("report", OLD_PACK)["findings"][0]["holders"][0]["site"]
    payload = text(site["file"]) + coded(site["line"]) + text(f"login('{SECRET}')")
    (tmp_path / "payload").write_bytes(payload)
    frame = subprocess.run(["zstd", "-c", tmp_path / "payload"], capture_output=True, check=True)
    pack = shutil.copy(OLD_PACK, tmp_path / "old.gtpack")
    data = pack.read_bytes()
    at, lines, _ = next(chunk for chunk in chunks(data) if KINDS[chunk[1]["kind"]] == "lines")
    sizes = checksum(frame.stdout), len(frame.stdout)
    head = struct.pack("<IIIIQQI", lines["magic"], lines["kind"], 0, 0, 0, *sizes)
    chunk = head + struct.pack("<I", checksum(head) >> 32) + frame.stdout
    pack.write_bytes(data[:at] + chunk + data[at:])

    holder = tracer.report("report", pack)["findings"][0]["holders"][0]
    assert holder["site"]["source"] == "login('***')"
    assert leaking_commands(tracer, pack) == []
    assert tracer.gputrace("pack", pack, "-o", "new.gtpack").returncode == 0
    assert leaking_parts(tmp_path / "new.gtpack") == []
