"""The time and memory that it takes to find the one rank of a cluster that broke step.

Each host has eight ranks of 100,000 collectives, and the odd one is near their start, where the
ledger keeps fewest. Each report is timed beside `cksum` of the same files, and beside the report on
a tenth of the hosts. The parts are `records`, for 1,024 ranks, which takes 3 GiB in the temporary
folder, and `packs`, for 16,384, which takes 8 GiB.

Packing 2,048 hosts' records would take half an hour. So only the two hosts whose records the report
reads again are packed from all their calls. Each other host is packed from the few calls that a
replay keeps, which gives it the same summary, and its pack then gets the first host's data chunks,
so that there is as much to read and check.
"""

import shutil
import statistics
import struct
import subprocess
import time
from dataclasses import dataclass

from harness import bench, cpu_time, estimate, finish, tell

COLLECTIVES = 100_000
ODD_POSITION = 137
RANKS_PER_HOST = 8
# As in docs/pack-format.md.
HEADER_SIZE = 40
DATA, END = 2, 6


@dataclass
class Cost:
    seconds: float
    cpu_seconds: float
    mebibytes: float


def measure(*command):
    start = time.monotonic()
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    output = process.stdout.read()
    usage = finish(process)
    return Cost(time.monotonic() - start, cpu_time(usage), usage.ru_maxrss / 1024), output


def odd_rank(hosts):
    return hosts * RANKS_PER_HOST * 2 // 3


def write_records(b, hosts, *options):
    folder = b.folder / f"records-{hosts}"
    folder.mkdir()
    shape = [hosts, COLLECTIVES, odd_rank(hosts), ODD_POSITION]
    generator = b.build / "tests/benchmarks/bench_nccl_ranks"
    subprocess.run([generator, folder, *map(str, shape), *options], check=True)
    return folder


def chunks(pack):
    """The kind and the bytes of each."""
    at = HEADER_SIZE
    while at < len(pack):
        kind, stored = struct.unpack_from("<4xI24xI", pack, at)
        yield kind, pack[at : at + HEADER_SIZE + stored]
        at += HEADER_SIZE + stored


def write_packs(b, hosts):
    records = write_records(b, hosts, "outline")
    folder = b.folder / f"packs-{hosts}"
    subprocess.run([b.command, "pack", records, "-o", folder], check=True, capture_output=True)
    shutil.rmtree(records)
    paths = [folder / f"{records.name}-node{host}.gtpack" for host in range(hosts)]
    data = b"".join(chunk for kind, chunk in chunks(paths[0].read_bytes()) if kind == DATA)
    del paths[odd_rank(hosts) // RANKS_PER_HOST], paths[0]
    for path in paths:
        pack = path.read_bytes()
        kept = [(data if kind == END else b"") + c for kind, c in chunks(pack) if kind != DATA]
        path.write_bytes(pack[:HEADER_SIZE] + b"".join(kept))
    return folder


def report(b, folder, hosts):
    cost, text = measure(b.command, "report", folder)
    assert text.count("ERROR") == 1, text
    assert f"Rank {odd_rank(hosts)} broke step at collective {ODD_POSITION}:" in text, text
    assert "train.py:57" in text, text
    return cost


def compare(b, source, write, hosts):
    tenth = round(hosts / 10)
    large, small = write(b, hosts), write(b, tenth)
    files = sorted(large.iterdir())
    rounds = [
        (report(b, large, hosts), measure("cksum", *files)[0], report(b, small, tenth))
        for _ in range(b.rounds)
    ]
    own = [cost for cost, _, _ in rounds]
    size = sum(path.stat().st_size for path in files)
    tell(
        f"{hosts * RANKS_PER_HOST:,} ranks, from {size / 2**30:.1f} GiB of {source}",
        f"{estimate([cost.seconds for cost in own], 1)} s, "
        f"{statistics.fmean(cost.cpu_seconds for cost in own):.1f} s of CPU, "
        f"{max(cost.mebibytes for cost in own):.0f} MiB",
    )
    tell("  beside cksum", f"{estimate([a.seconds / peer.seconds for a, peer, _ in rounds], 1)}x")
    tell(
        f"  beside {tenth * RANKS_PER_HOST:,} ranks",
        f"{estimate([a.cpu_seconds / part.cpu_seconds for a, _, part in rounds], 1)}x the CPU, "
        f"{estimate([a.mebibytes / part.mebibytes for a, _, part in rounds], 1)}x the memory",
    )
    for folder in (large, small):
        shutil.rmtree(folder)


def main():
    with bench(__doc__, rounds=3) as b:
        b.make("bench_nccl_ranks")
        if b.wants("records"):
            compare(b, "records", write_records, 128)
        if b.wants("packs"):
            compare(b, "packs", write_packs, 2048)


if __name__ == "__main__":
    main()
