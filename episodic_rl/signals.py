"""Putting off Ctrl-C, SIGTERM and their kin until training is at a point where it can save."""

import contextlib
import signal
import threading
from collections.abc import Iterator

from episodic_rl.errors import Interrupted

_GRACE = 5.0  # seconds after a signal at which a call that hangs is broken off
_state = threading.local()  # `abandonable`, and the `urgent` signal


def ending_signals() -> list[signal.Signals]:
    """Returns the signals with which terminals and job schedulers end a process here."""
    names = "SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGXCPU"
    return [getattr(signal, name) for name in names if hasattr(signal, name)]


@contextlib.contextmanager
def deferred(patient: bool = False) -> Iterator[list[int]]:
    """Collects signals in the yielded list, and raises `Interrupted` on leaving if any came.

    A second signal raises inside any `abandonable` call. So does the first after a few seconds,
    unless `patient`.
    """
    received: list[int] = []
    timer = threading.Timer(_GRACE, lambda: _again(received[0]))

    def handle(number: int, frame: object) -> None:
        received.append(number)
        if len(received) > 1:
            _state.urgent = received[0]
            if getattr(_state, "abandonable", False):
                _interrupt()
        elif not patient:
            timer.start()

    with contextlib.ExitStack() as stack:
        for number in (
            ending_signals() if threading.current_thread() is threading.main_thread() else ()
        ):
            # What the user has set for the rarer ones stays, such as nohup's ignoring of SIGHUP.
            if (
                number in (signal.SIGINT, signal.SIGTERM)
                or signal.getsignal(number) == signal.SIG_DFL
            ):
                stack.callback(
                    signal.signal, number, signal.signal(number, handle) or signal.SIG_DFL
                )
        stack.callback(setattr, _state, "urgent", 0)
        stack.callback(timer.cancel)
        yield received
    if received:
        raise Interrupted(128 + received[0])


@contextlib.contextmanager
def abandonable() -> Iterator[None]:
    """Marks a call of the user's code, which may hang, and around which our own state is sound."""
    before, _state.abandonable = getattr(_state, "abandonable", False), True
    try:
        _interrupt()
        yield
    finally:
        _state.abandonable = before


def _interrupt() -> None:
    if number := getattr(_state, "urgent", 0):
        _state.urgent = 0  # so that saving can ask the envs for their episodes
        raise Interrupted(128 + number)


def _again(number: int) -> None:
    if hasattr(signal, "pthread_kill"):  # only this wakes the main thread from a system call
        signal.pthread_kill(threading.main_thread().ident or 0, number)
    else:
        signal.raise_signal(number)
