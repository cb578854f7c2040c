"""Keeps the first bytes of each message for debugging. A view keeps the whole message."""

import time


class Receiver:
    def __init__(self) -> None:
        self.headers: list[memoryview] = []

    def handle(self, message: bytes) -> None:
        self.headers.append(memoryview(message)[:16])  # KEEPER


receiver = Receiver()
for number in range(400):
    receiver.handle(b"." * (500_000 + number))  # CULPRIT
    time.sleep(0.01)
