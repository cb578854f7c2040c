"""`gputrace export --format folded`, as flamegraph.pl draws it."""

import pytest

from consumers import in_flame_graph
from marking import run_job

MIB = 1 << 20

# A burst that is over, a lower limit that is then met, and some cleaning up.
THREE_MOMENTS = """
    def burst(): keep(200)
    def shards(): keep(20)
    def release(count):
        for _ in range(count): os.close(kept.pop())
    burst()
    release(200)
    shards()
    try: exhaust()
    except OSError: release(len(kept) - 5)
    os._exit(1)
"""


def by_function(weights):
    return {name.split(" (")[0]: weight for name, weight in weights.items()}


def test_at_the_failure_the_peak_and_the_end(tracer, tmp_path):
    run_job(tracer, THREE_MOMENTS)
    pack = tmp_path / "run.gtpack"
    for trace in (tracer.folder, pack):
        failure, said = in_flame_graph(tracer, trace)
        assert "fd by count, when open failed (pid" in said
        assert by_function(failure).items() >= {"all": 64, "shards": 20, "exhaust": 41}.items()
        peak, _ = in_flame_graph(tracer, trace, "--at", "peak")
        assert by_function(peak).items() >= {"all": 203, "burst": 200, "[file]": 200}.items()
        end, _ = in_flame_graph(tracer, trace, "--at", "end")
        assert by_function(end).items() >= {"all": 8, "shards": 5}.items()
        if trace != pack:
            assert tracer.gputrace("fold", "--ended").returncode == 0
            assert tracer.gputrace("pack", "--output", pack).returncode == 0


def test_bytes_counts_processes_and_native_frames(tracer):
    body = """
        import mmap
        def shard(): kept.append(mmap.mmap(-1, 5 << 20))
        shard.__code__ = shard.__code__.replace(co_name="a;b\\n<c> 7", co_qualname="a;b\\n<c> 7")
        child = os.fork()
        for _ in range(2 if child else 3): shard()
        if child: os.wait()
        kept.append(bytearray(b"x") * (64 << 20))
    """
    run_job(tracer, body, 0)
    hostile = "a,b\\x0a(c) 7"  # flamegraph.pl itself rounds the angle brackets.
    sizes, _ = in_flame_graph(tracer, "--resource", "mapping")
    assert by_function(sizes)[hostile] == 25 * MIB
    assert len([name for name in sizes if name.startswith("pid ")]) == 2
    counts, _ = in_flame_graph(tracer, "--resource", "mapping", "--by", "count")
    assert by_function(counts)[hostile] == 5
    native, _ = in_flame_graph(tracer, "--resource", "mapping", "--native")
    assert native["all"] == sizes["all"]
    assert len(native) > len(sizes)

    heap, said = in_flame_graph(tracer)
    assert "heap by bytes, at each process's peak" in said
    assert max(weight for name, weight in heap.items() if "job.py" in name) == pytest.approx(
        128 * MIB, rel=0.05
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--format folded --resource fds", "the job held no `fds`; it held fd, "),
        ("--format folded --at failure --resource fd", "no finding has a failure for lack of fd"),
        ("--format folded --by bytes --resource fd", "has no size; try --by count"),
        ("--at peak", "are for --format folded"),
    ],
)
def test_a_mistake_is_named_and_spoils_no_file(tracer, tmp_path, arguments, message):
    run_job(tracer, "keep(3)", 0)
    output = tmp_path / "earlier"
    output.write_text("earlier")
    result = tracer.gputrace("export", *arguments.split(), "--output", output)
    assert (result.returncode, output.read_text()) == (2, "earlier")
    assert message in result.stderr
