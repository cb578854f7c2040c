"""The test whose failure docs/python.md shows."""

import logging

log = logging.getLogger("train")


def test_training():
    log.addHandler(logging.FileHandler("train.log"))
