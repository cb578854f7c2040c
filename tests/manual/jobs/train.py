"""For so many steps, and with --log, it leaks an fd in each."""

import os
import sys
import time

logs = []
for _ in range(int(sys.argv[1])):
    if "--log" in sys.argv:
        logs.append(open(os.devnull))
    time.sleep(0.01)
