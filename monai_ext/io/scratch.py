"""A private temporary folder for patients' files, which is deleted however the program ends."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from monai_ext.store import staged, sweep

#: Its input ends when the process that started it does, even if that is killed.
_WATCHER = "import shutil, sys; sys.stdin.read(); shutil.rmtree(sys.argv[1], ignore_errors=True)"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yield an empty folder that only its owner can enter.

    It goes when the block ends, or on a signal that ends the program. After a kill a small watching process deletes
    it, and if that is killed too, the next `sweep_scratch` does.
    """
    with staged(Path(tempfile.gettempdir(), "unpacked"), private=True) as folder, _deleted_on_signals(folder):
        command = [sys.executable, "-I", "-S", "-c", _WATCHER, str(folder)]
        watcher = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
        try:
            yield folder
        finally:
            watcher.kill()
            watcher.communicate()


def sweep_scratch() -> None:
    """Delete what killed programs have left."""
    sweep(Path(tempfile.gettempdir()))


@contextmanager
def _deleted_on_signals(folder: Path) -> Iterator[None]:
    """Signals that the program handles or ignores are left to it."""

    def end(number: int, frame: object) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        signal.signal(number, signal.SIG_DFL)
        os.kill(os.getpid(), number)

    def in_main_thread() -> bool:
        return threading.current_thread() is threading.main_thread()

    endings = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    for number in endings:
        if in_main_thread() and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, end)
    try:
        yield
    finally:
        for number in endings:
            if in_main_thread() and signal.getsignal(number) is end:
                signal.signal(number, signal.SIG_DFL)
