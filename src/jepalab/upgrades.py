"""What the records of release 0.1.0 left unsaid, worked out from what they hold."""

from typing import Any

# The first of these keys that a result has tells which meter it is from.
_METERS = {"hop": "predictor", "identity": "world", "test_mse": "compression", "rows": "encoder"}


def upgraded(record: dict[str, Any]) -> dict[str, Any]:
    if record.get("kind") == "meter" and "meter" not in record:
        names = (name for key, name in _METERS.items() if key in record.get("result", ()))
        return record | {"meter": next(names, "code")}
    if record.get("kind") == "code" and record.get("task") == "mask" and record.get("files"):
        if "known" in record:
            return {"reads_strings": True} | record | {"task": "real"}
        return record | {"task": "real windows"}
    return record
