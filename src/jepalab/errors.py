"""The one exception that means "your input", as opposed to "our bug"."""

import numbers


class InputError(ValueError):
    """Something the user can mend. The command prints the message and exits with 2."""


def check_range(what: str, value: float, lowest: float, highest: float) -> None:
    if not lowest <= value <= highest:
        raise InputError(f"{what} must be from {lowest:,} to {highest:,}, not {value}")


def check_whole(what: str, value: object, lowest: int, highest: int) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise InputError(f"{what} must be a whole number, not {value!r}")
    check_range(what, int(value), lowest, highest)


def check_seed(seed: int) -> int:
    check_whole("the seed", seed, 0, 2**63 - 1)
    return seed
