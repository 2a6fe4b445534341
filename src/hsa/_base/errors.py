"""Errors that name arguments, in a form that the command line can format with its flags."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Argument(NamedTuple):
    """An argument that a message names, perhaps with a value to pass."""

    name: str
    value: Any = ...

    def __str__(self) -> str:
        return self.name if self.value is ... else f"{self.name}={self.value!r}"


DATA = Argument("g")


class ArgumentError(ValueError):
    """Its message is given in parts: text, and an `Argument` wherever it names one."""

    def format_message(self, format_argument: Callable[[Argument], str]) -> str:
        return "".join(format_argument(part) if isinstance(part, Argument) else part for part in self.args)

    def __str__(self) -> str:
        return self.format_message(str)
