"""What a command must know of the shell and the console that start it."""

import glob
import signal
import sys
from pathlib import Path

if sys.platform == "win32":
    TERMINATION_SIGNALS = (signal.SIGTERM, signal.SIGBREAK)  # The second is Ctrl-Break.
else:
    TERMINATION_SIGNALS = (signal.SIGTERM, signal.SIGHUP)


def expand_wildcards(path: Path) -> list[Path]:
    """Return the sorted matches of `*` and `?` on Windows, whose shells pass them on. With no match, return `path`."""
    if sys.platform != "win32":
        return [path]
    pattern = str(path).replace("[", "[[]")  # Brackets are common in file names.
    return [Path(name) for name in sorted(glob.glob(pattern))] or [path]
