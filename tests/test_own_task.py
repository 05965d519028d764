"""A task that the package has never heard of is trained, resumed, scored, reported and gated."""

import pickle
import shutil
import signal
from pathlib import Path

import pytest
from test_research import attempt, edit, git

import jepalab
from jepalab import InputError, research, runs
from jepalab.words import decimals

EXAMPLES = Path(__file__).parent.parent / "examples"
TASK, RECIPE = EXAMPLES / "tones_task.py", EXAMPLES / "tones_recipe.py"


def train(out, **options):
    return jepalab.train(**{"task": TASK, "recipe": RECIPE, "steps": 600, "out": out} | options)


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    return train(tmp_path_factory.mktemp("own") / "run")


def test_it_learns_and_one_score_serves_the_curve_eval_and_the_report(learned, tmp_path, cli):
    assert TASK.read_text().count("\n") < 60
    assert learned["miss_rate"] < 0.6 < learned["untrained_miss_rate"] and not learned["collapsed"]
    assert learned["chance_miss_rate"] == 15 / 16 and learned["task"] == "Tones"
    run = jepalab.load(learned["run"])
    assert jepalab.evaluate(run)["miss_rate"] == learned["miss_rate"]
    assert run.curves[-1]["miss_rate"] == run.task.score(run.model, "validation", 1024).value
    verdict = jepalab.report(run.folder, out=tmp_path / "a.html")["verdict"]
    assert f"miss_rate {learned['miss_rate']:.4g}" in verdict and "nearest spectrum" in verdict
    assert "miss_rate: " in cli("code", "eval", run.folder).out


def test_it_resumes_exactly_without_its_files(learned, tmp_path):
    task, recipe = (shutil.copy(path, tmp_path) for path in (TASK, RECIPE))
    stop = {"watch": lambda now: now.steps > 100 and signal.raise_signal(signal.SIGINT)}
    assert not train(tmp_path / "run", task=task, recipe=recipe, **stop)["finished"]
    Path(task).write_text(TASK.read_text() + "# changed\n")
    with pytest.raises(InputError, match="another task"):
        jepalab.train(task=task, out=tmp_path / "run", resume=True)
    Path(recipe).unlink()
    assert jepalab.train(out=tmp_path / "run", resume=True)["finished"]
    whole, resumed = (runs.read_record(x) for x in (Path(learned["run"]), tmp_path / "run"))
    assert whole["sha256"] == resumed["sha256"]


def test_its_seeds_are_compared_in_the_metrics_direction(learned, tmp_path):
    weak = train(tmp_path / "weak", steps=2, seeds=2)
    assert weak["miss_rate_sd"] > 0 and "pairs_per_second_sd" not in weak
    verdict = jepalab.report(weak["run"], learned["run"], out=tmp_path / "a.html")["verdict"]
    assert f"has the best mean miss_rate, {decimals(learned['miss_rate'])} against" in verdict


def test_its_code_runs_only_with_trust_and_code_tools_refuse_it(learned, tmp_path):
    foreign = shutil.copytree(learned["run"], tmp_path / "foreign")
    with pytest.raises(InputError, match="`trust=True`"):
        jepalab.load(foreign)
    with pytest.raises(InputError, match="not on Clojure"):
        jepalab.code.fill(foreign, "(inc MASK)", trust=True)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("def baselines", "def other", "must define `baselines`"),
        ("    metric =", "    other =", "must define `metric = "),
        ("Tones(Task)", "Tones", "one subclass of Task, not 0"),
        ('"embed")\n', '"embed", "third")\n', "must define `third`"),
        ('"miss_rate"', '"loss"', "call the metric `val_loss`"),
        ('("predict", "embed")', '"predict"', "must define `functions = "),
        ("misses(*spectra).mean()", "misses(*spectra)", "one finite number for each name"),
        ("return Score.mean(", "return (", "`score` must return a Score"),
        ("[0]), embeddings)", "[0]), embeddings[0])", r"broken.py:\d+: .* must be \[n, size\]"),
        ("[0]), embeddings)", "[0]) * np.nan, embeddings)", "untrained model is nan"),
        ("return random_batches", "yield random_batches", "`batches` must return"),
        ("batches(tones,", "batches(lambda rng, n: tones(rng, 3),", "broken.py: .* of n rows"),
        ("return LENGTH", "return missing", r"broken.py:\d+: NameError"),
        ("return Score.mean(misses", "return Score.mean(missing", r"broken.py:\d+: NameError"),
    ],
)
def test_a_broken_task_gets_its_cause(old, new, cause, tmp_path):
    (tmp_path / "broken.py").write_text(TASK.read_text().replace(old, new))
    with pytest.raises(InputError, match=cause):
        train(tmp_path / "run", task=tmp_path / "broken.py")
    with pytest.raises(InputError, match=cause):
        research.init(tmp_path / "lab", task=tmp_path / "broken.py", recipe=RECIPE)
    assert [path.name for path in tmp_path.iterdir()] == ["broken.py"]


def test_its_data_is_known_by_content_and_may_move(tmp_path):
    reading = "self.file = self.paths[0].open(); self.file.close(); return LENGTH"
    (task := tmp_path / "task.py").write_text(TASK.read_text().replace("return LENGTH", reading))
    (data := tmp_path / "a.txt").write_text("first")
    train(run := tmp_path / "run", data=data, task=task, steps=2)
    research.init(lab := tmp_path / "lab", task=task, data=data, recipe=RECIPE)
    assert vars(pickle.loads(pickle.dumps(jepalab.load(run).task))) == {"paths": [data]}
    moved = data.rename(tmp_path / "b.txt")
    with pytest.raises(InputError, match="give the PATH"):
        jepalab.evaluate(run)
    assert jepalab.train(moved, out=run, resume=True, steps=3)["finished"]
    data.write_text("other")
    assert jepalab.evaluate(run, data)["num_steps"] == 3
    with pytest.raises(InputError, match="not the data"):
        jepalab.train(data, out=run, resume=True, steps=4)
    with pytest.raises(InputError, match="not the data"):
        research.finish(lab)
    train(tmp_path / "other", data=data, task=task, steps=2)
    assert (
        "different" in jepalab.report(run, tmp_path / "other", out=tmp_path / "a.html")["verdict"]
    )


def test_a_run_inside_its_data_folder_is_no_change_of_the_data(tmp_path):
    (tmp_path / "a.txt").write_text("first")
    train(run := tmp_path / "runs" / "a", data=tmp_path, steps=2)
    (tmp_path / ".DS_Store").write_text("")
    assert jepalab.train(out=run, resume=True, steps=3)["finished"]
    (tmp_path / "b.txt").write_text("more")
    assert jepalab.load(run).clock.steps == 3
    with pytest.raises(InputError, match="not the data"):
        jepalab.train(out=run, resume=True, steps=4)


@pytest.mark.slow
def test_the_gate_keeps_a_gain_in_its_metric(tmp_path):
    (idle := tmp_path / "idle.py").write_text(RECIPE.read_text().replace("0.005", "0.0"))
    research.init(lab := tmp_path / "lab", task=TASK, recipe=idle, seconds=0.6)
    assert "miss_rate; lower is better" in (lab / "program_jepa.md").read_text()
    edit(lab, 'PRESETS = {"Tones": {"rate": 0.005}}')
    result = research.try_edit(lab, seed=0)
    assert result["status"] == "keep" and 0.1 < result["effect"] < 1
    assert "points" not in result["reason"]
    finish = research.finish(lab, runs=2, seed=0)
    assert finish["best_score"] < finish["baselines"]["untrained"] > 0.8
    assert "miss_rate" in jepalab.report(lab, out=tmp_path / "a.html")["verdict"]
    (lab / "task_jepa.py").write_text("")
    assert "task_jepa.py is fixed" in attempt(lab, "GAIN = 1")["reason"]
    assert git(lab, "show", "HEAD:task_jepa.py") == TASK.read_text().strip()
