"""Usage: torch_accounts.py NAME. Each function uses the card, then prints PyTorch's own figures.

The program leaves through _exit, so that what is live then is what the trace ends with.
"""

import json
import os
import random
import sys

import torch

MIB = 1 << 20
GIB = 1 << 30


def empty(size):
    return torch.empty(size, dtype=torch.uint8, device="cuda")


def leave(status):
    figures = {
        "allocated": torch.cuda.memory_allocated(),
        "reserved": torch.cuda.memory_reserved(),
        "peak_allocated": torch.cuda.max_memory_allocated(),
        "peak_reserved": torch.cuda.max_memory_reserved(),
    }
    print(json.dumps(figures), flush=True)
    os._exit(status)


def churn():
    """Tensors of every size class come and go, and the cache shrinks twice on the way."""
    dice, kept = random.Random(0), []
    for step in range(600):
        kept.append(empty(int(2 ** dice.uniform(0, 27))))
        if dice.random() < 0.7:
            kept.pop(dice.randrange(len(kept)))
        if step in (200, 400):
            torch.cuda.empty_cache()
    return kept


def fails_after_churn():
    kept = churn()
    kept.append(empty(10 * GIB))
    try:
        empty(6 * GIB)
    except torch.cuda.OutOfMemoryError:
        leave(1)


def graph_pool():
    graph, source = torch.cuda.CUDAGraph(), empty(MIB)
    with torch.cuda.graph(graph):
        source.clone()
        torch.empty(12 * GIB, dtype=torch.uint8, device="cuda")  # CAPTURED
    try:
        empty(6 * GIB)
    except torch.cuda.OutOfMemoryError:
        leave(1)


def private_pool():
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        empty(12 * GIB)
    try:
        empty(6 * GIB)
    except torch.cuda.OutOfMemoryError:
        leave(1)


def flushes_then_dies():
    empty(10 * GIB)
    empty(12 * GIB)  # Refused until PyTorch has given the first back.
    leave(1)


def stream_beside_a_small_cache():
    kept = [empty(14 * GIB)]
    scratch = empty(GIB)
    kept.append(empty(torch.cuda.mem_get_info()[0] - 4 * MIB))
    del scratch
    torch.cuda.Stream()


def two_backward_lines():
    first, second, third = (
        torch.ones(n * GIB // 4, device="cuda", requires_grad=True) for n in (3, 2, 4)
    )
    first.sum().backward()  # FIRST
    second.sum().backward()  # SECOND
    third.sum().backward()  # THIRD


globals()[sys.argv[1]]()
