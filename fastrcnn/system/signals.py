"""Lets a step finish and be saved when the process is told to stop."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class StopRequest:
    def __init__(self) -> None:
        self.signal_number = 0  # that the ranks agreed on
        self.received = 0  # by this process

    def receive(self, number: int, frame: object) -> None:
        self.received = number

    def should_stop(self) -> bool:
        """Whether any rank got a signal. All ranks ask together, and may on every step: no GPU is waited for."""
        from fastrcnn.system import distributed  # it imports torch, which `predict` may do without

        self.signal_number = distributed.maximum(self.received)
        return self.signal_number > 0


@contextmanager
def deferred_stop() -> Iterator[StopRequest]:
    """Within the block, SIGINT and SIGTERM are only noted."""
    request = StopRequest()
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: signal.signal(number, request.receive) for number in numbers}
    try:
        yield request
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
