"""Imported by the fork server, so that each worker starts with torch and Lightning loaded."""

import os
import signal

from lab import signals
from lab.launch.entry_points import import_train_function

FORK_SERVER_PID = os.getpid()


def _handle_stop_signal(signal_number: int, frame: object) -> None:
    """Ignore the signal in the fork server. Exit a worker that has not installed its handler yet.

    The server must survive a signal to the process group, because the command needs it to wait
    for the workers' checkpoints.
    """
    if os.getpid() != FORK_SERVER_PID:
        os._exit(128 + signal_number)


for stop_signal in signals.list_stop_signals():
    signal.signal(stop_signal, _handle_stop_signal)
import_train_function()
