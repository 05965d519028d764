"""What the tasks on Clojure share, and what the tools ask of a model of any of them."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

from jepalab import words
from jepalab.arrays import Floats
from jepalab.code import reader, renaming, wording
from jepalab.code.questions import Question
from jepalab.errors import InputError
from jepalab.training.recipe import Predictor
from jepalab.training.stored import Run
from jepalab.training.task import Evaluation, Review, Task, judgement

Completions = tuple[
    list[tuple[str, float]], list[str]
]  # scored answers, and unknown tokens in view
MISTAKES = 12  # that a report shows
_RENAMED = 256  # expressions: enough for a report's verdict, in a quarter of the meter's time


class CodeModel(Protocol):
    def fill(self, questions: Sequence[Question], top: int, max_span: int) -> list[Completions]: ...

    def embed_forms(self, forms: Sequence[Sequence[str]]) -> Floats:
        """[forms, size]; each depends on its form alone."""

    def check_readable(self, name: str, source: reader.Source) -> None:
        """Refuse, with its place, a token that the model can make nothing of."""


@dataclass(frozen=True)
class Mistake:
    context: Sequence[str]
    answer: str
    right: str

    def row(self) -> words.Row:
        """A report is for passing on, so it quotes no string, even if the run holds them."""
        tokens = [*self.context, self.answer, self.right]
        *context, answer, right = ('"…"' if reader.is_string(x) else x[:60] for x in tokens)
        return {"code": reader.write(context), "answer": answer, "right": right}


class CodeTask(Task):
    kind = "code"
    functions: ClassVar[tuple[str, ...]] = ("predict", "embed")
    recipes: ClassVar[Mapping[str, str]] = {
        name: f"jepalab.code.recipes.{name}" for name in ("fast", "classic", "real")
    }
    # When a shipped recipe changes, its old hash goes here, so that its runs still open untrusted.
    retired_recipes = frozenset(
        {
            "1a53f6af0686bc361c2a04c5d676874fdd1d4c91eafe7ee1aa9a210a81923ebd",
            "a3608075c13f244a43b8948231d292b6ebddc184aa794b3dcd42753247ecb870",
        }
    )
    default_seconds: ClassVar[Mapping[str, float]] = {"classic": 120.0}
    open_modules = (
        "jepalab.nn",
        *(f"jepalab.code.{x}" for x in ("batches", "vocabulary", "project.batches", "recipes")),
    )
    # For the verdict: the accuracy that it quotes, what that is of, and the baseline beside it.
    headline: ClassVar[tuple[str, str]] = "class", "hidden tokens"
    rival: ClassVar[tuple[str, str]] = "frequent", "the most frequent answer"
    mistakes_note: ClassVar[str] = "The wrong answers that it was surest of."

    @abstractmethod
    def wrap(self, model: Predictor) -> CodeModel: ...

    @abstractmethod
    def diagnose(self, evaluation: Evaluation[Any]) -> tuple[list[str], list[Mistake]]:
        """The family of each of the score's embeddings, and the worst mistakes."""

    def review(self, evaluation: Evaluation[Any]) -> Review:
        scores, (name, what) = self.details(evaluation, tables=True), self.headline
        ours, theirs = (scores[f"{who}_{name}_acc_pct"] for who in ("val", self.rival[0]))
        said = judgement(scores["intervals"][f"val_{name}_acc_pct"], theirs)
        regret = scores["regret_pct"]
        gap = "" if regret is None else f", and is {regret:.1f} points from the ceiling"
        verdict = (
            f"This model {said}: it gets {ours:.1f} % of {what} right, against {theirs:.1f} %"
            f" for {self.rival[1]}{gap}."
        )
        families, mistakes = self.diagnose(evaluation)
        worst = words.Exhibit(
            "The worst mistakes",
            [one.row() for one in mistakes],
            {"code": "code", "answer": "its answer", "right": "the best answer"},
            self.mistakes_note if mistakes else "None in the holes looked at.",
            is_code=True,
        )
        model, blank = self.wrap(evaluation.model), self.wrap(evaluation.untrained_model)
        reading = renaming.measure(model.embed_forms, blank.embed_forms, seed=0, count=_RENAMED)
        note = (
            "Renaming variables is the noise, and another synthetic expression of the same family"
            f" the content. Here {words.VERDICTS[reading['verdict']]}."
        )
        exhibits = *wording.breakdowns(scores), worst, words.noise_exhibit(reading, note)
        return Review(verdict, wording.accuracies(scores), families, exhibits)


def code_task(run: Run) -> CodeTask:
    if not isinstance(run.task, CodeTask):
        raise InputError(f"{run.folder} is a run on {run.task.title}, not on Clojure")
    return run.task


def code_model(run: Run) -> CodeModel:
    return code_task(run).wrap(run.model)
