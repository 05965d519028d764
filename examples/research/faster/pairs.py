"""The editable part."""


def close_pairs(values, gap):
    """How many pairs of the whole numbers in a list differ by at most `gap`."""
    count = 0
    for first in range(len(values)):
        for second in range(len(values)):
            if first < second and abs(values[first] - values[second]) <= gap:
                count += 1
    return count
