"""Keeps changing its heap until its input closes, and then prints a digest of each round."""

import collections
import gc
import random
import select
import sys
import zlib

import planting
from planting import blob


class Link:
    def __init__(self, data, previous):
        self.data, self.previous = data, previous


class Cycle:
    def __init__(self, data):
        self.data, self.me = data, self


steady = [blob("steady") for _ in range(200)]
table = {index: blob("table") for index in range(200)}
rebuilt = [blob("rebuilt") for _ in range(200)]
left, right = [blob("moving") for _ in range(200)], []
ring = collections.deque(blob("ring") for _ in range(200))
chain = None
for _ in range(200):
    chain = Link(blob("chain"), chain)
decoys = {}


def churn(seed):
    """Frees and reuses memory all around what is kept, which moves as it grows and shrinks."""
    global rebuilt, chain
    rng, digest = random.Random(seed), 0
    for step in range(300):
        size = rng.randrange(1, 300)
        decoys[rng.randrange(40)] = rng.choice([list, tuple, set, collections.deque])(
            bytes(rng.choice([10, 3000])) for _ in range(size // 10)
        )
        steady.extend(range(size * 10))
        del steady[200:]
        table.update(dict.fromkeys(range(-size, 0)))
        for key in range(-size, 0):
            del table[key]
        rebuilt = rebuilt + []
        ring.rotate(size)
        chain = Link(chain.data, chain.previous)
        source, target = (left, right) if left and (not right or step % 100 < 50) else (right, left)
        for _ in range(min(len(source), 20)):
            target.append(source.pop())
        Cycle([size] * size)
        if step == 150:
            gc.collect()
        digest = zlib.crc32(
            repr((size, len(steady), len(table), len(decoys[min(decoys)]))).encode(), digest
        )
    decoys.clear()
    return digest


planting.announce()
digests = {churn(0)}
while not select.select([sys.stdin], [], [], 0)[0]:
    digests.add(churn(0))
print(sorted(digests))
