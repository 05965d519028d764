"""Write reference.md from the docstrings: `python docs/make_reference.py`."""

import inspect
import textwrap
from pathlib import Path

import jepalab
from jepalab import training
from jepalab.data.episodes.model import LearnedWorld
from jepalab.data.model import Embedder
from jepalab.nn import backend, layers, losses, optim, packing, pooling, tree, views

PAGE = Path(__file__).with_name("reference.md")
INTRODUCTION = """# Python reference

Every command is also a function, with the command's options as its arguments: `--min-score` is
`min_score=`. Results are dicts with the keys that `--json` prints. Bad input raises
`jepalab.InputError`. Shapes are written as `[n, size]`, and `...` stands for any leading axes.

| argument | meaning, wherever it appears |
|---|---|
| `run` | a run's folder, or what `jepalab.load` gave for it |
| `out`, `force` | where to write, and whether to [replace](runs.md#what-is-replaced) a file |
| `backend` | `"jax"` or `"mlx"`; see [machines](machines.md) |
| `trust` | let a run from elsewhere execute the recipe that it carries |
| `seed` | of everything random |
| `watch` | a function that is called with the progress |
| `be` | in a recipe: the [backend](#jepalabnnbackend) |

`python docs/make_reference.py` writes this page from the docstrings.
"""
# Of these classes, users call only some methods.
METHODS = {
    Embedder: "embed",
    LearnedWorld: "history embed predict rollout plan act",
    jepalab.Encoder: "preset encode",
    jepalab.WorldModel: "encode encode_action fit predict rollout plan save load",
    jepalab.Decoder: "fit decode save load",
    jepalab.LCN: "weights predict gradient fit",
    training.Task: "batches score baselines problem",
    training.Metric: "",
    training.Score: "mean",
}


def call(name, function):
    """How it is called, without the types."""
    if isinstance(function, property) or getattr(function, "_is_protocol", False):
        return name
    shown = []
    for one in inspect.signature(function).parameters.values():
        if one.kind is one.KEYWORD_ONLY and not any(x[0] == "*" for x in shown):
            shown.append("*")
        stars = {one.VAR_POSITIONAL: "*", one.VAR_KEYWORD: "**"}.get(one.kind, "")
        default = getattr(one.default, "__name__", None) or repr(one.default)
        if one.name != "self":
            shown.append(stars + one.name + f"={default}" * (one.default is not one.empty))
    return f"{name}({', '.join(shown)})"


def entry(name, thing, is_made=True):
    if not (text := inspect.getdoc(thing)):
        raise SystemExit(f"{name} has no docstring")
    is_called = is_made and thing is not jepalab.InputError
    yield f"**`{call(name, thing) if is_called else name}`**\n\n{text}\n"
    if inspect.isclass(thing):
        own = [x for x in vars(thing) if x[0] != "_"]
        for key in METHODS[thing].split() if thing in METHODS else own:
            method = getattr(thing, key)
            if inspect.isroutine(method) or isinstance(method, property):
                parts = "\n".join(entry(f".{key}", method))
                yield "- " + textwrap.indent(parts, "  ")[2:]


def sections():
    yield INTRODUCTION
    for module in (
        jepalab,
        jepalab.code,
        jepalab.signal,
        jepalab.meter,
        jepalab.research,
        training,
    ):
        yield f"## `{module.__name__}`\n\n{inspect.getdoc(module)}\n"
        for name in sorted(module.__all__ + ["JEPA"] * (module is jepalab), key=str.swapcase):
            if not inspect.ismodule(thing := getattr(module, name)):
                yield from entry(name, thing)
        if module is jepalab:
            yield "## What `jepalab.load` gives\n\nA run has the methods of its model.\n"
            yield from entry("series and images", Embedder, is_made=False)
            yield from entry("episodes", LearnedWorld, is_made=False)
    yield f"## `{backend.__name__}`\n"
    yield from entry("be", backend.Backend)
    for module in (layers, losses, optim, views, pooling, packing, tree):
        yield f"## `{module.__name__}`\n\n{inspect.getdoc(module)}\n"
        for name, thing in vars(module).items():
            is_code = inspect.isfunction(thing) or inspect.isclass(thing)
            if name[0] != "_" and is_code and thing.__module__ == module.__name__:
                yield from entry(name, thing)


def page():
    return "\n".join(sections())


if __name__ == "__main__":
    PAGE.write_text(page())
