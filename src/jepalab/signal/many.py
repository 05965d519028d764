"""One job on each of many files, here or on a Ray cluster."""

import math
import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from jepalab import runs, signal
from jepalab.arguments import checked, plain_arguments
from jepalab.errors import InputError
from jepalab.folders import AnyPath, as_paths
from jepalab.outputs import output
from jepalab.signal import frames
from jepalab.signal.detection import stored

_JOBS = ("anomalies", "forecast")


@checked
def each(
    job: str, files: Sequence[AnyPath] | AnyPath, *, ray: str | None = None, **options: Any
) -> list[dict[str, Any]]:
    """`anomalies` or `forecast` for each file, in order, or for each series that it holds.

    One that is refused gets `error` instead. `table` takes all the forecasts. Files and any model
    travel to Ray's workers, which need share no disk.
    """
    if job not in _JOBS:
        raise InputError(f"the job must be {' or '.join(_JOBS)}, not {job!r}")
    files = as_paths(files)
    options = plain_arguments(getattr(signal, job), options)
    if job == "forecast" and "horizon" not in options:
        raise InputError("a forecast needs a horizon")
    if any(map(options.get, ("plot", "scores", "out"))):
        raise InputError("`plot=`, `scores=` and `out=` take one file, without `ray=`")
    if options.get("model"):
        model = stored.load(options["model"])  # once; and a bad one would fail every file
        options["model"] = model.folder if ray else model
    sheet = options.pop("table", None)
    target = sheet and output(sheet, frames.TABLES, options.get("force", False), *files)
    found = _on_ray(job, files, ray, options) if ray else [_run(job, x, options) for x in files]
    results = [one for result in found for one in result.get("results", [result])]
    if target and not all("error" in one for one in results):
        frames.write(frames.to_frame(results), target)
    return results


def _on_ray(job: str, files: Sequence[Path], ray: str, options: dict[str, Any]) -> list[Any]:
    from jepalab.cluster import Cluster

    model = options.get("model")
    names = runs.file_names(Path(model)) if model else []
    kept = {name: Path(model or "", name).read_bytes() for name in names}
    jobs = ((job, file, _contents(file), kept, options) for file in files)
    with closing(Cluster(ray, cores=1)) as cluster:
        return cluster.map(_run_copy, jobs, math.inf)


def _contents(path: Path) -> bytes | str:
    try:
        return path.read_bytes()
    except OSError as error:
        return f"{path}: {error.strerror}"


def _run(job: str, path: Path, options: dict[str, Any]) -> dict[str, Any]:
    try:
        result: dict[str, Any] = getattr(signal, job)(path, **options)
    except (InputError, OSError) as error:
        return {"file": str(path), "error": str(error)}
    result.pop("scores", None)
    return result


def _run_copy(
    job: str, path: Path, contents: bytes | str, model: dict[str, bytes], options: dict[str, Any]
) -> dict[str, Any]:
    if isinstance(contents, str):
        return {"file": str(path), "error": contents}
    with tempfile.TemporaryDirectory() as folder:
        (copy := Path(folder, f"data{path.suffix}")).write_bytes(contents)
        (stored := Path(folder, "model")).mkdir()
        for name, data in model.items():
            (stored / name).write_bytes(data)
        result = _run(job, copy, options | {"model": stored if model else None})
    for one in result.get("results", [result]):
        for key in one.keys() & {"file", "error", "normal"}:
            named = one[key].replace(str(copy), str(path))
            one[key] = named.replace(str(stored), str(options.get("model")))
    return result
