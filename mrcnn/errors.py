"""The exceptions that users see, and checks of settings."""

from collections.abc import Collection
from numbers import Integral


class InputError(ValueError):
    """Bad input. The message names the file or the setting, and the cause."""


class WriteError(OSError):
    """A file could not be written. The message names it, the cause and the way out."""

    def __init__(self, message: str, errno: int | None = None) -> None:
        super().__init__(message)
        self.errno = errno


class DivergedError(ArithmeticError):
    """The loss stopped being finite."""


def require_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in list(choices):
        raise InputError(f"{name} must be one of {', '.join(map(str, choices))}, not {value!r}")


def require_integer(name: str, value: object, low: int = 1, high: int = 2**31 - 1) -> None:
    if isinstance(value, bool) or not isinstance(value, int | Integral) or not low <= int(value) <= high:
        raise InputError(f"{name} must be a whole number from {low} to {high}, not {value!r}")


def is_out_of_memory(error: Exception) -> bool:
    """torch has no class for it on a CPU."""
    return isinstance(error, MemoryError) or "memory" in str(error)
