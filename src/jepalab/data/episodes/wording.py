"""Results on episodes, in words and tables."""

from jepalab.data.wording import Result, mean_interval, opening
from jepalab.words import COLLAPSED, Exhibit

METRIC = "future_match_pct"
_RIVALS = {
    "untrained": "the untrained net",
    "copy_last": "copying the last frame",
    "ridge": "ridge regression",
    "reservoir": "the frozen reservoir",
}
_SHOWN_STEPS = (1, 2, 5, 10, 20)


def exhibits(result: Result) -> list[Exhibit]:
    keys = {METRIC: "% of futures matched", "states_r2": "states, R²"}
    rows = [{"name": "this run"} | {key: result.get(key) for key in keys}]
    for who, name in _RIVALS.items():
        rows.append({"name": name} | {key: result.get(f"{who}_{key}") for key in keys})
    title = f"Held-out episodes, {result['steps_ahead']} steps ahead (higher is better)"
    summary = Exhibit(title, rows, {"name": "model"} | keys, "", [METRIC], ["this run"])

    names = {"model": "this run", "swapped": "this run with others' actions"} | _RIVALS
    rows = [
        {"name": names[who]} | {str(step): x for step, x in enumerate(curve, 1)}
        for who, curve in result["errors"].items()
    ]
    columns = {"name": "predictor"} | {str(x): f"{x} step{'s' * (x > 1)}" for x in _SHOWN_STEPS}
    title = "Squared error, as a share of the embeddings' variance (lower is better)"
    note = "The reservoir predicts its own codes. All others predict this run's embeddings."
    return [summary, Exhibit(title, rows, columns, note)]


def verdict(result: Result) -> str:
    """Of one run, or of the mean over seeds."""
    if result["collapsed"]:
        return COLLAPSED
    low, high = mean_interval(result, METRIC)
    rival = max(_RIVALS, key=lambda who: result[f"{who}_{METRIC}"])
    theirs = result[f"{rival}_{METRIC}"]
    said = opening(result[METRIC], low, high, theirs)
    text = (
        f"{said}: {result['steps_ahead']} steps ahead"
        f" it picks the true frame {result[METRIC]:.1f} % of the time ({low:.1f} to {high:.1f}),"
        f" against {theirs:.1f} % for {_RIVALS[rival]}. With other actions its error is"
        f" {result['swapped_error_ratio']:.1f} times as large"
    )
    return text + ", so it can hardly plan" * bool(result["swapped_error_ratio"] < 1.2) + "."


def play_exhibit(result: Result) -> Exhibit:
    keys = {"success_pct": "% of goals reached", "interval": "95 % interval"}
    keys |= {"mean_steps": "steps to a goal", "mean_return": "return"}
    rows = [
        {"name": name} | {key: result[start + key] for key in keys}
        for name, start in (("this run", ""), ("random actions", "random_"))
    ]
    title = f"{result['trials']} trials of up to {result['steps']} steps"
    return Exhibit(title, rows, {"name": "player"} | keys)
