"""The command's terminal output: results, one line for each error, and a progress bar."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from hsa._base.errors import DATA, Argument, ArgumentError
from hsa._base.progress import Progress, open_progress_bar

# The exceptions that invalid files, invalid flags and a full disk raise.
EXPECTED_ERRORS = (ValueError, TypeError, OSError, ImportError, MemoryError)


def _format_flag(argument: Argument) -> str:
    """Return the flag that corresponds to an argument in one of the library's messages."""
    if argument == DATA:
        return "the image"
    flag, value = f"--{argument.name.replace('_', '-')}", argument.value
    if value is ... or value is True:
        return flag
    return f"{flag} {','.join(map(str, value)) if isinstance(value, tuple) else str(value).lower()}"


def print_message(line: str) -> None:
    """Print a result. A file's name may hold bytes that the terminal's encoding does not."""
    encoding = sys.stdout.encoding or "utf-8"
    print(line.encode(encoding, "replace").decode(encoding), flush=True)


def process_files(paths: list[Path], process_file: Callable[[Path], None]) -> int:
    """Process each of `paths`, and continue after an error. Return the exit status."""
    status = 0
    for path in paths:
        try:
            with warnings.catch_warnings(record=True) as caught:
                process_file(path)
            for text in dict.fromkeys(str(warning.message) for warning in caught):
                print_error(f"note: {text}", path)
        except Exception as error:
            print_error(error if isinstance(error, EXPECTED_ERRORS) else f"unexpected {error!r}", path)
            status = 1
    return status


def print_error(cause: BaseException | str, path: Path | None = None) -> None:
    """Print one line on standard error."""
    text = str(cause)
    if isinstance(cause, MemoryError):
        text = "not enough memory. A Zarr store is restored block by block"
    elif isinstance(cause, OSError) and cause.strerror:
        text = f"{cause.strerror}: {cause.filename}" if cause.filename not in (None, str(path)) else cause.strerror
    elif isinstance(cause, ArgumentError):
        text = cause.format_message(_format_flag)
    elif isinstance(cause, KeyboardInterrupt):
        text = "interrupted"
    text = "; ".join([text, *getattr(cause, "__notes__", ())])
    line = f"hsa: {text}" if path is None else f"hsa: {path}: {text}"
    print(" ".join(line.splitlines()).rstrip(), file=sys.stderr)


@contextmanager
def open_progress(label: str, is_enabled: bool | None) -> Iterator[Progress]:
    """Open a progress bar. If `is_enabled` is None, it appears only on a terminal and after half a second."""
    if not (sys.stderr.isatty() if is_enabled is None else is_enabled):
        yield None
        return
    with open_progress_bar("cli", label, delay=0 if is_enabled else 0.5, leave=False) as progress:
        yield progress
