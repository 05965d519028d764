"""The one exception that means "your input", as opposed to "our bug"."""


class InputError(ValueError):
    """Something the user can mend. The command prints the message and exits with 2."""


def check_range(what: str, value: float, lowest: float, highest: float) -> None:
    if not lowest <= value <= highest:
        raise InputError(f"{what} must be from {lowest:,} to {highest:,}, not {value}")


def check_seed(seed: int) -> int:
    check_range("the seed", seed, 0, 2**63 - 1)
    return seed
