"""Marks for tests of behaviour that only some operating systems have."""

import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest


def can_create_symlinks():
    """Windows requires a privilege for it, and Wine reports success without creating one."""
    with tempfile.TemporaryDirectory() as directory:
        link = Path(directory, "link")
        with suppress(OSError):
            link.symlink_to("target")
        return link.is_symlink()


IS_WINDOWS = sys.platform == "win32"
requires_windows = pytest.mark.skipif(not IS_WINDOWS, reason="tests behaviour of Windows")
requires_symlinks = pytest.mark.skipif(not can_create_symlinks(), reason="needs symbolic links")
