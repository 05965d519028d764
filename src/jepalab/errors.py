"""The one exception that means "your input", as opposed to "our bug"."""

import numbers
import sys


class InputError(ValueError):
    """Something the user can mend. The command prints the message and exits with 2."""


def check_platform() -> None:
    if sys.platform == "win32":
        raise InputError("jepalab does not run on Windows itself; use WSL, and install it there")


def check_range(what: str, value: float, lowest: float, highest: float) -> None:
    if not isinstance(value, numbers.Real):
        raise InputError(f"{what} must be a number, not {value!r}")
    if not lowest <= value <= highest:
        raise InputError(f"{what} must be from {lowest:,} to {highest:,}, not {value}")


def check_whole(what: str, value: object, lowest: int, highest: int) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise InputError(f"{what} must be a whole number, not {value!r}")
    check_range(what, int(value), lowest, highest)


def check_seed(seed: int) -> int:
    check_whole("the seed", seed, 0, 2**63 - 1)
    return seed
