import contextlib
import gc
import importlib.util
import json
import logging
import os
import shutil
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import settings

import jepalab
from jepalab import runs
from jepalab.cli import main
from jepalab.code.task import CodeTask
from jepalab.code.vocabulary import ID, fit_width
from jepalab.nn.backend import get_backend
from jepalab.training.recipe import Model, Recipe, find_recipe

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

COMMAND = [sys.executable, "-m", "jepalab"]
RELEASED = Path(__file__).parent / "released" / "format-1"
TINY = {
    "fast": {"batch": 32, "width": 16, "hidden": 16, "token_size": 8, "predictor_depth": 1},
    "real": {"batch": 48, "width": 32, "size": 16, "word_size": 8, "depth": 1},
    "classic": {"batch": 16, "width": 16, "hidden": 32, "heads": 2, "depth": 1},
}


def pytest_collection_modifyitems(items):
    """The longest test goes first, so that the other core is not idle at the end."""
    items.sort(key=lambda item: item.path.name != "test_manual.py")


@pytest.fixture(autouse=True)
def quiet_logs():
    """The command turns notes on for its process, which must not reach later tests."""
    logging.getLogger("jepalab").setLevel(logging.NOTSET)


def needs(present, reason):
    return pytest.mark.skipif(
        not (present or os.environ.get("JEPALAB_TEST_EVERYTHING")), reason=reason
    )


needs_clojure = needs(shutil.which("clojure"), "the `clojure` program is not installed")
needs_mlx = needs(importlib.util.find_spec("mlx"), "the `mlx` extra is not installed")
needs_ray = needs(importlib.util.find_spec("ray"), "the `ray` extra is not installed")


def rows(*texts):
    """Space-separated tokens as padded ids."""
    return np.concatenate([fit_width(np.array([[ID[t] for t in x.split()]]), 25) for x in texts])


def train_tiny(out, recipe="fast", paths=(), **options):
    options = {"steps": 8} | options
    return jepalab.code.train(paths, recipe=recipe, settings=TINY[recipe], out=out, **options)


def start(name, task, settings, backend="jax", preset=None):
    """An untrained model of a shipped recipe, and its batches."""
    script = find_recipe(name, CodeTask.recipes)
    recipe = Recipe(script, task.preset() if preset is None else preset, settings)
    return Model(recipe, get_backend(backend), task.problem(), 0), task.batches(recipe, 0, False)


def amend(folder, **entries):
    with runs.claim(folder, force=True) as writer:
        writer.amend(**entries)


def until(condition, process=None, seconds=120):
    """Wait for something that another process does."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline and (process is None or process.poll() is None)
        time.sleep(0.02)
    return found


def pytest_configure(config):
    """Kernels take a minute to compile, so all processes and sessions share them."""
    gc.set_threshold(100_000)  # as the command does: tracing and compiling leave little garbage
    os.environ.setdefault("NUMBA_CACHE_DIR", str(config.rootpath / ".numba_cache"))


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory, pytestconfig):
    """Workers share it, and XLA's part outlasts the session, so each program is compiled once."""
    base = tmp_path_factory.getbasetemp()
    root = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    os.environ["JEPALAB_CACHE"] = str(cache := root / "cache")
    for folder in (cache, kept := pytestconfig.rootpath / ".xla_cache"):
        folder.mkdir(exist_ok=True)
    with contextlib.suppress(FileExistsError):
        (cache / "jax").symlink_to(kept)


@pytest.fixture(params=["jax", pytest.param("mlx", marks=needs_mlx)])
def be(request):
    return get_backend(request.param)


@pytest.fixture
def cli(capsys):
    """Run the command in this process."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        parsed = json.loads(out) if out and "--json" in arguments else None
        return SimpleNamespace(status=stop.value.code, out=out, err=err, json=parsed)

    return run


@pytest.fixture
def refused(cli):
    """Run a command that must exit with 2 and one message, and return the message."""

    def run(*arguments):
        result = cli(*arguments)
        assert (result.status, result.out) == (2, "")
        assert result.err.count("error:") == 1
        return result.err

    return run


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """The scores of the default recipe after a few seconds' worth of steps."""
    return jepalab.code.train(steps=1500, out=tmp_path_factory.mktemp("runs") / "trained")


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    """Thirty made-up source files in one style, each with names of its own."""
    root = tmp_path_factory.mktemp("project")
    rng = np.random.default_rng(0)
    shapes = [
        '(defn own{0} [request]\n  (response (:body request) "ok"))',
        "(defn own{0} [items]\n  (into [] (remove nil?) items))",
        "(def own{0} {{:status 200 :headers #{{:accept}}}})",
    ]
    for index in range(30):
        forms = [shapes[rng.integers(3)].format(f"-{index}-{i}") for i in range(8)]
        suffix = (".clj", ".cljc", ".cljs", ".bb", ".edn")[index % 5]
        (root / f"part {index}{suffix}").write_text("\n\n".join(forms) + "\n")
    return root


@pytest.fixture(scope="session")
def trained_on_project(tmp_path_factory, project):
    return train_tiny(tmp_path_factory.mktemp("runs") / "real", "real", project, steps=500)
