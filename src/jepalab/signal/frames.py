"""Results as data frames, and frames as files."""

import io
import logging
from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from jepalab.arguments import checked
from jepalab.errors import InputError
from jepalab.outputs import MAKER, Output

TABLES = (".csv", ".parquet")
_FORECAST: dict[str, Any] = {"channel": pl.String, "step": pl.Int64, "time": None}
_FORECAST |= dict.fromkeys(("forecast", "lower", "upper"), pl.Float64)
_FINDING: dict[str, Any] = dict.fromkeys(("start", "end", "peak"), pl.Int64)
_FINDING |= dict.fromkeys(("start_time", "end_time", "peak_time"))
_FINDING |= dict.fromkeys(("channel", "check", "kind"), pl.String)
_FINDING |= {"score": pl.Float64, "significant": pl.Boolean}

log = logging.getLogger(__name__)

type Result = Mapping[str, Any]


@checked
def to_frame(result: Result | Sequence[Result], library: str = "polars") -> Any:
    """Turn a result into a Polars data frame.

    A row for each step of each channel's forecast, or for each anomaly.

    It takes what `forecast`, `anomalies` or `each` returns. `library` is "polars" or "pandas".
    """
    if library not in ("polars", "pandas"):
        raise InputError(f"`library=` takes polars or pandas, not {library!r}")
    given = result.get("results", [result]) if isinstance(result, Mapping) else result
    results = [one for one in given if "error" not in one]
    if not results or not all(one.keys() & {"forecast", "anomalies"} for one in results):
        raise InputError(
            "give the result of `forecast`, `anomalies` or `each`, with one not refused"
        )
    if refused := [one["error"] for one in given if "error" in one]:
        log.warning("the table lacks %d refused series: %s", len(refused), refused[0])
    keys = ["file"] * (len({one["file"] for one in results}) > 1)
    keys += ["series"] * any("series" in one for one in results)
    types: dict[str, Any] = dict.fromkeys(keys, pl.String)
    types |= _FORECAST if "forecast" in results[0] else _FINDING
    rows = [[*map(one.get, keys), *row] for one in results for row in _rows(one)]
    columns = zip(*rows, strict=True) if rows else [()] * len(types)
    frame = pl.DataFrame(
        pl.Series(name, cells, kind) if kind else _times(name, cells)
        for (name, kind), cells in zip(types.items(), columns, strict=True)
    )
    frame = frame.select(pl.exclude(pl.Null))
    if library == "polars":
        return frame
    import pandas as pd  # type: ignore[import-untyped]

    # Column by column, which needs no PyArrow.
    found = pd.DataFrame({column.name: column.to_numpy() for column in frame})
    zoned = [column.name for column in frame if getattr(column.dtype, "time_zone", None)]
    return found.assign(**{name: found[name].dt.tz_localize("UTC") for name in zoned})


def _rows(result: Result) -> list[Sequence[Any]]:
    if "forecast" not in result:
        return [[one.get(key) for key in _FINDING] for one in result["anomalies"]]
    return [
        (name, step, *row)
        for name, values in result["forecast"].items()
        for step, row in enumerate(
            zip(result["times"], values, result["lower"][name], result["upper"][name], strict=True),
            1,
        )
    ]


def _times(name: str, cells: Sequence[Any]) -> pl.Series:
    """Dates or numbers; text, if files of different kinds are mixed."""
    times = pl.Series(name, cells, strict=False)
    if times.dtype != pl.String:
        return times
    zone = "%:z" if times.str.ends_with("+00:00").any() else ""
    dates = times.str.to_datetime(f"%Y-%m-%d %H:%M:%S%.f{zone}", time_unit="us", strict=False)
    return dates if dates.null_count() == times.null_count() else times


def write(frame: pl.DataFrame, target: Output) -> None:
    with target.open() as file:
        if target.kind == "csv":
            # A spreadsheet would run a name such as =1+1.
            text = pl.col(pl.String)
            is_formula = text.str.contains(r"^\s*[-+=@]") & ~text.str.contains(r"^-\d+$")
            safe = pl.when(is_formula).then(text.str.replace("^", "'")).otherwise(text)
            frame.with_columns(safe).write_csv(file, float_scientific=False)
        else:  # through memory, since Polars reports a full disk as an error of its own
            frame.write_parquet(packed := io.BytesIO(), metadata={"creator": MAKER})
            file.write(packed.getbuffer())
