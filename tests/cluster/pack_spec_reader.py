"""A pack reader written from docs/pack-format.md, whose tables it reads. It shares no code with the
product, and expects sound packs."""

import io
import re
import subprocess
from dataclasses import dataclass, field

from spec_reader import checksum, coded, framed, unpack, varint

from tracing import ROOT

SPEC = (ROOT / "docs/pack-format.md").read_text()


def layout(heading):
    section = SPEC.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    rows = re.findall(r"^\| (\d+) \| (\d+) \| `(\w+)`", section, re.M)
    return {name: slice(int(at), int(at) + int(size)) for at, size, name in rows}


PACK_HEADER = layout("The pack header")
CHUNK_HEADER = layout("Chunks")
KINDS = {int(kind): name for kind, name in re.findall(r"^\| (\d) \| ([a-z]+) \|", SPEC, re.M)}


def text(stream):
    return stream.read(varint(stream))


def more(stream):
    return stream.tell() < len(stream.getbuffer())


def chunks(data):
    """Each chunk's place in the pack, header and frame."""
    at = 40
    while at < len(data):
        header = unpack(CHUNK_HEADER, data[at : at + 40])
        frame = data[at + 40 : at + 40 + header["stored"]]
        assert (header["magic"], header["sum"]) == (0x6B684387, checksum(frame))
        assert header["check"] == checksum(data[at : at + 36]) >> 32
        yield at, header, frame
        at += 40 + len(frame)


def join(payload):
    plan, records, low, high = (io.BytesIO(text(payload)) for _ in range(4))
    out = bytearray()
    while more(plan):
        out += text(plan)
        for _ in range(varint(plan)):
            kind, fields = records.read(1), text(records)
            body = coded(low.read(1)[0] + 256 * varint(high)) + fields
            out += framed(kind[0], body)
    return out


@dataclass
class Pack:
    files: dict = field(default_factory=dict)
    functions: set = field(default_factory=set)
    versions: dict = field(default_factory=dict)
    lines: set = field(default_factory=set)
    withheld: dict = field(default_factory=dict)
    summaries: dict = field(default_factory=dict)


def read_pack(path):
    data = path.read_bytes()
    top = unpack(PACK_HEADER, data)
    assert (data[:8], top["version"], top["checksum"]) == (b"GPUTPACK", 2, checksum(data[:32]))
    pack = Pack()
    numbered = {}
    for _, header, frame in chunks(data):
        plain = subprocess.run(["zstd", "-d"], input=frame, capture_output=True, check=True)
        payload = io.BytesIO(plain.stdout)
        kind = KINDS[header["kind"]]
        if kind == "file":
            name, _ = text(payload).decode(), varint(payload)
            pack.files[name] = numbered[header["file"]] = bytearray(text(payload))
        elif kind == "data":
            file = numbered[header["file"]]
            file += bytes(header["offset"] - len(file)) + join(payload)
            assert len(file) == header["offset"] + header["size"]
        elif kind == "library":
            library, _, version, _ = (text(payload) for _ in range(4))
            pack.versions[library.decode()] = version.decode()
            while more(payload):
                varint(payload)
                for _ in range(varint(payload)):
                    pack.functions.add((text(payload), text(payload), varint(payload))[0].decode())
        elif kind == "lines":
            text(payload)
            while more(payload):
                pack.lines.add((varint(payload), text(payload))[1].decode())
        elif kind == "withheld":
            file = text(payload).decode()
            pack.withheld[file] = varint(payload)
        elif kind == "summary":
            pack.summaries[header["file"]] = pack.summaries.get(header["file"], b"") + plain.stdout
    assert (kind, len(pack.files)) == ("summary" if pack.summaries else "end", top["files"])
    return pack
