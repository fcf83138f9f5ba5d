"""The one exception for faults that the user can mend, and how it reaches them."""

from __future__ import annotations

import os
import re
import signal
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import TracebackType
from typing import Any

STOPPED = "stopped; the same command goes on from here"
_UNSUPPORTED = re.compile("not supported|unsupported|not implemented|no .*decoder", re.IGNORECASE)


class InputError(Exception):
    """Bad input. The message is one line: the file, the cause and the way out."""


class CasesFailed(InputError):
    """Raised once every other case is finished. `rows` has all the cases, the failed ones with their `error`."""

    def __init__(self, rows: Sequence[dict[str, Any]]) -> None:
        errors = [row["error"] for row in rows if "error" in row]
        super().__init__(errors[0] + (f" ({len(errors)} of {len(rows)} cases failed)" if len(rows) > 1 else ""))
        self.rows = rows


def first_line(error: BaseException) -> str:
    """The gist of a library's exception, short enough to quote."""
    lines = str(error).strip().splitlines()
    return lines[0][:200] if lines else type(error).__name__


@contextmanager
def reading(path: object, what: str) -> Iterator[None]:
    """Turn whatever a decoder raises on a damaged file into an `InputError` that names the file."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except FileNotFoundError:
        raise InputError(f"{path}: no such file") from None
    except Exception as error:
        # ITK puts the source location first and the cause last.
        cause = str(error).strip().splitlines()[-1][:200] if "SimpleITK" in str(error) else first_line(error)
        if isinstance(error, NotImplementedError) or _UNSUPPORTED.search(cause):
            raise InputError(
                f"{path}: is {what} of a form that is not supported; save it in another ({cause})"
            ) from error
        raise InputError(f"{path}: cannot be read as {what}; it may be truncated or damaged ({cause})") from error


def explain(error: BaseException) -> str | None:
    """The line to show for `error` if the user can mend it, looking through MONAI's wrapping; else None."""
    chain = [error]
    while (cause := chain[-1].__cause__) is not None:
        chain.append(cause)
    for link in chain:
        if isinstance(link, InputError):
            return str(link)
    root = chain[-1]
    if isinstance(root, OSError) and root.strerror:
        return f"{root.filename}: {root.strerror}" if root.filename else root.strerror
    if isinstance(root, (TypeError, ValueError)) and str(error).startswith("Failed to instantiate"):
        return f"a setting was refused: {first_line(root)}"
    return None


def cause_of(error: Exception) -> str:
    """The line for bad input. Anything else is a fault of ours, and is raised again."""
    if (line := explain(error)) is None:
        raise error
    return line


def show_input_errors_plainly() -> None:
    """Print one line instead of a traceback when bad input ends the program. Callers can still catch it."""
    fallback = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if isinstance(error, KeyboardInterrupt):
            print(STOPPED, file=sys.stderr)
        elif (line := explain(error)) is None:
            fallback(kind, error, trace)
        else:
            print(f"error: {line}", file=sys.stderr)

    sys.excepthook = hook


def stop_promptly(grace_seconds: float = 2) -> None:
    """End the process soon after Ctrl-C. Python sees it only between PyTorch's calls, and one can take a minute.

    Only for work that writes every file whole or not at all.
    """
    if os.name != "posix" or threading.current_thread() is not threading.main_thread():
        return
    heard, told = os.pipe()
    os.set_blocking(told, False)
    signal.set_wakeup_fd(told)

    def watch() -> None:
        while os.read(heard, 1)[0] != signal.SIGINT:
            pass
        time.sleep(grace_seconds)
        if not hasattr(sys, "last_value"):  # Python sets it as it reports the interrupt itself.
            print(STOPPED, file=sys.stderr, flush=True)
            os._exit(130)

    threading.Thread(target=watch, daemon=True).start()


def without_paths(message: str, paths: Iterable[Path | str]) -> str:
    """The cause and the way out in `message`, for a table or report. Paths may name patients, so it keeps none.

    Args:
        paths: the files and folders that the message may name. Others are known by their slashes.
    """
    known = {str(form) for path in paths for form in (path, Path(path).absolute())}
    names = {Path(path).name for path in known if Path(path).suffix}
    for path in sorted((path for path in known | names if path in message), key=len, reverse=True):
        # A bare word is a path only as the message's subject.
        start = r"(?<!\w)" if re.search(r"[./\\]", path) and path not in (".", "..", "/") else "^"
        message = re.sub(rf"{start}{re.escape(path)}(?!\w)", "\0", message)
    message = re.sub(r"^[^:;]*[\0/\\][^:]*: ", "", message)
    # What a library said is quoted in brackets. It may hold a piece of a path, or a value from a header.
    message = re.sub(r" \([^()]*(?:\([^()]*\)[^()]*)*[\0/\\'\"].*\)", "", message)
    return re.sub(r"\S*\0(?:[/\\][^;]*| \(series [^)]*\))?|(?<!\S)[.~]*/[^\s;][^;]*", "the file", message)


def root_cause(error: BaseException) -> BaseException:
    """What MONAI has wrapped, perhaps several times."""
    return error if error.__cause__ is None else root_cause(error.__cause__)


def failure_of(error: Exception, subject: object) -> str:
    """The line for anything that ends the work on one of several cases or variants, expected or not."""
    if (line := explain(error)) is not None:
        return line
    root = root_cause(error)
    if isinstance(root, MemoryError) or re.search(r"out of memory|can't allocate memory", str(root)):
        return f"{subject}: ran out of memory; close other programs, or use a machine with more"
    return f"{subject}: met an unexpected {type(root).__name__} ({first_line(root)!r}); please report it"


def fraction(name: str, value: object) -> float:
    if not isinstance(value, (int, float)) or not 0 <= value <= 1:
        raise InputError(f"{name} must be from 0 to 1, not {value!r}")
    return value


def whole_number(name: str, value: object, least: int = 1) -> int:
    """Check a count that may have been typed on the command line."""
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return value
