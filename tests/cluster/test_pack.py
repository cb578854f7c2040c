"""gputrace pack on one host: what a pack holds, where it goes, and what damage does to it."""

import io
import os
import random
import shutil
import signal
import stat
import struct
import subprocess
import sys
from pathlib import Path

import pytest
from live_jobs import EXHAUST, python, started
from pack_spec_reader import KINDS, chunks, read_pack, text
from spec_reader import checksum, coded, varint

from tracing import alarms, only_alarm

VERSION_1 = Path(__file__).parent / "version_1.gtpack"
OLD_TRACE = Path(__file__).parent.parent / "command" / "version_1"
OLD_RANKS = Path(__file__).parent.parent / "released/version_1/collective-mismatch.count.gtpack"

BUSY = """
import os, threading
def work():
    for _ in range(60000): os.close(os.open('/dev/null', os.O_RDONLY))
threads = [threading.Thread(target=work) for _ in range(2)]
for thread in threads: thread.start()
for thread in threads: thread.join()
"""


def pack(tracer, *arguments):
    result = tracer.gputrace("pack", *arguments)
    assert result.returncode == 0, result.stderr
    return tracer.folder.parent / result.stdout.strip()


def same_report(tracer, first, second, subject="report"):
    one, other = (tracer.report(subject, place) for place in (first, second))
    return {**one, "traces": None} == {**other, "traces": None}


def refusal(tracer, *arguments):
    result = tracer.gputrace(*arguments)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1), (
        result.stderr
    )
    return result.stderr


def test_a_reader_written_from_the_spec_gets_the_files_back(tracer, leaky, needs):
    needs("zstd")
    script = '"$0" "$1" && "$0" -c "$2"'
    tracer.trace("sh", "-c", script, sys.executable, leaky / "read_shards.py", BUSY)
    packed = read_pack(pack(tracer))
    originals = {path.name: path.read_bytes() for path in tracer.folder.glob("*/*.gtrace")}
    assert {name: data.rstrip(b"\0") for name, data in packed.files.items()} == {
        name: data.rstrip(b"\0") for name, data in originals.items()
    }
    assert max(map(len, originals.values())) > 1 << 20, "no file takes several chunks"
    assert "read_shard" in packed.functions
    assert packed.versions[str(leaky / "libshards.so.1.4")] == "1.4"
    assert "library.read_shard(forget)" in packed.lines
    assert not any("password" in line for line in packed.lines)


def test_every_command_reads_a_pack_as_it_does_the_folder(tracer, tmp_path):
    tracer.trace(*python(EXHAUST))
    path = pack(tracer)
    (run,) = tracer.folder.iterdir()
    assert path == tmp_path / f"{run.name}-{os.uname().nodename}.gtpack"
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    for subject in ("report", "leaks", "fds", "shm", "oom", "calls"):
        assert same_report(tracer, path, run, subject)
    assert tracer.gputrace("dump", path).stdout == tracer.gputrace("dump").stdout != ""
    assert same_report(tracer, path.rename(tmp_path / "attachment"), run)


def test_a_pack_of_a_pack_keeps_the_names(tracer, leaky):
    tracer.trace(sys.executable, leaky / "read_shards.py")
    first = pack(tracer, "-o", "first")
    shutil.rmtree(leaky)
    assert same_report(tracer, first, pack(tracer, first, "-o", "second"))
    assert pack(tracer, first, "-o", "second").name == first.name

    late = tracer.gputrace("pack", "-o", "late.gtpack")
    assert "libshards.so.1.4 " in late.stderr and "its frames have no names" in late.stderr
    assert same_report(tracer, "late.gtpack", tracer.folder)


def test_a_pack_knows_who_was_running_and_who_was_killed(tracer):
    def ending(place):
        return tracer.report("report", place)["processes"][0]["end"]["how"]

    settings = tracer.environment(preload=True, GPUTRACE_MONITOR="off")
    with started(tracer, *python("print(); input()"), env=settings) as job:
        job.stdout.readline()
        live = pack(tracer, "-o", "live.gtpack")
        job.send_signal(signal.SIGKILL)
        job.wait()
    assert (ending(live), ending(pack(tracer, "-o", "dead.gtpack"))) == ("running", "vanished")
    assert tracer.report("report", live, tracer.folder)["processes"][0]["end"]["how"] == "vanished"


def test_a_pack_of_a_busy_job_is_sound(tracer):
    forever = BUSY.replace("range(60000)", "iter(int, 1)").replace(
        "for thread in threads: thread.join()", "print()"
    )
    with started(
        tracer, *python(forever), env=tracer.environment(True, GPUTRACE_MONITOR="off")
    ) as job:
        job.stdout.readline()
        path = pack(tracer)
    gaps = tracer.report("report", path)["gaps"]
    assert [gap for gap in gaps if "still running" not in gap and "No monitor" not in gap] == []


def test_of_a_folder_of_packs_the_newest_run_is_taken(tracer):
    for name in ("z-old", "a-new"):
        tracer.trace("echo", f"--{name}", env={"GPUTRACE_RUN": name})
    for name in ("a-new", "z-old"):
        pack(tracer, tracer.folder / name, "-o", "made/on/demand")
    report = tracer.report("report", "made/on/demand")
    assert [process["command"] for process in report["processes"]] == [["echo", "--a-new"]]


def test_what_was_wrong_with_the_trace_is_still_said(tracer, tmp_path):
    run = shutil.copytree(OLD_TRACE, tmp_path / "run")
    (run / "stray.gtrace").write_text("words")
    (file,) = run.glob("*-10-*")
    data = bytearray(file.read_bytes())
    data[33] ^= 1
    data[256 + 1024 + 5] ^= 1
    file.write_bytes(data)
    assert len(tracer.report("report", run)["gaps"]) >= 3
    assert same_report(tracer, pack(tracer, run), run)


def test_a_pack_of_version_1_gives_its_report(tracer):
    """The fixture stands for the packs that users have kept. Never make it again."""
    report = tracer.report("report", VERSION_1)
    holder = only_alarm(report, "leak", "growing", "warning")["holders"][0]
    assert (holder["count"], holder["site"]["source"]) == (100, "library.read_shard(forget)")
    frame = holder["stack"][0]
    assert (frame["function"], frame["file"], frame["line"]) == (
        "read_shard",
        "/opt/job/shards.c",
        6,
    )
    versions = {library["path"]: library["version"] for library in report["libraries"]}
    assert versions["/opt/job/libshards.so.1.4"] == "1.4"
    assert (report["processes"][0]["host"], report["gaps"]) == ("node1", [])


def test_a_damaged_or_cut_pack_is_a_gap_or_an_error(tracer, tmp_path):
    data = VERSION_1.read_bytes()
    chance = random.Random(5)
    starts = [at for at, _, _ in chunks(data)]
    places = [20, *(at + chance.randrange(48) for at in starts[:4] + starts[-3:])]
    cases = [("is damaged", data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :]) for at in places]
    cases += [
        ("is cut short", data[:at])
        for at in [60, starts[-1], *chance.sample(range(99, len(data)), 8)]
    ]
    for words, changed in cases:
        (tmp_path / "bad.gtpack").write_bytes(changed)
        result = tracer.gputrace("report", "bad.gtpack")
        said = " ".join((result.stdout + result.stderr).split())
        assert result.returncode in (0, 2) and f"bad.gtpack {words}" in said, said
        assert "ERROR" not in said


def test_damage_to_the_names_leaves_the_records(tracer, tmp_path):
    data = bytearray(VERSION_1.read_bytes())
    for at, header, _ in list(chunks(bytes(data))):
        data[at + 10] ^= KINDS[header["kind"]] == "lines"
    (tmp_path / "bad.gtpack").write_bytes(data)
    (finding,) = alarms(tracer.report("report", "bad.gtpack"))
    holder = finding["holders"][0]
    assert (holder["count"], holder["stack"][0]["function"]) == (100, "read_shard")


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "is empty"),
        (b"PK\3\4" * 20, "is not a gputrace pack"),
        (b"GPUTPACK\3" + bytes(99), "was packed by a newer gputrace (pack format 3"),
    ],
)
def test_what_is_no_pack_of_ours_is_refused_alone_and_named_among_others(
    tracer, tmp_path, data, words
):
    (tmp_path / "packs").mkdir()
    (tmp_path / "packs/odd.gtpack").write_bytes(data)
    for place in ("packs/odd.gtpack", "packs"):
        assert f"packs/odd.gtpack {words}" in refusal(tracer, "report", place)
    shutil.copy(VERSION_1, tmp_path / "packs")
    (gap,) = tracer.report("report", "packs")["gaps"]
    assert gap.startswith(f"Left out odd.gtpack, which {words}")


def test_a_pack_that_cannot_be_written_leaves_the_old_one(tracer, tmp_path):
    old = Path(shutil.copy(VERSION_1, tmp_path / "old.gtpack"))
    limited = ["sh", "-c", 'ulimit -f 1 && exec "$@"', "sh", tracer.command]
    result = tracer.call([*limited, "pack", OLD_TRACE, "-o", old])
    assert (result.returncode, result.stderr) == (
        2,
        f"gputrace: cannot write {old}: File too large.\n",
    )
    assert (list(tmp_path.iterdir()), old.read_bytes()) == ([old], VERSION_1.read_bytes())


def test_only_a_summary_of_this_version_stands_for_the_records(tracer, tmp_path, needs):
    needs("zstd")
    path = pack(tracer, OLD_RANKS, "-o", "new.gtpack")
    assert same_report(tracer, OLD_RANKS, path)
    data = path.read_bytes()
    at, header, _ = next(chunk for chunk in chunks(data) if KINDS[chunk[1]["kind"]] == "summary")
    label = io.BytesIO(read_pack(path).summaries[header["file"]])
    own_version, headers = text(label), varint(label)

    def empty_the_summary(version):
        payload = tmp_path / "payload"
        payload.write_bytes(coded(len(version)) + version + coded(headers) + b"\1\0")
        frame = subprocess.run(["zstd", "-c", payload], capture_output=True, check=True).stdout
        head = data[at : at + 24] + struct.pack("<QI", checksum(frame), len(frame))
        path.write_bytes(data[:at] + head + struct.pack("<I", checksum(head) >> 32) + frame)

    empty_the_summary(b"0.0.1")
    assert same_report(tracer, OLD_RANKS, path)
    empty_the_summary(own_version)
    assert "holds no traced process" in refusal(tracer, "report", path)


def test_only_a_pack_is_replaced(tracer, tmp_path):
    (tmp_path / "train.py").write_text("work")
    assert "it exists, and is not a pack" in refusal(tracer, "pack", OLD_TRACE, "-o", "train.py")
    assert (tmp_path / "train.py").read_text() == "work"


def test_a_host_without_a_trace_fails_only_when_it_is_alone(tracer):
    assert "holds no trace of" in refusal(tracer, "pack", "--this-host", OLD_TRACE)
    task = tracer.environment(OMPI_COMM_WORLD_RANK=1, OMPI_COMM_WORLD_SIZE=2)
    result = tracer.gputrace("pack", OLD_TRACE, env=task)
    assert (result.returncode, result.stdout) == (0, "")
    assert "nothing to pack on" in result.stderr
