"""A trial's record, and its row in `results_jepa.tsv`."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from jepalab.words import brief, decimals

HEADER = "commit\tscore\tmemory_mb\tstatus\tdescription\teffect\tinterval\n"


@dataclass(frozen=True)
class RunResult:
    """Of one version on one seed."""

    seed: int
    score: float | None = None
    error: str = ""
    collapsed: bool = False
    seconds: float = 0
    steps: int = 0
    cores: float = 0  # processor time over wall time while training: low on a busy machine
    memory_mb: float = 0
    device: str = ""
    busy: float = 0  # the share of the processor that other programs took, where that matters


@dataclass(frozen=True)
class Finish:
    """The first version against the best, on the test data."""

    metric: str
    first_commit: str
    best_commit: str
    first_score: float
    best_score: float
    gain: float
    interval: list[float]
    runs: int
    earlier_looks: int
    verdict: str
    baselines: dict[str, float] = field(default_factory=dict)  # the untrained best recipe too


@dataclass
class Trial:
    number: int
    commit: str  # holds the edit
    against: str  # the commit of the version that was best then
    plan: str
    status: str = "crash"
    reason: str = ""
    score: float | None = None
    effect: float | None = None  # in the metric's unit; positive is better
    interval: list[float] | None = None
    memory_mb: float | None = None
    candidate: list[RunResult] = field(default_factory=list)
    incumbent: list[RunResult] = field(default_factory=list)
    time: str = ""

    @classmethod
    def parse(cls, line: bytes) -> Trial:
        fields = json.loads(line)
        for side in ("candidate", "incumbent"):
            fields[side] = [RunResult(**run) for run in fields.get(side, ())]
        return cls(**fields)

    @property
    def description(self) -> str:
        return describe(self.plan)

    def row(self) -> str:
        def number(value: float | None, digits: int = 3) -> str:
            return "" if value is None else decimals(value, places=digits)

        # A spreadsheet would run a cell that starts like a formula, and join cells after a quote.
        text = re.sub(r"^(?=[-=+@])", "'", self.description.replace('"', "'"))
        interval = f"[{', '.join(map(number, self.interval))}]" if self.interval else ""
        cells = self.commit[:7], number(self.score), number(self.memory_mb, 0), self.status, text
        return "\t".join([*cells, number(self.effect), interval]) + "\n"

    def summary(self) -> dict[str, Any]:
        hidden = ("plan", "candidate", "incumbent")
        return {key: value for key, value in vars(self).items() if key not in hidden} | {
            "description": self.description,
            "runs": len(self.candidate),
            "incumbent_runs": len(self.incumbent),
        }


_HEADINGS = re.compile(
    r"(?i)#+ ?(plan|title|(the )?idea|why it is no mere sweep or scaling|evidence)?:?"
)


def plan_lines(plan: str) -> list[str]:
    """What a plan says, less the template's headings and comments."""
    lines = re.sub(r"(?s)<!--.*?-->", "", plan).splitlines()
    lines = [" ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", line).split()) for line in lines]
    return [line.lstrip("# ") for line in lines if line and not _HEADINGS.fullmatch(line)]


def describe(plan: str) -> str:
    return brief(next(iter(plan_lines(plan)), "(no plan)"), 100)
