"""How results are put, in the terminal and in a report alike."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Row = dict[str, Any]

LONG_GAP = 3  # filled samples in a row that make a stretch unfit to judge


@dataclass(frozen=True)
class Exhibit:
    """A table, for the terminal or a report. Its first column names the rows."""

    title: str
    rows: Sequence[Row]
    columns: Mapping[str, str]  # the heading for each key; a column that is all empty is left out
    note: str = ""
    charted: Sequence[str] = ()  # keys that a report also draws: one as bars, several as marks
    ours: Sequence[str] = ()  # among bars, the names of the rows that are not baselines
    is_code: bool = False

    def cells(self) -> list[list[str]]:
        """The headings, then the rows."""
        keys = [key for key in self.columns if any(row.get(key) is not None for row in self.rows)]
        rows = ([cell(row.get(key)) for key in keys] for row in self.rows)
        return [[self.columns[key] for key in keys], *rows]


COLLAPSED = "This model has collapsed: its embeddings are nearly alike, so cosines mean nothing."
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
    for key in "start end channel score significant check peak start_time end_time samples".split()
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
    if isinstance(value, list | tuple):
        return " to ".join(map(cell, value))
    return printable(str(value))


def decimals(value: float, sign: str = "", places: int = 2) -> str:
    """To so many places, unless that would hide a small value."""
    return f"{value:{sign}.{places}{'g' if 0 < abs(value) < 0.1 else 'f'}}"


def explained(verdict: str) -> str:
    return f"{verdict}, as {VERDICTS[verdict]}"


def noise_rows(result: Row) -> list[Row]:
    """Of the encoder meter or the code meter, without the baselines."""
    if "rows" in result:
        return [{"name": "reservoir"} | row for row in result["rows"]]
    return [result | {"name": "this run"}]


def noise_exhibit(result: Row, note: str = "") -> Exhibit:
    rows = noise_rows(result) + result["baselines"]
    title = "Noise against content (rel: lower is better, and the data itself has 1)"
    return Exhibit(title, rows, NOISE_COLUMNS, note, ["rel"], [rows[0]["name"]])


def error_exhibit(result: Row, title: str = "Error on test data") -> Exhibit:
    """Of a meter that trains a net: the net, then the baselines."""
    rows = [result | {"name": "trained net"}, *result["baselines"]]
    title += " (lower is better)"
    return Exhibit(title, rows, ERROR_COLUMNS, result["method"], ["test_mse"], ["trained net"])


def better_baseline(result: Row) -> str | None:
    best = min(result["baselines"], key=lambda row: row["test_mse"])
    return best["name"] if best["test_mse"] < result["test_mse"] else None


def source(result: Row) -> str:
    return f"{result['file']}" + (f", series {result['series']}" if "series" in result else "")


def forecast_method(result: Row) -> str:
    """What a forecast is made of, and what it took the data for."""
    cycles = sorted({length for length in result["periods"].values() if length > 1})
    cycle = f"A cycle of {' or '.join(map(str, cycles))} steps" if cycles else "No cycle"
    count = sum(result["outliers"].values())
    outliers = f" Values left out of the fit as outliers: {count:,}." * bool(count)
    return f"Made of: {_shares(result)}. {cycle} was found.{outliers}"


def _shares(result: Row) -> str:
    return ", ".join(f"{name} {100 * x:.0f} %" for name, x in result["weights"].items())


def forecast_exhibit(table: Row, title: str, note: str = "") -> Exhibit:
    """Each method's error, from a forecast's `validation` or `backtest`."""
    if "weights" in table:
        title += f", where the forecast was made of {_shares(table)}"
    ours = {"this forecast": table["mse"], **table["readouts"]}
    rows = [{"name": name, "mse": mse} for name, mse in (ours | table["baselines"]).items()]
    return Exhibit(title, rows, {"name": "method", "mse": "MSE"}, note, ["mse"], list(ours))


def anomaly_exhibits(result: Row) -> list[Exhibit]:
    """The findings, and then what there is of near misses, long gaps and scores against labels."""
    title = "Least like normal, worst first (rows count from 0)"
    note = "Normal is {normal}. A score of {threshold:.2f} or more is significant.".format(**result)
    gaps = [gap for gap in result["missing"] if gap["samples"] >= LONG_GAP]
    labels = result["labels"] or {}
    scored = [{"name": "jepalab"} | labels] if labels else []
    scored += [{"name": "Hotelling's T²"} | labels["baseline"]] if "baseline" in labels else []
    columns = {key: key.replace("_", " ") for key in ("name", *labels) if key != "baseline"}
    others = [
        Exhibit("Nearest misses, not significant", result.get("near_misses", ()), FINDING_COLUMNS),
        Exhibit("Missing data, not judged", gaps, FINDING_COLUMNS),
        Exhibit("Against the labels", scored, columns),
    ]
    return [
        Exhibit(title, result["anomalies"], FINDING_COLUMNS, note),
        *(x for x in others if x.rows),
    ]


def trial_exhibit(trials: Sequence[Row], note: str = "") -> Exhibit:
    rows = [one | {"commit": one["commit"][:7]} for one in trials]
    return Exhibit("Trials (a positive effect is a gain)", rows, TRIAL_COLUMNS, note)
