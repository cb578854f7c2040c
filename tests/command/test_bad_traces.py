"""What cannot be read gets one sentence. What is partly readable gives that part, and its gaps."""

import os
import random
import shutil
import struct
from pathlib import Path

import pytest
import spec_reader
from live_jobs import of_type, python

from tracing import Tracer, only_alarm

READING_COMMANDS = ["report", "leaks", "fds", "shm", "oom", "calls", "dump"]
OPENS = 4000
JOB = f"""
import os
os.mkdir('files')
for i in range({OPENS}): os.close(os.open(f'files/{{i}}', os.O_CREAT))
"""


@pytest.fixture(scope="module")
def sound_run(build_dir, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sound") / "runs"
    tracer = Tracer(build_dir / "bin/gputrace", build_dir / "lib/libgputrace.so", folder)
    assert tracer.trace(*python(JOB)).returncode == 0
    assert tracer.report()["gaps"] == []
    return folder


@pytest.fixture
def file(tracer, sound_run):
    """The process's file in a copy of the run, which also has a monitor's."""
    shutil.copytree(sound_run, tracer.folder)
    (path,) = [path for path in tracer.folder.glob("*/*.gtrace") if "-monitor-" not in path.name]
    return path


def opens_in(records):
    return [r["name"] for r in of_type(records, "acquire") if r["name"].startswith("files/")]


def opens_before(data, cut=float("inf"), lost=range(0)):
    """The opens that end by `cut`, in segments that use no byte of `lost`."""
    names = []
    for at, _, records in spec_reader.segments(data):
        if at < lost.stop and lost.start < at + 32 + len(records):
            continue
        size = 0
        for record in spec_reader.frames(records):
            longer = size + len(spec_reader.framed(*record))
            if at + 32 + longer > cut:
                break
            size = longer
        decoded = spec_reader.decode(records[:size], 0)
        names += opens_in([{"type": kind, **fields} for _, _, kind, fields in decoded])
    return names


def patched(data, at, new):
    return data[:at] + new + data[at + len(new) :]


def gaps(tracer):
    return " ".join(tracer.report()["gaps"])


def assert_refused(tracer, place, words):
    for command in READING_COMMANDS:
        result = tracer.gputrace(command, *place)
        assert (result.returncode, result.stdout) == (2, ""), command
        (line,) = result.stderr.splitlines()
        assert line.startswith("gputrace: ") and line.endswith(".") and words in line


def test_missing(tracer):
    assert_refused(tracer, [], f"{tracer.folder} does not exist")
    assert_refused(tracer, ["nowhere"], "nowhere does not exist")


def test_folder_without_a_trace(tracer):
    (tracer.folder / "run").mkdir(parents=True)
    (tracer.folder / "run/notes.txt").write_text("hello")
    assert_refused(tracer, [], "holds no gputrace trace")


def test_fifo_does_not_block(tracer, tmp_path):
    os.mkfifo(tmp_path / "fifo")
    assert_refused(tracer, ["fifo"], "fifo is empty")


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda data: b"", "is empty"),
        (lambda data: bytes(len(data)), "is empty"),
        (lambda data: b"#!/bin/sh\n" * 100, "is not a gputrace trace"),
        (lambda data: data[:100], "is cut off within its header"),
        (lambda data: patched(data, 8, b"\3"), "newer gputrace (format 3,"),
    ],
    ids=["empty", "zeros", "foreign", "short", "newer"],
)
def test_unreadable_file_alone_and_as_the_only_process_of_a_run(tracer, file, spoil, words):
    file.write_bytes(spoil(file.read_bytes()))
    assert_refused(tracer, [file], words)
    assert_refused(tracer, [], words)


def test_unreadable_newest_run_is_not_passed_over(tracer, file):
    (tracer.folder / "later").mkdir()
    (tracer.folder / "later/a.gtrace").write_bytes(patched(file.read_bytes(), 8, b"\3"))
    assert_refused(tracer, [], "newer gputrace")


def test_unreadable_files_among_good_ones_are_named(tracer, file):
    (file.parent / "empty.gtrace").touch()
    (file.parent / "foreign.gtrace").write_text("hello")
    (file.parent / "newer.gtrace").write_bytes(patched(file.read_bytes(), 8, b"\3"))
    assert len(opens_in(tracer.records())) == OPENS
    for said in (gaps(tracer), tracer.gputrace("dump").stderr):
        assert "empty.gtrace, which is empty" in said
        assert "foreign.gtrace, which is not a gputrace trace" in said
        assert "newer.gtrace, which was written by a newer gputrace" in said


@pytest.mark.parametrize(("at", "new"), [(0, b"X"), (33, b"\xff\xff\xff"), (0, bytes(256))])
def test_damaged_header_is_rebuilt_from_the_rest_of_the_run(tracer, file, at, new):
    sound = tracer.records()
    file.write_bytes(patched(file.read_bytes(), at, new))
    assert of_type(tracer.records(), "acquire") == of_type(sound, "acquire")
    assert f"{file.name} has a damaged header" in gaps(tracer)
    assert tracer.gputrace("report", file).returncode == 2


def test_torn_anywhere(tracer, file):
    data = file.read_bytes()
    at, _, records = list(spec_reader.segments(data))[-1]
    used = at + 32 + len(records)
    for cut in [
        256,
        257,
        288,
        at,
        at + 31,
        used - 1,
        *random.Random(1).sample(range(256, used), 10),
    ]:
        file.write_bytes(data[:cut])
        assert opens_in(tracer.records()) == opens_before(data, cut), cut
        assert "cut short" in gaps(tracer), cut
    file.write_bytes(data[:used])
    assert gaps(tracer) == ""


def test_flipped_byte_costs_only_its_segment(tracer, file):
    data = file.read_bytes()
    choose = random.Random(2)
    for start, header, records in spec_reader.segments(data):
        if header["seal"] == 0:
            continue
        at = start + choose.randrange(32 + len(records))
        file.write_bytes(patched(data, at, bytes([data[at] ^ 0x10])))
        assert opens_in(tracer.records()) == opens_before(data, lost=range(at, at + 1)), at
        assert "its trace is damaged" in gaps(tracer), at


@pytest.mark.parametrize("page", [0, 1, 3, 8])
def test_zeroed_page(tracer, file, page):
    data = file.read_bytes()
    file.write_bytes(patched(data, page * 4096, bytes(4096)))
    kept = opens_before(data, lost=range(page * 4096, (page + 1) * 4096))
    assert kept and opens_in(tracer.records()) == kept
    assert "its trace is damaged" in gaps(tracer)
    assert "damaged" in tracer.gputrace("dump").stderr
    assert "damaged" in tracer.gputrace("report").stdout


def test_damage_takes_evidence_away_and_makes_none_up(tracer):
    shutil.copytree(Path(__file__).parent / "version_1", tracer.folder)
    (file,) = [path for path in tracer.folder.iterdir() if "-monitor-" not in path.name]
    data = file.read_bytes()
    *earlier, _ = [at for at, _, _ in spec_reader.segments(data)]
    for at in earlier:
        file.write_bytes(data[:at])
        assert "untraced" not in gaps(tracer), at
        file.write_bytes(patched(data, at, b"X"))
        assert "untraced" not in gaps(tracer), at
        finding = only_alarm(tracer.report(), "fd-exhaustion", "burst")
        assert finding["failure"]["call"] in ("open64", "a call"), at
        top = finding["holders"][0]
        assert (top["count"], top["what"]) == (61, "file"), at
        assert top["site"]["line"] in (0, 7, 11), at


def test_damaged_monitor_file(tracer, file):
    (monitor,) = file.parent.glob("*-monitor-*")
    monitor.write_bytes(patched(monitor.read_bytes(), 256, bytes(64)))
    assert len(opens_in(tracer.records())) == OPENS
    assert "The monitor's trace is damaged" in gaps(tracer)


def rewritten(data, change):
    """The file with each record, as a type and a body, replaced by a list of them."""
    out = b""
    for _, header, records in spec_reader.segments(data):
        changed = [new for old in spec_reader.frames(records) for new in change(*old)]
        records = b"".join(spec_reader.framed(*record) for record in changed)
        size = (32 + len(records) + 64) // 64 * 64
        fixed = struct.pack("<IIQ", header["magic"], size, header["start_time"])
        sums = spec_reader.checksum(fixed) >> 32, len(records), spec_reader.checksum(records)
        out += (fixed + struct.pack("<IIQ", *sums) + records).ljust(size, b"\0")
    return patched(data[:256], 152, struct.pack("<Q", 256 + len(out))) + out


def test_unknown_records_are_skipped_and_counted(tracer, file):
    sound = tracer.records()
    file.write_bytes(rewritten(file.read_bytes(), lambda *old: [(188, b"\0future"), old]))
    assert tracer.records() == sound
    assert "a type that this gputrace does not know" in gaps(tracer)


def test_extra_fields_are_ignored(tracer, file):
    sound = tracer.records()

    def extend(kind, body):
        # The zeros stand for the known fields that were left out.
        return [(kind, body + bytes(12) + b"new" if kind in spec_reader.RECORDS else body)]

    file.write_bytes(rewritten(file.read_bytes(), extend))
    assert tracer.records() == sound
    assert gaps(tracer) == ""
