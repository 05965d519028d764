"""One job on each series of a table."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

from jepalab.errors import InputError
from jepalab.tables.table import Table

log = logging.getLogger(__name__)


def results(parts: Sequence[Table], job: Callable[[Table], dict[str, Any]]) -> dict[str, Any]:
    """The job's result, or for several series `results`. One that is refused gets `error`."""
    if parts[0].series is None:
        return job(parts[0])
    found = []
    for part in parts:
        try:
            found.append(job(part))
        except InputError as error:
            message = str(error) if part.name in str(error) else f"{part.name}: {error}"
            found.append({"file": part.file, "series": part.series, "error": message})
    if not (done := [one for one in found if "error" not in one]):
        raise InputError(found[0]["error"])
    log.info("%s: %s series; the first has %s", parts[0].file, f"{len(parts):,}", done[0]["input"])
    return {"results": found}
