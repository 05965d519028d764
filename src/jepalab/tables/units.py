"""Units in cells, such as `405 ms` beside `1.9 s`, or `2.1 K` beside `950`."""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

_PREFIXES = {"p": 1e-12, "n": 1e-9, "u": 1e-6, "\u03bc": 1e-6, "m": 1e-3, "c": 1e-2, "d": 0.1}
_PREFIXES |= {"h": 1e2, "k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12, "P": 1e15}
_PREFIXES |= {f"{letter}i": 1024.0**power for power, letter in enumerate("KMGTP", 1)}
_COUNTS = {"k": 1e3, "K": 1e3, "M": 1e6, "Mil": 1e6, "G": 1e9, "B": 1e9, "Bil": 1e9, "T": 1e12}
_SECONDS = {"sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60, "h": 3600, "hr": 3600}
_SECONDS |= {"hour": 3600, "d": 86_400, "day": 86_400, "week": 604_800}


def _readings(unit: str) -> dict[str, float]:
    """What it may be a multiple of: `m` of itself or of `s`, and `K` of itself or of no unit."""
    found = {
        unit.removeprefix(prefix): size
        for prefix, size in _PREFIXES.items()
        if unit.startswith(prefix) and unit != prefix and unit[len(prefix)] != "i"
    }
    found |= {"": _COUNTS[unit]} if unit in _COUNTS else {}
    if seconds := _SECONDS.get(unit) or (len(unit) > 2 and _SECONDS.get(unit.removesuffix("s"))):
        found["s"] = seconds
    return found | {unit: 1.0}


@lru_cache(1024)
def ratio(unit: str, to: str) -> float | None:
    """How many of `to` make one `unit`; None if they measure different things."""
    own, other = _readings(unit), _readings(to)
    base = max(own.keys() & other.keys(), key=len, default=None)
    return None if base is None else own[base] / other[base]


def usual(units: Iterable[str]) -> str | None:
    """The unit to read a column in: its commonest. None if its cells are more like names."""
    counts = Counter(units)
    unit = counts.most_common(1)[0][0]
    if "" in counts and unit in _COUNTS:
        return ""
    strangers = sum(count for x, count in counts.items() if x and ratio(x, unit) is None)
    return unit if not unit or strangers <= counts.total() / 10 else None


def unprefixed(unit: str) -> str:
    """A unit that files of the same quantity can all be brought to, whichever prefix they have."""
    readings = _readings(unit)
    return "s" if "s" in readings else unit if len(unit) == 1 else min(readings, key=len)
