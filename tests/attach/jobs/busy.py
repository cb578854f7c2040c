"""Usage: busy.py working|sleep|read|lock. Threads hash, allocate, open, import, fork and spawn, and
check all their results. With one of the last three there is only one thread, which waits in that.

SIGUSR1 plants an event, and SIGTERM ends it.
"""

import hashlib
import os
import signal
import subprocess
import sys
import threading
import time
import warnings
import zlib

warnings.filterwarnings("ignore", "This process .* is multi-threaded")

stopping = False
planted = 0


def plant(*_):
    global planted
    planted += 1
    os.close(os.open(f"planted-{planted}", os.O_CREAT))
    os.write(1, b"planted-%d\n" % planted)


def compute():
    data = bytes(range(256)) * 400
    total = sum(i**0.5 for i in range(2000))
    return hashlib.sha256(zlib.decompress(zlib.compress(data))).hexdigest(), total


def files():
    with open(__file__, "rb") as source:
        return len(source.read())


def fork():
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        import cmath  # A load in the child.

        os.write(writer, str(cmath.sqrt(-4)).encode())
        os._exit(0)
    os.close(writer)
    with open(reader) as result:
        return os.waitpid(child, 0)[1], result.read(2)


def spawn():
    return subprocess.run(["echo", "same"], capture_output=True, check=True).stdout


def repeat(work, expected):
    rounds = 0
    while not stopping or rounds == 0:
        assert work() == expected
        rounds += 1
        time.sleep(0.002)


def wait_in(call):
    if call == "read":
        os.read(0, 1)
    elif call == "lock":
        with (lock := threading.Lock()):
            lock.acquire()
    else:
        time.sleep(1e6)
    sys.exit("the wait ended early")


signal.signal(signal.SIGUSR1, plant)
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
works = [compute, files, fork, spawn]
results = [work() for work in works]
working = sys.argv[1] == "working"
threads = [threading.Thread(target=repeat, args=pair) for pair in zip(works, results) if working]
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1, signal.SIGTERM])
for thread in threads:
    thread.start()
signal.pthread_sigmask(signal.SIG_SETMASK, [])
try:
    print("ready")
    while working:
        assert compute() == results[0]
    wait_in(sys.argv[1])
finally:
    stopping = True
    for thread in threads:
        thread.join()
    print([work() for work in works])
