"""Usage: torch_advice.py SCENARIO [HOW]

Jobs on which a report could easily give the wrong cause or cure.
"""

import os
import signal
import sys

MIB = 1 << 20
GIB = 1 << 30
EXPANDABLE = "expandable_segments:True"

if sys.argv[2:] == ["environ"]:
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = EXPANDABLE

import torch  # noqa: E402


def take(size):
    return torch.empty(size, dtype=torch.uint8, device="cuda")


def retry_in_backward(ending):
    """The gradient fits once the cache is emptied, unless the blocks are still in use."""
    weights = torch.empty(3 * GIB // 4, device="cuda", requires_grad=True)
    blocks = [take(GIB) for _ in range(7)]
    if ending != "full":
        del blocks
    weights[:8].sum().backward()
    assert torch.cuda.memory_stats()["num_alloc_retries"] == 1
    if ending == "term":
        os.kill(os.getpid(), signal.SIGTERM)
    raise KeyError("unrelated")


def during_capture(how):
    counter = torch.zeros(8, device="cuda")
    take(8 * GIB)
    if how == "cured":
        torch.cuda.empty_cache()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.capture_begin()
        take(4 * GIB)
        counter += 1
        graph.capture_end()


def fragments(how):
    if how == "call":
        torch.cuda.memory._set_allocator_settings(EXPANDABLE)
    if how == "late":
        take(1)
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = EXPANDABLE
    big, small = [], []
    # Expandable segments unmap the gaps only where they are wider than a page.
    count, size = (8, 254 * MIB) if how == "late" else (90, 18 * MIB)
    for _ in range(count):
        if how == "late":
            take(size + 2 * MIB)
        small.append(take(2 * MIB))
        big.append(take(size))
    del big
    take(900 * MIB)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
