"""The `hsa` command."""

import importlib
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import NoReturn

from hsa._platform.console import TERMINATION_SIGNALS, expand_wildcards

from .arguments import parse_arguments
from .messages import EXPECTED_ERRORS, print_error

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status: 1 if a file failed, 2 for bad arguments."""
    try:
        arguments = parse_arguments(argv)
        if "inputs" in arguments:
            arguments.inputs = [match for path in arguments.inputs for match in expand_wildcards(path)]
        with _raise_on_termination():
            return importlib.import_module(f"{__name__}.{arguments.command}").run_command(arguments)
    except EXPECTED_ERRORS as error:
        print_error(error)
        return 1
    except KeyboardInterrupt as interruption:
        with suppress(OSError):  # The terminal may be closed.
            print_error(interruption)
        return 128 + (interruption.args[0] if isinstance(interruption, _Terminated) else signal.SIGINT)


class _Terminated(KeyboardInterrupt):
    """Raised by a signal, whose number is its argument."""


def _raise_terminated(signal_number: int, frame: object) -> NoReturn:
    raise _Terminated(signal_number)


@contextmanager
def _raise_on_termination() -> Iterator[None]:
    """Turn each of TERMINATION_SIGNALS into an exception, so that staged outputs are cleaned up."""
    with ExitStack() as handlers:
        is_main_thread = threading.current_thread() is threading.main_thread()
        for signal_number in TERMINATION_SIGNALS if is_main_thread else ():
            if signal.getsignal(signal_number) is not signal.SIG_IGN:  # as under nohup
                handlers.callback(signal.signal, signal_number, signal.signal(signal_number, _raise_terminated))
        yield
