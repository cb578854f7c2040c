"""A small file that asks for much is refused, within a fixed amount of memory."""

import json
import os
import struct

import pytest
import spec_reader
from spec_reader import coded as varint

CALL, FRAMES, STACK, ACQUIRE, INHERIT = 1, 4, 5, 7, 11
PROCESS, CHECKPOINT = 1, 3
TEBIBYTE = 1 << 40
BOUNDED = ["sh", "-c", 'ulimit -d 200000 && exec "$@"', "sh"]


def record(kind, *fields):
    coded = [
        varint(len(each)) + each if isinstance(each, bytes) else varint(each) for each in fields
    ]
    body = b"\1" + b"".join(coded)
    return bytes([kind]) + varint(len(body)) + body


def segment(records):
    size = (32 + len(records) + 63) // 64 * 64
    fixed = struct.pack("<IIQ", 0x67655387, size, 1)
    rest = struct.pack("<IIQ", spec_reader.checksum(fixed) >> 32, len(records), 0)
    return (fixed + rest + records).ljust(size, b"\0")


def write(tracer, records, writer=PROCESS, end=None):
    body = b"".join(
        segment(b"".join(records[at : at + 9999])) for at in range(0, len(records), 9999)
    )
    fixed = struct.pack("<8sIIQQIIQQ16x72s", b"GPUTRACE", 1, writer, 1, 1, writer, 0, 1, 1, b"host")
    header = fixed + struct.pack("<QQ", spec_reader.checksum(fixed), end or 256 + len(body))
    tracer.folder.mkdir(exist_ok=True)
    path = tracer.folder / f"{writer}.gtrace"
    path.write_bytes(header.ljust(256, b"\0") + body)
    return path


def read(tracer):
    """Returns the fds, and whether the report speaks of damage."""
    result = tracer.call([*BOUNDED, tracer.command, "fds", "--all", "--format", "json"])
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    return report.get("items", []), "damaged" in " ".join(report["gaps"])


def opened_by(stack):
    return [record(CALL, 1, b"open", b"fd"), record(ACQUIRE, 1, stack, 3 << 2, 1)]


@pytest.mark.parametrize("run", [1, 1 << 30], ids=["chained", "in-one"])
@pytest.mark.parametrize(("depth", "refused"), [(1024, False), (1025, True), (50_000, True)])
def test_depth_of_a_stack(tracer, depth, refused, run):
    run = min(run, depth)
    frames = [record(FRAMES, id + 1, id, 0, b"\0\1" * run) for id in range(depth // run)]
    write(tracer, [*frames, record(STACK, 1, 0, len(frames)), *opened_by(1)])
    fds, damaged = read(tracer)
    assert (len(fds), damaged) == (1, refused)


@pytest.mark.parametrize(("depth", "refused"), [(16, False), (17, True), (50_000, True)])
def test_depth_of_threads_that_started_each_other(tracer, depth, refused):
    stacks = [record(STACK, id + 1, 0, 1, id) for id in range(depth + 1)]
    write(tracer, [record(FRAMES, 1, 0, 0, b"\0\1"), *stacks, *opened_by(len(stacks))])
    fds, damaged = read(tracer)
    assert (len(fds), damaged) == (1, refused)


@pytest.mark.parametrize(("count", "kept"), [(10, 1000), (1 << 20, 0), (2**64 - 1, 0)])
def test_ranges_of_inherited_fds(tracer, count, kept):
    write(tracer, [record(INHERIT, first << 20, count) for first in range(100)])
    fds, damaged = read(tracer)
    assert (len(fds), damaged) == (kept, kept == 0)


@pytest.mark.parametrize("writer", [PROCESS, CHECKPOINT])
def test_a_sparse_file_of_a_tebibyte(tracer, writer):
    write(tracer, opened_by(0))
    path = write(tracer, opened_by(0), writer, end=TEBIBYTE)
    os.truncate(path, TEBIBYTE)
    try:
        fds, damaged = read(tracer)
    finally:
        path.unlink()
    assert (len(fds), damaged) == (1, True)
