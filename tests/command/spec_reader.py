"""A trace reader written from docs/trace-format.md, whose tables it reads. It shares no code with
the product, and expects sound files."""

import io
import re
from pathlib import Path

SPEC = (Path(__file__).resolve().parents[2] / "docs/trace-format.md").read_text()
WORD = 2**64
FAR_ECHO, TIMED_ECHO, ECHO = 189, 190, 191
FIRST_REPEAT, FAR_REPEAT, NAMED_REPEAT = 192, 254, 255
MOST_SHAPES = 192


def layout(heading):
    section = SPEC.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    rows = re.findall(r"^\| (\d+) \| (\d+) \| `(\w+)`", section, re.M)
    return {name: slice(int(at), int(at) + int(size)) for at, size, name in rows}


FILE_HEADER = layout("The file header")
SEGMENT_HEADER = layout("Segments")
RECORDS = {
    int(number): (name, re.findall(r"`(\w+):?(\w*)`", fields))
    for number, name, fields in re.findall(r"^\| (\d+) \| `([\w-]+)` \|([^|]*)\|", SPEC, re.M)
}


def unpack(fields, data):
    return {name: int.from_bytes(data[place], "little") for name, place in fields.items()}


def checksum(data):
    total = len(data)
    padded = data + bytes(8 - len(data) % 8)
    for at in range(0, len(padded), 8):
        rotated = (total << 27 | total >> 37) % WORD
        word = int.from_bytes(padded[at : at + 8], "little")
        total = (rotated ^ word) * 0x9E3779B97F4A7C15 % WORD
    return total or 1


def varint(stream):
    value = shift = 0
    for (byte,) in iter(lambda: stream.read(1), b""):
        value |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            break
    return value


def frames(records):
    """The first byte of each record, and its body from `elapsed` on."""
    stream = io.BytesIO(records)
    for (number,) in iter(lambda: stream.read(1), b""):
        if number < FAR_ECHO or number == ECHO:
            yield number, b"\1" if number == ECHO else stream.read(varint(stream))
            continue
        start = stream.tell()
        varint(stream)
        stream.read(1 if number >= FAR_REPEAT else 0)
        if number == FAR_ECHO or (number >= FIRST_REPEAT and varint(stream) % 4 == 3):
            varint(stream)
        if number == NAMED_REPEAT and varint(stream):
            stream.read(varint(stream))
        yield number, records[start : stream.tell()]


def coded(number):
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + coded(number >> 7)


def framed(number, body):
    length = coded(len(body)) if number < FAR_ECHO else b""
    return bytes([number]) + (b"" if number == ECHO else length + body)


def segments(data):
    """The offset, header and records of each segment."""
    at = 256
    while at < unpack(FILE_HEADER, data)["end"]:
        header = unpack(SEGMENT_HEADER, data[at : at + 32])
        records = data[at + 32 : at + 32 + header["committed"]]
        assert header["magic"] == 0x67655387
        assert header["check"] == checksum(data[at : at + 16]) >> 32
        assert header["seal"] in (0, checksum(records))
        yield at, header, records
        at += header["size"]


class Fields:
    """Decodes the fields of one segment."""

    def __init__(self):
        self.address = 0
        self.name = b""
        self.shapes = []
        self.events = []
        self.next_event = 0

    def in_full(self, number, stream):
        kind, codings = RECORDS[number]
        values = {name: self.read(coding, stream) for name, coding in codings}
        shaped = kind in ("acquire", "release") and not (
            values.get("device") or values.get("inode")
        )
        if shaped and len(self.shapes) < MOST_SHAPES:
            self.shapes.append((kind, dict(values)))
        return kind, values

    def repeat(self, number, stream):
        far = number >= FAR_REPEAT
        kind, shape = self.shapes[stream.read(1)[0] if far else number - FIRST_REPEAT]
        if kind == "acquire" and shape["key"] >= 2**20:
            self.address = shape["key"]
        shape["key"] = self.read("key", stream)
        name = self.read("name", stream) if number == NAMED_REPEAT else ""
        values = {**shape, "name": name} if kind == "acquire" else dict(shape)
        if number != NAMED_REPEAT and values["key"] < 2**56:
            self.events.append((kind, values))
        return kind, dict(values)

    def echo(self, number, stream):
        if number == FAR_ECHO:
            self.next_event = len(self.events) - varint(stream)
        kind, values = self.events[self.next_event]
        self.next_event += 1
        self.events.append((kind, values))
        return kind, dict(values)

    def read(self, coding, stream):
        value = varint(stream)
        if coding in ("text", "blob"):
            content = stream.read(value)
            return content.hex() if coding == "blob" else content.decode(errors="replace")
        if coding == "name":
            if value == 0:
                return ""
            self.name = self.name[: value - 1] + stream.read(varint(stream))
            return self.name.decode(errors="replace")
        if coding != "key":
            return value
        n, form = divmod(value, 4)
        if form == 0:
            return n
        step = (n // 2 if n % 2 == 0 else -(n + 1) // 2) * (256 if form == 2 else 1)
        self.address = varint(stream) if form == 3 else (self.address + step) % WORD
        return self.address


def decode(records, time):
    """The time, thread, type and fields of each record of a segment."""
    fields, thread = Fields(), 0
    for number, body in frames(records):
        stream = io.BytesIO(body)
        time += varint(stream)
        if number < FAR_ECHO and number not in RECORDS:
            continue
        short = fields.echo if number < FIRST_REPEAT else fields.repeat
        kind, values = (fields.in_full if number in RECORDS else short)(number, stream)
        if kind == "thread":
            thread = values["tid"]
        else:
            yield time, thread, kind, values


def read_run(folder):
    """The records of a run on one host, in order, as `gputrace dump --format json` gives them."""
    found = []
    starts = []
    for path in Path(folder).glob("*.gtrace"):
        data = path.read_bytes()
        file = unpack(FILE_HEADER, data)
        assert (data[:8], file["version"]) == (b"GPUTRACE", 2)
        assert file["checksum"] == checksum(data[:144])
        host = data[FILE_HEADER["host"]].rstrip(b"\0").decode()
        place = f"{host}-{checksum(data[16:32]) >> 32:08x}" + "-monitor" * (file["writer"] == 2)
        assert path.name == f"{place}-{file['pid']}-{file['start_time']:x}.gtrace"
        starts.append(file["start_time"])
        for at, segment, records in segments(data):
            rank = (segment["start_time"], file["start_time"], file["pid"], at)
            for time, *record in decode(records, segment["start_time"]):
                found.append(((time, *rank), path, file["pid"], *record))

    calls = {}
    origin = min(starts)
    for (time, *_), path, pid, thread, kind, values in sorted(found, key=lambda entry: entry[0]):
        if kind == "call":
            calls[path, values["id"]] = values["function"], values["resource"]
        if "call" in values:
            values["call"], values["resource"] = calls.get((path, values["call"]), ("", ""))
        yield {"time": (time - origin) / 1e9, "writer": pid, "tid": thread, "type": kind, **values}
