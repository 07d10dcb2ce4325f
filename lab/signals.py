"""Handle the signals that stop a command. During training, a checkpoint is saved first."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from lab.errors import Interrupted

# SIGHUP reports a closed terminal. A cluster launcher sends SIGUSR2 before a timeout.
STOP_SIGNAL_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR2")
STOP_SIGNALS = [member for member in signal.Signals if member.name in STOP_SIGNAL_NAMES]


def list_stop_signals() -> list[signal.Signals]:
    """Return the signals to handle. Under `nohup`, SIGHUP stays ignored."""
    return [s for s in STOP_SIGNALS if s.name != "SIGHUP" or signal.getsignal(s) != signal.SIG_IGN]


@contextmanager
def handle_stop_signals(handler: Callable[[int], None]) -> Iterator[None]:
    previous_handlers = {number: signal.getsignal(number) for number in list_stop_signals()}
    if threading.current_thread() is not threading.main_thread():
        previous_handlers = {}  # only the main thread receives signals
    for number in previous_handlers:
        signal.signal(number, lambda received, frame: handler(received))
    try:
        yield
    finally:
        for number, previous_handler in previous_handlers.items():
            signal.signal(number, previous_handler)


def raise_interrupted(signal_number: int) -> None:
    raise Interrupted(signal_number)
