"""`jepalab code ...`"""

import json
import re
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from jepalab import code
from jepalab.cli import training
from jepalab.cli.command import RunFolder, Steps, command, group
from jepalab.cli.output import print_exhibit
from jepalab.errors import InputError
from jepalab.words import Exhibit, printable

app = group("Predict the embeddings of hidden spans of Clojure.", "code train --seconds 5")

Paths = Annotated[list[Path], Argument(metavar="PATH", help="Clojure files or folders.")]
Exclude = Annotated[
    list[str] | None,
    Option(metavar="PATTERN", help="Leave out files, as in .gitignore; repeat for more."),
]


@command(app, "code train --seconds 5 --out runs/first", training.OPTIONS)
def train(
    paths: Annotated[
        list[Path] | None,
        Argument(metavar="PATH", help="Clojure, or your task's data. Default: synthetic code."),
    ] = None,
    task: Annotated[str | None, Option(metavar="mask|value|FILE.py", help="Default: mask.")] = None,
    recipe: Annotated[
        str | None, Option(metavar="fast|classic|FILE.py", help="Default: fast, or real on a PATH.")
    ] = None,
    seconds: Annotated[
        float | None, Option(help="Training time. Default: 15, and 120 for classic.")
    ] = None,
    seed: training.Seed = None,
    out: training.Out = None,
    **shared: Any,
) -> Steps:
    """Train a model, store it and print its scores."""
    shared |= {"recipe": recipe, "task": task, "seconds": seconds, "seed": seed, "out": out}
    return training.trained(code.train, paths or [], **shared)


@command(app, "code eval runs/first", "backend trust", name="eval")
def evaluate(
    run: RunFolder,
    paths: Annotated[
        list[Path] | None,
        Argument(metavar="PATH", help="Other Clojure to score on, less any trained on."),
    ] = None,
    **shared: Any,
) -> Steps:
    """Score a run by family and span length, beside the baselines."""
    yield (scores := code.evaluate(run, paths or (), **shared))
    training.print_scores(scores)


@command(app, "code sample -n 5 --family B --masked", "seed")
def sample(
    n: Annotated[int, Option("-n", help="How many.")] = 10,
    family: Annotated[str, Option(metavar="A..U", help="Only this family.")] = "",
    masked: Annotated[bool, Option("--masked", help="Hide a span of each.")] = False,
    **shared: Any,
) -> Steps:
    """Show synthetic expressions with their values."""
    from jepalab.code.reader import write

    yield {"samples": (samples := code.sample(n, family, masked, **shared))}
    for one in samples:
        hidden = f"   MASK = {write(one['span'])}" if masked else ""
        print(f"{write(one['tokens'])}   ; => {one['value']}{hidden}")


@command(app, 'code fill runs/first "(let [x 3] (inc MASK))"', "backend trust")
def fill(
    run: RunFolder,
    text: Annotated[
        str | None, Argument(metavar="TEXT|-", help="Clojure with one MASK, or standard input.")
    ] = None,
    at: Annotated[
        str | None, Option(metavar="FILE:LINE:COLUMN", help="A cursor, in place of a MASK.")
    ] = None,
    prefix: Annotated[str | None, Option(help="How the answer begins, such as db/em.")] = None,
    batch: Annotated[
        Path | None,
        Option(metavar="FILE|-", help='Answer each line like {"text": ...} with a line of JSON.'),
    ] = None,
    max_span: Annotated[int, Option(help="The most tokens in an answer.")] = 5,
    top: Annotated[int, Option(help="How many answers.")] = 10,
    **shared: Any,
) -> Steps:
    """Rank answers for the MASK in a text, or for a cursor in a file."""
    from jepalab.code.tools.fill import Filler
    from jepalab.folders import read_standard_input

    if bool(batch) == (text is not None or at is not None) or (batch and prefix):
        raise InputError("give either a TEXT or --at FILE:LINE:COLUMN, or else --batch FILE")
    if batch:
        yield {"results": (answers := Filler(run, top, max_span, **shared).batch(batch))}
        for answer in answers:
            print(json.dumps(answer), flush=True)
        return
    shared |= {"at": at, "prefix": prefix, "top": top, "max_span": max_span}
    yield (result := code.fill(run, read_standard_input() if text == "-" else text, **shared))
    print_exhibit(Exhibit("Answers", result["candidates"], {"score": "score", "text": "answer"}))
    if not result["candidates"]:
        print("No known name begins so.")


@command(app, "code check src test --strict", "force backend trust")
def check(
    paths: Annotated[
        list[Path],
        Argument(metavar="[RUN] PATH...", help="Clojure files or folders; - is standard input."),
    ],
    kinds: Annotated[
        list[str] | None,
        Option(
            "--kind",
            metavar="KIND",
            help="Report only these; repeat for more. Default: misspelt, unwritten, undefined and"
            " unused. Also: local, operator and other, which need a model; default; all.",
        ),
    ] = None,
    threshold: Annotated[float, Option(help="The least score to report; lower finds more.")] = 1,
    strict: Annotated[bool, Option("--strict", help="Exit with 1 if anything is found.")] = False,
    exclude: Exclude = None,
    baseline: Annotated[
        Path | None, Option(metavar="F.json", help="Leave out the findings in this file.")
    ] = None,
    write_baseline: Annotated[
        Path | None, Option(metavar="F.json", help="Record today's findings, for --baseline.")
    ] = None,
    since: Annotated[
        str | None, Option(metavar="REF", help="Only lines changed since this branch or commit.")
    ] = None,
    style: Annotated[
        Literal["text", "github"], Option("--format", help="github annotates a pull request.")
    ] = "text",
    name: Annotated[
        Path | None, Option(metavar="FILE", help="With -: the file that the text stands for.")
    ] = None,
    project: Annotated[
        Path | None, Option(metavar="DIR", help="What to read as evidence. Default: found.")
    ] = None,
    **shared: Any,
) -> Steps:
    """List likely slips, such as misspelt keywords, as file:line:col: message."""
    from jepalab.folders import read_standard_input

    if Path("-") in paths:
        paths = [name or path if path == Path("-") else path for path in paths]
        shared["text"] = read_standard_input()
    elif name:
        raise InputError("--name is for standard input; give - as the PATH")
    shared |= {"kinds": kinds or "default", "threshold": threshold, "exclude": exclude or ()}
    shared |= {"baseline": baseline, "write_baseline": write_baseline, "since": since}
    findings = code.check(paths, project=project, **shared)
    yield {"findings": findings}, strict and bool(findings) and not write_baseline
    for one in findings:
        if style == "github":
            print(_annotation(one, "error" if strict else "warning"))
        else:
            print(printable("{path}:{line}:{column}: {message} (score {score:.1f})".format(**one)))


def _annotation(finding: dict[str, Any], level: str) -> str:
    """A workflow command of GitHub Actions, whose paths start at the repository's top."""
    from jepalab.folders import relative_path, repository_top

    path = Path(finding["path"]).resolve()
    top = repository_top(path.parents) or Path()
    where = {"file": relative_path(path, top), "line": finding["line"], "col": finding["column"]}
    where |= {"endColumn": finding["column"] + len(finding["token"])}
    where |= {"title": f"jepalab {finding['kind']}"}

    def escaped(value: object, special: str) -> str:
        return printable(re.sub(f"[{special}\r\n]", lambda x: f"%{ord(x[0]):02X}", str(value)))

    fields = ",".join(f"{key}={escaped(value, '%:,')}" for key, value in where.items())
    return f"::{level} {fields}::{escaped(finding['message'], '%')}"


@command(app, "code similar runs/mine src --to src/core.clj:12", "backend trust")
def similar(
    run: RunFolder,
    paths: Paths,
    to: Annotated[
        str | None, Option(metavar="FILE:LINE", help="Rank forms by likeness to this one.")
    ] = None,
    top: Annotated[
        int | None, Option(help="How many pairs. Default: all, or 10 with --to.")
    ] = None,
    min_score: Annotated[float, Option(help="Without --to: the least score of a pair.")] = 0.7,
    min_tokens: Annotated[int, Option(help="Without --to: leave out shorter forms.")] = 12,
    exclude: Exclude = None,
    **shared: Any,
) -> Steps:
    """List top-level forms that are alike, whatever their locals are called; largest first."""
    from jepalab.code.tools.similar import grouped

    shared |= {"to": to, "top": top, "min_score": min_score, "min_tokens": min_tokens}
    pairs = code.similar(run, paths, exclude=exclude or (), **shared)
    yield {"pairs": pairs, "groups": (groups := [] if to else grouped(pairs))}
    if to:
        for pair in pairs:
            print(printable("{b}: {b_name} (score {score:.2f})".format(**pair)))
    for alike in groups:
        print(
            "{n} forms of up to {tokens} tokens (score {score:.2f} or more)".format(
                n=len(alike["forms"]), **alike
            )
        )
        print("".join(printable("  {place}: {name}".format(**x)) + "\n" for x in alike["forms"]))
    if not pairs:
        print("No two forms are alike.")


@command(app, "code embed runs/mine src --out forms.npy", "force backend trust")
def embed(
    run: RunFolder,
    paths: Paths,
    out: Annotated[Path, Option(metavar="F.npy", help="Where the embeddings go.")],
    **shared: Any,
) -> Steps:
    """Write one embedding for each top-level form, and list the forms in that order."""
    embeddings, forms = code.embed(run, paths, out=out, **shared)
    yield {"forms": forms, "size": embeddings.shape[1], "out": str(out)}
    for form in forms:
        print(f"{printable(form['path'])}:{form['line']}")


@command(app, "code tokens src/core.clj")
def tokens(file: Annotated[Path, Argument(metavar="FILE", help="A Clojure file.")]) -> Steps:
    """Show what the reader sees, with lines and columns from 1."""
    yield {"tokens": (found := code.tokens(file))}
    print("".join(f"{x['line']}:{x['column']}\t{printable(x['text'])}\n" for x in found), end="")
