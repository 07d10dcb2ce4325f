"""Training silences only the disk errors of background threads, and only while it runs."""

import errno
import threading

from lab.launch import entry_points


def test_only_disk_full_errors_of_background_threads_are_silenced(monkeypatch):
    disk_full, other_error = OSError(errno.ENOSPC, "full"), ValueError("other")
    reported = []

    def raise_error(error):
        raise error

    def raise_in_threads(*_):
        for error in (disk_full, other_error):
            thread = threading.Thread(target=raise_error, args=(error,))
            thread.start()
            thread.join()

    monkeypatch.setattr(threading, "excepthook", lambda info: reported.append(info.exc_value))
    monkeypatch.setattr(entry_points, "import_train_function", lambda: raise_in_threads)
    entry_points.train_in_process(None, None)
    assert reported == [other_error]
    raise_in_threads()
    assert reported == [other_error, disk_full, other_error]
