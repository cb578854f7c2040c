"""Usage: nccl_forms.py SCENARIO

Each way to make and use a communicator, with all its ranks in one process.
"""

import contextlib
import mmap
import os
import resource
import sys
import time
from ctypes import byref, c_int, c_uint64

from bindings import MIB, nccl, opaque, runtime

FLOAT32 = 7
SUM = 0
IN_PROGRESS = 7
NO_COLOUR = (1 << 32) - 1


@contextlib.contextmanager
def group():
    nccl.call("ncclGroupStart")
    yield
    assert nccl.status("ncclGroupEnd") in (0, IN_PROGRESS)


def unique_id():
    unique = opaque(128)
    nccl.call("ncclGetUniqueId", byref(unique))
    return unique


def non_blocking():
    """An ncclConfig_t, of which the simulator reads only `blocking`."""
    return (c_int * 32)()


def await_ready(comm):
    while (status := nccl.read("ncclCommGetAsyncError", comm)) == IN_PROGRESS:
        time.sleep(0.001)
    return status


def init_all(size):
    comms = (c_uint64 * size)()
    nccl.call("ncclCommInitAll", comms, size, None)
    return list(comms)


def all_reduce(comms, count=16):
    """Each rank has a stream of its own, on which it waits for the others."""
    data = runtime.make("cudaMalloc", 4096)
    with group():
        for comm in comms:
            stream = runtime.make("cudaStreamCreate")
            nccl.call("ncclAllReduce", data, data, count, FLOAT32, SUM, comm, stream)


def destroy(comms):
    for comm in comms:
        nccl.call("ncclCommFinalize", comm)
        nccl.call("ncclCommDestroy", comm)


def operations():
    comms = init_all(2)
    data = runtime.make("cudaMalloc", 4096)
    streams = [runtime.make("cudaStreamCreate") for _ in comms]
    for name, *arguments in [
        ("ncclAllReduce", data, data, 1, FLOAT32, 2),
        ("ncclReduce", data, data, 2, FLOAT32, 3, 1),
        ("ncclReduceScatter", data, data, 3, FLOAT32, SUM),
        ("ncclBroadcast", data, data, 4, FLOAT32, 1),
        ("ncclBcast", data, 5, FLOAT32, 1),
        ("ncclAllGather", data, data, 6, FLOAT32),
        ("ncclAlltoAll", data, data, 7, FLOAT32),
        ("ncclGather", data, data, 8, FLOAT32, 1),
        ("ncclScatter", data, data, 9, FLOAT32, 1),
    ]:
        with group():
            for comm, stream in zip(comms, streams, strict=True):
                nccl.call(name, *arguments, comm, stream)
    with group():
        nccl.call("ncclSend", data, 10, FLOAT32, 1, comms[0], streams[0])
        nccl.call("ncclRecv", data, 10, FLOAT32, 0, comms[1], streams[1])
    block = nccl.make("ncclMemAlloc", 2 * MIB)
    nccl.call("ncclCommDeregister", comms[0], nccl.read("ncclCommRegister", comms[0], block, MIB))
    window = c_uint64()
    nccl.call("ncclCommWindowRegister", comms[0], block, MIB, byref(window), 0)
    nccl.call("ncclCommWindowDeregister", comms[0], window.value)
    nccl.call("ncclMemFree", block)
    destroy(comms)


def family(config=None):
    """Four ranks, split in reverse into ranks 3 and 1, and 0, and shrunk by rank 1."""
    unique = unique_id()
    world, halves, rest = ((c_uint64 * 4)() for _ in range(3))
    with group():
        for rank in range(4):
            runtime.call("cudaSetDevice", rank)
            out = byref(world, 8 * rank)
            if rank % 2:
                nccl.call("ncclCommInitRankConfig", out, 4, unique, rank, config)
            else:
                nccl.call("ncclCommInitRankScalable", out, 4, rank, 1, byref(unique), config)
    assert [await_ready(comm) for comm in world] == [0] * 4
    with group():
        for rank, colour in enumerate([0, 1, NO_COLOUR, 1]):
            nccl.call("ncclCommSplit", world[rank], colour, 9 - rank, byref(halves, 8 * rank), None)
    assert [await_ready(comm) for comm in world] == [0] * 4
    with group():
        for rank in (0, 2, 3):
            out = byref(rest, 8 * rank)
            nccl.call("ncclCommShrink", world[rank], byref(c_int(1)), 1, out, None, 0)
    assert [await_ready(comm) for comm in world] == [0] * 4
    groups = [list(world), [halves[0]], [halves[1], halves[3]], [rest[0], rest[2], rest[3]]]
    for comms in groups:
        all_reduce(comms, len(comms))
    for comms in groups:
        destroy(comms)


def family_non_blocking():
    family(non_blocking())


def one_variable_for_two_splits():
    world, child, children = world_of_one(), c_uint64(), []
    for colour in range(2):
        nccl.call("ncclCommSplit", world, colour, 0, byref(child), None)
        await_ready(world)
        children.append(child.value)
    for count, comm in enumerate(children, 1):
        all_reduce([comm], count)


def world_of_one():
    runtime.call("cudaSetDevice", 0)
    world = c_uint64()
    nccl.status("ncclCommInitRankConfig", byref(world), 1, unique_id(), 0, non_blocking())
    await_ready(world.value)
    return world.value


def child_without_blocking(call):
    """Rank 0's call cannot finish before rank 1 has made its own. Rank 2 gets no child."""
    unique = unique_id()
    world, children = (c_uint64 * 3)(), (c_uint64 * 3)(1, 1, 1)
    with group():
        for rank in range(3):
            runtime.call("cudaSetDevice", rank)
            out = byref(world, 8 * rank)
            nccl.call("ncclCommInitRankConfig", out, 3, unique, rank, non_blocking())
    assert [await_ready(comm) for comm in world] == [0] * 3
    call(world[0], 0, byref(children, 0))
    assert (children[0], nccl.read("ncclCommGetAsyncError", world[0])) == (0, IN_PROGRESS)
    for rank in (1, 2):
        call(world[rank], rank, byref(children, 8 * rank))
    assert [await_ready(comm) for comm in world] == [0] * 3
    all_reduce([children[1], children[0]])


def split_without_blocking():
    child_without_blocking(
        lambda parent, rank, out: nccl.call(
            "ncclCommSplit", parent, NO_COLOUR if rank == 2 else 0, rank, out, None
        )
    )


def shrink_without_blocking():
    child_without_blocking(
        lambda parent, rank, out: (
            rank == 2 or nccl.call("ncclCommShrink", parent, byref(c_int(2)), 1, out, None, 0)
        )
    )


def variables_that_are_gone():
    """Each handle is taken out of its variable, whose page is then unmapped."""
    pages = [mmap.mmap(-1, mmap.PAGESIZE) for _ in range(2)]
    runtime.call("cudaSetDevice", 0)
    with group():
        nccl.call(
            "ncclCommInitRankConfig",
            byref(c_uint64.from_buffer(pages[0])),
            1,
            unique_id(),
            0,
            non_blocking(),
        )
        world = c_uint64.from_buffer(pages[0]).value
        pages[0].close()
    await_ready(world)
    nccl.call("ncclCommSplit", world, 0, 0, byref(c_uint64.from_buffer(pages[1])), None)
    await_ready(world)
    child = c_uint64.from_buffer(pages[1]).value
    pages[1].close()
    all_reduce([child], 1)


def variable_reused_for_the_parent():
    world, variable = world_of_one(), c_uint64()
    nccl.call("ncclCommSplit", world, 0, 0, byref(variable), None)
    await_ready(world)
    child, variable.value = variable.value, world
    all_reduce([world], 2)
    all_reduce([child], 1)


def empty_calls():
    """Only rank 0 makes the empty collective. Its empty send waits for the receive."""
    comms = init_all(2)
    data = runtime.make("cudaMalloc", 4096)
    streams = [runtime.make("cudaStreamCreate") for _ in comms]
    nccl.call("ncclAllReduce", data, data, 0, FLOAT32, SUM, comms[0], streams[0])
    runtime.call("cudaStreamSynchronize", streams[0])
    nccl.call("ncclSend", data, 0, FLOAT32, 1, comms[0], streams[0])
    assert runtime.status("cudaStreamQuery", streams[0]) != 0
    nccl.call("ncclRecv", data, 0, FLOAT32, 0, comms[1], streams[1])
    destroy(comms)


def graph():
    (comm,) = init_all(1)
    data = runtime.make("cudaMalloc", 4096)
    captured, beside = (runtime.make("cudaStreamCreate") for _ in range(2))
    runtime.call("cudaStreamBeginCapture", captured, 2)
    nccl.call("ncclAllReduce", data, data, 1, FLOAT32, SUM, comm, captured)
    nccl.call("ncclAllGather", data, data, 1, FLOAT32, comm, beside)
    runtime.read("cudaStreamEndCapture", captured)


def stuck_in_init():
    runtime.call("cudaSetDevice", 0)
    print("joining", flush=True)
    nccl.make("ncclCommInitRank", 2, unique_id(), 0)


def watchdog():
    (comm,) = init_all(1)
    errors = [nccl.read("ncclCommGetAsyncError", comm) for _ in range(1000)]
    nccl.call("ncclCommAbort", comm)
    sys.exit(any(errors))


def init():
    sys.exit(nccl.raw.ncclCommInitAll((c_uint64 * 2)(), 2, None) != 0)  # FAILS


def init_without_fds():
    destroy(init_all(1))
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    with contextlib.suppress(OSError):
        while True:
            os.dup(0)
    # Room for the simulator's own brief use of one, and for one rank's socket.
    os.close(63)
    init()


def retry():
    assert nccl.status("ncclCommInitAll", (c_uint64 * 1)(), 1, None) != 0
    destroy(init_all(1))


def churn():
    for _ in range(20):
        destroy(init_all(1))
        time.sleep(0.02)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
