"""When told to, it keeps files until no fd is left."""

import contextlib
import resource
import sys

resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
shards = []
print("ready")
sys.stdin.readline()
with contextlib.suppress(OSError):
    while True:
        shards.append(open("/dev/null"))
shards.clear()
print("full")
sys.stdin.read()
