"""Putting off Ctrl-C and SIGTERM until training is at a point where it can save."""

import contextlib
import signal
import threading
from collections.abc import Iterator

from episodic_rl.errors import Interrupted


@contextlib.contextmanager
def deferred() -> Iterator[list[int]]:
    """Collects signals in the yielded list, and raises `Interrupted` on leaving if any came.

    A second Ctrl-C raises at once, for an env that hangs.
    """
    received: list[int] = []

    def handle(number: int, frame: object) -> None:
        if received and number == signal.SIGINT:
            raise Interrupted(128 + number)
        received.append(number)

    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                stack.callback(
                    signal.signal, number, signal.signal(number, handle) or signal.SIG_DFL
                )
        yield received
    if received:
        raise Interrupted(128 + received[0])
