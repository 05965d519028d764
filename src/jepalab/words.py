"""How results are put, in the terminal and in a report alike."""

from collections.abc import Mapping, Sequence
from typing import Any

Row = dict[str, Any]

ACCURACY_COLUMNS = {
    "n": "holes",
    "acc_pct": "model",
    "interval": "95 % interval",
    "jepa_acc_pct": "JEPA alone",
    "counts_acc_pct": "counts alone",
    "untrained_acc_pct": "untrained",
    "frequent_acc_pct": "most frequent",
    "ceiling_pct": "ceiling",
    "regret_pct": "regret",
    "length_unknown_acc_pct": "model, length unknown",
}
_RIVALS = ("jepa", "counts", "untrained", "frequent")
_HEADLINES = {
    "class": "one token",
    "nonbracket": "one token, not a bracket",
    "distinct": "each expression once",
    "span": "whole span",
}
VERDICTS = {
    "filter": "noise moves the code less than it moves the data, and content still shows",
    "copy": "the code treats noise and content much as the data does",
    "amplifier": "noise moves the code more than it moves the data",
    "dead": "different content gives nearly the same code, so rel means nothing",
    "learned": "the prediction is clearly better than copying the present code",
    "persistence": "the prediction is about as good as copying the present code",
    "worse": "copying the present code would be better",
    "static": "the codes barely move, so the score means nothing",
    "kept": "over 90 % of the field's power comes back from the code",
    "partial": "only part of the field comes back from the code",
    "lost": "little or nothing of the field comes back from the code",
}
NOISE_COLUMNS = {key: key for key in ("name", "k", "rel", "verdict", "size", "noise", "content")}
NOISE_COLUMNS |= {"name": "code", "reconstruction_mse": "linear decoder's MSE"}
NOISE_COLUMNS |= {"effective_rank": "effective rank"}
ERROR_COLUMNS = {
    "name": "model",
    "test_mse": "MSE",
    "test_over_power": "over guessing zero",
    "test_over_identity": "over copying",
}
FINDING_COLUMNS = {
    key: key.replace("_", " ")
    for key in "start end channel score significant kind peak start_time end_time samples".split()
}
TRIAL_COLUMNS = {key: key for key in ("number", "commit", "status", "score", "effect")}
TRIAL_COLUMNS |= {"interval": "95 % interval", "runs": "runs", "description": "description"}

# Control characters, line breaks, and the two further codes that XML forbids.
_UNPRINTABLE = (*range(32), *range(127, 160), 0x2028, 0x2029, 0xFFFE, 0xFFFF)
_ESCAPES = {code: repr(chr(code))[1:-1] for code in _UNPRINTABLE}


def printable(text: str) -> str:
    """Users' text on one line, with nothing in it that a terminal would act on."""
    if text.isprintable():
        return text
    return text.translate(_ESCAPES).encode(errors="backslashreplace").decode()


def brief(text: str, most: int = 500) -> str:
    """A message of any size and content, fit for a table or a commit."""
    line = printable(text[: most + 1])
    return line if len(line) <= most else line[: most - 1] + "…"


def cell(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.4g}" if abs(value) < 1000 else f"{value:.0f}"
    if isinstance(value, list):
        return " to ".join(map(cell, value))
    return printable(str(value))


def tabulate(rows: Sequence[Mapping[str, Any]], columns: Mapping[str, str]) -> list[list[str]]:
    """Headings, then rows. `columns` maps keys to headings; one that is all empty is left out."""
    keys = [key for key in columns if any(row.get(key) is not None for row in rows)]
    return [[columns[key] for key in keys], *([cell(row.get(k)) for k in keys] for row in rows)]


def explained(verdict: str) -> str:
    return f"{verdict}, as {VERDICTS[verdict]}"


def noise_rows(result: Row) -> list[Row]:
    """Of the encoder meter or the code meter, without the baselines."""
    if "rows" in result:
        return [{"name": "reservoir"} | row for row in result["rows"]]
    return [result | {"name": "this run"}]


def error_rows(result: Row) -> list[Row]:
    """Of a meter that trains a net: the net, then the baselines."""
    return [result | {"name": "trained net"}, *result["baselines"]]


def forecast_errors(table: Row) -> dict[str, float]:
    """By method, from a forecast's `validation` or `backtest`."""
    return {"this forecast": table["mse"], **table["readouts"], **table["baselines"]}


def unjudged(result: Row) -> list[Row]:
    """The missing stretches that were too long to search for anomalies."""
    return [gap for gap in result["missing"] if gap["samples"] > 2]


def trial_rows(trials: list[Row]) -> list[Row]:
    return [one | {"commit": one["commit"][:7]} for one in trials]


def headline_rows(scores: Row) -> list[Row]:
    """A code run's accuracies, each with its rivals."""
    return [
        {
            "score": label,
            "acc_pct": scores[f"val_{name}_acc_pct"],
            "interval": scores.get("intervals", {}).get(f"val_{name}_acc_pct"),
            **{f"{who}_acc_pct": scores.get(f"{who}_{name}_acc_pct") for who in _RIVALS},
            "ceiling_pct": scores["ceiling_pct"] if name == "class" else None,
        }
        for name, label in _HEADLINES.items()
        if f"val_{name}_acc_pct" in scores
    ]
