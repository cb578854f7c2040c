"""Leaves three shards open at each evaluation, and says how far it has got. Dies of EMFILE."""

import os
import resource
import time
from typing import BinaryIO, List

import gputrace

shards: List[BinaryIO] = []


@gputrace.scope("eval")
def evaluate() -> None:
    for _ in range(3):
        shards.append(open(os.devnull, "rb"))  # CULPRIT


def main() -> None:
    # A low limit brings the failure on in a second, not in a week.
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (128, hard))
    for epoch in range(100):
        gputrace.mark(f"epoch {epoch}")
        with gputrace.scope("train"):
            time.sleep(0.02)  # Stands for the steps.
        evaluate()


if __name__ == "__main__":
    main()
