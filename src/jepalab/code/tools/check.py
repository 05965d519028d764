"""`check`: tokens that look wrong, with their places."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jepalab import runs
from jepalab.arguments import checked
from jepalab.code import reader
from jepalab.code.checking import accepted, symbols
from jepalab.code.checking.changes import Changes
from jepalab.code.checking.keywords import KeyChecker
from jepalab.code.checking.project import File, Project, Slip, root_of
from jepalab.code.project import files
from jepalab.code.project.files import Document
from jepalab.code.project.walking import excluder
from jepalab.errors import InputError, check_range
from jepalab.folders import AnyPath, Paths, as_paths
from jepalab.outputs import output
from jepalab.training.stored import Run, load

if TYPE_CHECKING:
    from jepalab.code.project.ranker import Ranker

THRESHOLD = 1.0
DEFAULT_KINDS = ("misspelt", "unwritten", "undefined", "unused")
MODEL_KINDS = ("local", "operator", "other")  # nearly always false on working code
KINDS = DEFAULT_KINDS + MODEL_KINDS

log = logging.getLogger(__name__)


@checked
def check(
    run: Paths | Run = (),
    paths: Paths = (),
    *,
    kinds: Sequence[str] | str = DEFAULT_KINDS,
    threshold: float = THRESHOLD,
    exclude: Sequence[str] | str = (),
    baseline: AnyPath | None = None,
    write_baseline: AnyPath | None = None,
    since: str | None = None,
    text: str | None = None,
    project: AnyPath | None = None,
    force: bool = False,
    backend: str | None = None,
    trust: bool = False,
) -> list[dict[str, Any]]:
    """Find likely slips in Clojure files: `check(paths)`, or `check(run, paths)` with your own run.

    Each finding has `path`, `line`, `column`, `token`, `suggestion`, `kind`, `score` and `message`.
    Left out are those under `exclude` (patterns as in .gitignore), in the `baseline` file, and on
    lines unchanged `since` a git branch or commit. `text` stands for the content of the one path,
    such as an editor's unsaved buffer. The whole `project` around the paths is read as evidence.
    """
    check_range("`threshold=`", threshold, -10, 100)
    wanted, (given, named) = _kinds(kinds), _run_and_paths(run, paths)
    if write_baseline and (baseline or since or text is not None):
        raise InputError("`write_baseline=` records all findings in the saved files; give it alone")
    target = write_baseline and output(write_baseline, [".json"], force)
    known = accepted.Baseline(Path(baseline)) if baseline else None
    model = None if given is None else _ranker(load(given, backend, trust))
    roots = [Path(project)] if project else [*dict.fromkeys(filter(None, map(root_of, named)))]
    is_excluded = excluder(exclude, roots)
    changes = Changes(_folder_of(named[0]), since) if since else None

    asked = _read(named, text)
    documents = asked + files.read_around(roots, asked)
    whole = Project(list(map(File, documents)))
    chosen = [x for x in whole.files[: len(asked)] if not is_excluded(x.path)]
    for file in chosen:
        if file.source.ends_in_string:
            log.warning("%s ends inside a string, so a quote is astray", file.path)
    slips: list[list[Slip]] = [[] for _ in chosen]
    if wanted.intersection(DEFAULT_KINDS):
        keys = KeyChecker(whole, model.corpus.lexicon.tokens if model else ())
        slips = [[*keys.slips(file), *symbols.slips(whole, file)] for file in chosen]
    if wanted.intersection(MODEL_KINDS) and chosen:
        from jepalab.code.checking import models, unlikely

        model = model or _ranker(models.cached_run(roots or named, documents, backend))
        found = unlikely.find(model, [file.source for file in chosen], wanted, threshold)
        slips = [ours + theirs for ours, theirs in zip(slips, found, strict=True)]

    findings = []
    for file, some in zip(chosen, slips, strict=True):
        if some := [x for x in some if x.kind in wanted and x.score >= threshold]:
            lines = changes.lines(file.path, file.source.text) if changes else None
            findings += [x for x in _findings(file, some) if lines is None or x["line"] in lines]
    new = [one for one in findings if not (known and known.excuses(one))]
    if target:
        accepted.write_baseline(target, new, [file.path for file in chosen])
    aside = f"; in the baseline: {len(findings) - len(new)}" * bool(known)
    log.info("files: %d; findings: %d%s", len(chosen), len(new), aside)
    return new


def _kinds(asked: Sequence[str] | str) -> set[str]:
    groups = {"all": KINDS, "default": DEFAULT_KINDS}
    names = (asked if isinstance(asked, str) else ",".join(asked)).replace(",", " ").split()
    kinds = {kind for name in names for kind in groups.get(name, [name])}
    if unknown := sorted(kinds.difference(KINDS)) or [""] * (not kinds):
        raise InputError(f"`kinds=` takes {', '.join([*KINDS, *groups])}, not {unknown[0]!r}")
    return kinds


def _run_and_paths(first: Paths | Run, rest: Paths) -> tuple[Path | Run | None, list[Path]]:
    run: Path | Run | None = first if isinstance(first, Run) else None
    paths = ([] if isinstance(first, Run) else as_paths(first)) + as_paths(rest)
    if run is None and paths and runs.is_run(paths[0]):
        run = paths.pop(0)
    if not paths:
        raise InputError("give the Clojure files or folders to check")
    return run, paths


def _ranker(run: Run) -> Ranker:
    from jepalab.code.project.ranker import Ranker
    from jepalab.code.task import code_model

    if not isinstance(model := code_model(run), Ranker):
        raise InputError(
            f"{run.folder} cannot judge a file's own names; leave it out, or train on a PATH with"
            " the default recipe"
        )
    return model


def _folder_of(path: Path) -> Path:
    return next(x for x in (path.resolve(), *path.resolve().parents) if x.is_dir())


def _read(paths: Sequence[Path], text: str | None) -> list[Document]:
    if text is None:
        return files.read_documents(paths)
    if len(paths) > 1 or paths[0].is_dir():
        raise InputError("a text stands for one file, so give one file's path with it")
    return [Document(paths[0], reader.read(text))]


def _findings(file: File, slips: Sequence[Slip]) -> Iterator[dict[str, Any]]:
    """One for each token at most, in the file's order."""
    best = {slip.at: slip for slip in sorted(slips, key=lambda slip: (slip.at, slip.score))}
    ignored = accepted.ignored_lines(file.source.text)
    for slip, (line, column) in zip(best.values(), file.source.places([*best]), strict=True):
        if line not in ignored:
            place = {"path": str(file.path), "line": line, "column": column}
            what = {key: getattr(slip, key) for key in ("suggestion", "score", "kind", "message")}
            yield place | {"token": file.source.tokens[slip.at]} | what
