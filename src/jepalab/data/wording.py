"""Results on series and images, in words and tables."""

from collections.abc import Mapping
from typing import Any

from jepalab.words import COLLAPSED, Exhibit

Result = Mapping[str, Any]

_ENOUGH = 50  # held-out items
_HEADINGS = {
    "probe_acc_pct": "% right, {:,} labels",
    "probe_50_acc_pct": "50 a class",
    "probe_5_acc_pct": "5 a class",
    "match_pct": "halves matched, %",
    "states_r2": "states, R²",
}
_BASELINES = {
    "untrained": "the untrained net",
    "statistics": "means, deviations and spectra",
    "pca": "PCA",
    "raw": "the raw input",
    "majority": "the commonest class",
    "chance": "chance",
}


def name_of(origin: Result) -> str:
    """An item's file, with its place in an array or the first row of its window."""
    place = origin.get("index", origin.get("start") if origin.get("is_window") else None)
    return ":".join(str(x) for x in (origin.get("file"), place) if x is not None)


def exhibit(result: Result) -> Exhibit:
    rows = [{"name": "this run"} | {key: result.get(key) for key in _HEADINGS}]
    for who, name in _BASELINES.items():
        own = {key: result.get(f"{who}_{key}") for key in _HEADINGS}
        if any(x is not None for x in own.values()):
            rows.append({"name": name} | own)
    columns = {"name": "embedding"} | _HEADINGS
    columns["probe_acc_pct"] = columns["probe_acc_pct"].format(result["probe_items"])
    title = "A linear probe on held-out items (higher is better)"
    return Exhibit(title, rows, columns, "", [_main(result)], ["this run"])


def verdict(result: Result) -> str:
    """Of one run, or of the mean over seeds."""
    if result["collapsed"]:
        return COLLAPSED
    low, high = mean_interval(result, key := _main(result))
    rival, theirs = _best(result, key)
    said = opening(result[key], low, high, theirs)
    what = "a probe names {:.1f} % of held-out items right"
    what = what if key != "match_pct" else "it matches the halves of {:.1f} % of held-out items"
    text = f"{said}: {what.format(result[key])} ({low:.1f} to {high:.1f}), against {theirs:.1f} %"
    text += f" for {rival}."
    for each in (5, 50):
        if (few := f"probe_{each}_acc_pct") in result:
            rival, theirs = _best(result, few)
            text += f" From {each} labels a class: {result[few]:.1f} %, against {theirs:.1f} %"
            text += f" for {rival}."
    if (count := result["held_out_items"]) < _ENOUGH:
        text += f" Only {count} items were held out, so all of this is rough."
    if result["held_out_is_known"]:
        return f"These scores prove little: each held-out item has a near copy in training. {text}"
    return text


def opening(ours: float, low: float, high: float, theirs: float) -> str:
    """Of a verdict, from a score with its interval, and the best baseline's."""
    if low > theirs:
        return "This model has learned"
    if ours > theirs:
        return "This model leads a plain baseline, but by too little to be sure"
    rank = "better than" if high < theirs else "at least as good as"
    return f"A plain baseline is {rank} this model"


def mean_interval(result: Result, key: str) -> list[float]:
    runs = result.get("seeds", [result])
    return [sum(x["intervals"][key][end] for x in runs) / len(runs) for end in (0, 1)]


def _main(result: Result) -> str:
    return "probe_acc_pct" if "probe_acc_pct" in result else "match_pct"


def _best(result: Result, key: str) -> tuple[str, float]:
    values = {name: result.get(f"{who}_{key}", -1) for who, name in _BASELINES.items()}
    return max(values.items(), key=lambda pair: pair[1])
