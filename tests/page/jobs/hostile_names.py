"""Runs out of fds with the name in argv[1] as its file, function, source line and open files."""

import os
import resource
import sys

name = sys.argv[1]
path = os.path.join(sys.argv[2], name.replace("/", "_"))
kept = []
scope = {"kept": kept, "open": open, "path": path}
exec(compile("def leak():\n    kept.append(open(path))", path, "exec"), scope)
leak = scope["leak"]
leak.__code__ = leak.__code__.replace(co_name=name)
if hasattr(leak.__code__, "co_qualname"):
    leak.__code__ = leak.__code__.replace(co_qualname=name)
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
while True:
    leak()
