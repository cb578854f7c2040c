"""Usage: other_library.py jax|cupy. Holds 1 GiB with it, and prints what it says it took."""

import json
import os
import sys

if sys.argv[1] == "jax":
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax

    kept = jax.numpy.zeros(1 << 28).block_until_ready()
    reserved = jax.devices("gpu")[0].memory_stats()["pool_bytes"]
else:
    import cupy

    kept = cupy.zeros(1 << 30, dtype="uint8")
    reserved = cupy.get_default_memory_pool().total_bytes()
print(json.dumps({"reserved": reserved}), flush=True)
os._exit(0)
