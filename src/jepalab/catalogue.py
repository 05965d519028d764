"""The tasks that jepalab ships, by name. Each is imported when it is asked for."""

from jepalab.errors import InputError

TASKS = {
    "mask": "jepalab.code.synthetic.tasks:MaskTask",
    "value": "jepalab.code.synthetic.tasks:ValueTask",
    "real": "jepalab.code.project.ranking:RankingTask",
    "real windows": "jepalab.code.project.windows:ProjectWindowTask",
    "images": "jepalab.data.task:Images",
    "series": "jepalab.data.task:Series",
    "unlabelled images": "jepalab.data.task:UnlabelledImages",
    "unlabelled series": "jepalab.data.task:UnlabelledSeries",
    "episodes": "jepalab.data.episodes.task:EpisodeTask",
}


def choose(name: str, has_data: bool) -> str:
    """The task that a user means: on their own files, "mask" is the task on real code."""
    if name not in ("mask", "value"):
        raise InputError(f"no task is called {name!r}; choose mask or value, or give FILE.py")
    if has_data and name != "mask":
        raise InputError("real code has only the mask task: it is never evaluated")
    return "real" if has_data else name
