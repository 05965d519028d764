"""How a code run's scores are put, in the terminal and in a report alike."""

from jepalab.words import Exhibit, Row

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


def accuracies(scores: Row) -> Exhibit:
    rows = [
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
    return Exhibit("Accuracy in % on held-out data", rows, {"score": "answer"} | _columns(scores))


def _columns(scores: Row) -> dict[str, str]:
    has_counts = "jepa_class_acc_pct" in scores  # the untrained net is then scored without them
    return ACCURACY_COLUMNS | {"untrained_acc_pct": "untrained" + " JEPA alone" * has_counts}


def breakdowns(scores: Row) -> tuple[Exhibit, Exhibit]:
    """Of the tables that `eval` adds."""
    families, spans = scores["by_family"], scores["by_span_length"]
    told = ", choosing among spans of that length" * ("length_unknown_acc_pct" in spans[0])
    return (
        Exhibit(
            "Accuracy in % on one-token holes, by family",
            families,
            {"family": "family"} | _columns(scores),
            charted=("acc_pct", "ceiling_pct", "counts_acc_pct", "frequent_acc_pct"),
        ),
        Exhibit(
            f"Accuracy in % by span length{told}", spans, {"length": "length"} | ACCURACY_COLUMNS
        ),
    )
