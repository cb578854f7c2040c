"""Usage: nccl_ranks.py SCENARIO FOLDER

One rank of a job on the simulated NCCL, without PyTorch. The launcher is torchrun's variables or
Open MPI's, and the ranks exchange their unique ids through FOLDER. `steady` is healthy, and in
`sizes` the last rank disagrees. Neither waits for its stream, so both end by themselves.
"""

import os
import sys
import time
from ctypes import byref, c_uint64
from pathlib import Path

from bindings import nccl, opaque, runtime

FLOAT32 = 7
SUM = 0


def setting(*names):
    return int(next(os.environ[name] for name in names if name in os.environ))


RANK = setting("RANK", "OMPI_COMM_WORLD_RANK")
SIZE = setting("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE")
DEVICE = setting("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK")
FOLDER = Path(sys.argv[2])

# Called directly, so that reports name the lines below.
all_reduce = nccl.raw["ncclAllReduce"]
all_reduce.argtypes = [c_uint64] * 7


def shared_id(name):
    unique, path = opaque(128), FOLDER / name
    if RANK == 0 and not path.exists():
        nccl.call("ncclGetUniqueId", byref(unique))
        path.with_suffix(".new").write_bytes(bytes(unique))
        path.with_suffix(".new").rename(path)
    while not path.exists():
        time.sleep(0.01)
    return type(unique).from_buffer_copy(path.read_bytes())


def join(name="world"):
    runtime.call("cudaSetDevice", DEVICE)
    return nccl.make("ncclCommInitRank", SIZE, shared_id(name), RANK)


def train(odd_rank):
    comm, stream = join(), runtime.make("cudaStreamCreate")
    data = runtime.make("cudaMalloc", 4096)
    for step in range(20):
        if step == 12 and odd_rank == RANK:
            all_reduce(data, data, 96, FLOAT32, SUM, comm, stream)  # CULPRIT
        else:
            all_reduce(data, data, 128, FLOAT32, SUM, comm, stream)  # USUAL
    if odd_rank is not None:
        nccl.call("ncclCommAbort", comm)
        os._exit(1)
    nccl.call("ncclCommDestroy", comm)


if __name__ == "__main__":
    train({"steady": None, "sizes": SIZE - 1}[sys.argv[1]])
