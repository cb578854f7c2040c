"""For the jobs that are looked into: they note what a ledger would know, and keep no reference."""

import json
import os
import sys

groups = {}


def claim(group, kind, key, size=0):
    groups.setdefault(group, {"claims": []})["claims"].append([kind, key, size])


def blob(group, size=3000):
    data = bytes(size)
    claim(group, "memory", id(data), sys.getsizeof(data))
    return data


def fd(group, holder):
    claim(group, "fd", holder.fileno())
    return holder


def array(group, made):
    claim(group, "memory", made.ctypes.data, made.nbytes)
    return made


def tensor(group, made):
    storage = made.untyped_storage()
    claim(group, "memory", storage.data_ptr(), storage.nbytes())
    return made


def announce():
    print(json.dumps({"pid": os.getpid(), "groups": groups}), flush=True)


def wait():
    """Until the test closes the input."""
    announce()
    sys.stdin.read()
    os._exit(0)
