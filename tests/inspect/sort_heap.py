"""Waits in the middle of a sort, while its list seems empty."""

import sys

import planting
from planting import blob


def wait(_):
    planting.announce()
    sys.stdin.read()
    sys.exit()


held = [blob("held") for _ in range(200)]
held.sort(key=wait)
