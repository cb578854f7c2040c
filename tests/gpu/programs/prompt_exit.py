"""Ends a job at its uncaught error. After a failed backward pass, the autograd thread may still
want the GIL while the interpreter shuts down, and PyTorch then aborts."""

import os
import sys


def install():
    def end(*error):
        sys.__excepthook__(*error)
        sys.stdout.flush()
        os._exit(1)

    sys.excepthook = end
