"""Training on series and images, and using the run, through the command and in Python."""

import os
import pickle
import shutil
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import TINY, needs_mlx
from PIL import Image
from sklearn.base import clone
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jepalab
from jepalab import InputError, runs
from jepalab.data.recipes.series import fast
from jepalab.data.wording import verdict
from jepalab.research.opening import open_workspace

SMALL = {"batch": 32, "hidden": 32, "target_size": 16}
SERIES = SMALL | {"widths": [16, 16, 16, 16], "last_width": 32}
IMAGES = SMALL | {"widths": [8, 16, 16, 32]}


def waves(count, seed=0):
    """Three shapes of wave, at random phases, in noise."""
    rng, labels = np.random.default_rng(seed), np.arange(count) % 3
    phase = (np.arange(64) / 9 + rng.random((count, 1))) % 1
    shapes = np.stack([2 * phase - 1, 1 - 2 * phase, np.sin(2 * np.pi * phase)])
    series = shapes[labels, np.arange(count)] + 0.3 * rng.normal(size=(count, 64))
    return {"series": series.astype(np.float32), "labels": np.array(["up", "down", "sine"])[labels]}


def stripes(folder, count, seed=0):
    """Level and upright stripes, in any colours."""
    rng = np.random.default_rng(seed)
    for index in range(count):
        wave = np.sin(np.arange(16) * rng.uniform(1, 2) + rng.uniform(0, 7))[:, None, None]
        pixels = rng.uniform(60, 200, 3) + 30 * wave + 8 * rng.normal(size=(16, 16, 3))
        name = ("level", "upright")[index % 2]
        (folder / name).mkdir(parents=True, exist_ok=True)
        image = Image.fromarray(pixels.swapaxes(0, index % 2).clip(0, 255).astype(np.uint8))
        image.save(folder / name / f"{index}.png")
    return folder


def train(data, out, **options):
    return jepalab.train(data, out=out, **{"steps": 8, "settings": SERIES} | options)


@pytest.fixture(scope="module")
def series(tmp_path_factory):
    folder = tmp_path_factory.mktemp("series")
    np.savez(folder / "waves.npz", **waves(300))
    return train(folder / "waves.npz", folder / "run", steps=300)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = stripes(tmp_path_factory.mktemp("photos") / "data", 120)
    return train(folder, folder.parent / "run", steps=100, settings=IMAGES)


def test_it_learns_from_series_what_spectra_cannot_tell(series):
    assert series["probe_acc_pct"] > 95 and series["statistics_probe_acc_pct"] < 80
    assert series["probe_5_acc_pct"] > series["untrained_probe_5_acc_pct"] + 2
    assert not series["collapsed"] and series["majority_probe_acc_pct"] == pytest.approx(100 / 3)
    assert jepalab.evaluate(series["run"])["probe_5_acc_pct"] == series["probe_5_acc_pct"]


def test_labels_change_no_weight(tmp_path):
    data = waves(60) | {"groups": np.arange(60) // 6}
    train(data, tmp_path / "a")
    train(data | {"labels": np.roll(data["labels"], 1)}, tmp_path / "b")
    assert len({str(runs.read_record(tmp_path / x)["sha256"]) for x in "ab"}) == 1


def test_noise_earns_no_praise_with_labels_or_without(tmp_path):
    noise = np.random.default_rng(0).normal(size=(500, 64)).astype(np.float32)
    labelled = train({"series": noise, "labels": np.arange(500) % 2}, tmp_path / "a", steps=50)
    unlabelled = train({"series": noise, "states": noise.std(axis=1)}, tmp_path / "b", steps=50)
    assert labelled["probe_acc_pct"] < 62 and unlabelled["match_pct"] < 6
    assert all("has learned" not in x["verdict"] for x in (labelled, unlabelled))
    assert unlabelled["statistics_states_r2"] > 0.9 > 0.3 > unlabelled["raw_states_r2"]


def test_the_verdict_follows_the_interval_and_the_best_baseline(series):
    scores = series | {"probe_acc_pct": 90, "intervals": {"probe_acc_pct": [85, 95]}}
    scores |= {"untrained_probe_acc_pct": 50, "raw_probe_acc_pct": 50, "pca_probe_acc_pct": 50}
    for value, said in (
        (84, "has learned"),
        (86, "too little to be sure"),
        (94, "is at least as good"),
        (96, "is better"),
    ):
        found = verdict(scores | {"statistics_probe_acc_pct": value})
        assert said in found and f"{value}.0 % for means, deviations" in found


def test_a_collapsed_recipe_is_called_so(tmp_path):
    source = (
        Path(fast.__file__).read_text()
        + "\ndef embed(be, s, state, x):\n    return 1 + 1e-5 * x[:, :, 0]\n"
    )
    (tmp_path / "flat.py").write_text(source)
    scores = train(waves(60), tmp_path / "run", recipe=tmp_path / "flat.py")
    assert scores["collapsed"] and "collapsed" in scores["verdict"]


def test_an_embedding_depends_on_its_own_rows_alone_and_keeps_level_and_amplitude(series, tmp_path):
    model, x = jepalab.load(series["run"]), waves(300, seed=1)["series"]
    whole = model.embed(x)
    assert whole.shape == (300, series["embedding_size"]) and whole.dtype == np.float32
    np.testing.assert_allclose(model.embed(x[::-7]), whole[::-7], atol=1e-5)
    pd.DataFrame({"v": np.append(1e4 * x[0], x[5])}).to_csv(tmp_path / "a.csv", index=False)
    np.testing.assert_allclose(model.embed(tmp_path / "a.csv")[1], whole[5], atol=1e-4)
    for changed in (x + 0.5, 1.5 * x):
        both, which = np.concatenate([whole, model.embed(changed)]), np.arange(600) // 300
        probe = make_pipeline(StandardScaler(), RidgeClassifier()).fit(both[::2], which[::2])
        assert probe.score(both[1::2], which[1::2]) > 0.95


def test_other_data_is_scored_without_the_copies_that_it_holds(series):
    new, old = waves(90, seed=5), waves(300)
    scores = jepalab.evaluate(
        series["run"], {k: np.concatenate([new[k], old[k][:30]]) for k in new}
    )
    assert (scores["probe_items"], scores["held_out_items"], scores["near_copies_left_out"]) == (
        300,
        90,
        30,
    )
    assert scores["probe_acc_pct"] > 90
    renamed = jepalab.evaluate(series["run"], new | {"labels": np.arange(90) % 3})
    assert (renamed["probe_items"], renamed["held_out_items"]) == (72, 18)
    assert "match_pct" in jepalab.evaluate(series["run"], new["series"])


def test_an_item_unlike_all_examples_gets_no_sure_label(series):
    x = waves(30, seed=1)["series"]
    found = jepalab.classify(series["run"], np.concatenate([x, 20 + 9 * x]), examples=waves(15))
    assert [one["unfamiliar"] for one in found["items"]] == [False] * 30 + [True] * 30
    chances = np.array([one["chance"] for one in found["items"]])
    assert chances[:30].mean() > 0.8 > 0.45 > chances[30:].max()


def test_a_file_without_the_labels_is_trained_on_and_found_again(tmp_path):
    (folder := tmp_path / "data").mkdir()
    for index, rows in enumerate(waves(60)["series"].reshape(5, -1)):
        labels = {"state": np.repeat(["on", "off"], 384)} if index else {}
        pd.DataFrame({"v": rows} | labels).to_csv(folder / f"{index}.csv", index=False)
    scores = train(folder, tmp_path / "run", window=64, labels="state")
    assert scores["input"].startswith("60 series") and scores["held_out_items"] == 12
    assert jepalab.evaluate(tmp_path / "run")["intervals"] == scores["intervals"]
    assert len(jepalab.embed(tmp_path / "run", waves(12))[0]) == 12
    with pytest.raises(InputError, match="no column 'stat'"):
        train(folder, tmp_path / "other", labels="stat")


def test_the_commands_on_photos(photos, cli, refused, tmp_path):
    run, new = photos["run"], stripes(tmp_path / "new", 10, seed=1)
    assert photos["probe_acc_pct"] > 95 > 75 > photos["raw_probe_acc_pct"]
    (new / "level" / "bad.jpg").write_text("no picture")
    embedded = cli("embed", run, new, "--out", tmp_path / "e.npy", "--json")
    files, vectors = [x["file"] for x in embedded.json["items"]], np.load(tmp_path / "e.npy")
    assert "bad.jpg" in embedded.err and len(files) == len(vectors) == 10
    np.testing.assert_allclose(jepalab.embed(run, files[::-1])[0], vectors[::-1], atol=1e-5)
    assert "--force" in refused("embed", run, new, "--out", tmp_path / "e.npy")

    found = cli("classify", run, new, "--examples", Path(run).parent / "data", "--json").json
    assert [x["label"] for x in found["items"]] == [Path(x).parent.name for x in files]
    assert all(0.5 < x["chance"] <= 1 for x in found["items"])
    both = [Path(run).parent / "data" / "level", new]
    assert cli("classify", run, new, "--examples", *both, "--json").json["examples"] == 10
    assert "two classes" in refused("classify", run, new, "--examples", new / "level")

    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    for item in (files[3], 3):
        pairs = cli("similar", run, new, "--to", item, "--top", 4, "--json").json["pairs"]
        assert [x["b"] for x in pairs] == [files[at] for at in np.argsort(-unit @ unit[3])[1:5]]
    shutil.copy(files[0], new / "copy.png")
    best = jepalab.similar(run, new)[0]
    assert {best["a"], best["b"]} == {files[0], str(new / "copy.png")}
    assert photos["verdict"] in cli("eval", run).out
    np.savez(tmp_path / "w.npz", **waves(12))
    assert "where images are needed" in refused(
        "embed", run, tmp_path / "w.npz", "--out", tmp_path / "w.npy"
    )


def test_a_run_holds_no_data_and_works_without_it(photos, tmp_path):
    shutil.copytree(Path(photos["run"]).parent, home := tmp_path / "moved")
    jepalab.report(home / "run", out=tmp_path / "a.html")
    page = (tmp_path / "a.html").read_text()
    assert all(
        x in page for x in ("Nearest neighbours", "Confusions", "principal components", "sharpness")
    )
    record = (home / "run" / "run.json").read_text()
    assert '"../data"' in record and ".png" not in record and "upright" not in record
    assert {x for x in runs.load(home / "run").tensors if x[:6] != "state/"} == {
        "data/mean",
        "data/scale",
        "data/patches",
    }

    (home / "data").rename(home / "elsewhere")
    assert jepalab.report(home / "run", out=tmp_path / "a.html")["verdict"] == photos["verdict"]
    assert "Nearest neighbours" not in (tmp_path / "a.html").read_text()
    with pytest.raises(InputError, match="no longer at"):
        jepalab.evaluate(home / "run")
    assert jepalab.evaluate(home / "run", home / "elsewhere")["intervals"] == photos["intervals"]
    assert (
        jepalab.classify(home / "run", home / "elsewhere", examples=home / "elsewhere")["acc_pct"]
        > 95
    )


def test_resuming_gives_the_weights_of_one_run_but_not_on_other_data(tmp_path):
    np.savez(data := tmp_path / "a.npz", **waves(60))
    train(data, tmp_path / "whole", steps=70)
    stopped = train(
        data, tmp_path / "run", steps=70, watch=lambda _: os.kill(os.getpid(), signal.SIGINT)
    )
    assert not stopped["finished"]
    np.savez(tmp_path / "b.npz", **waves(60, seed=1))
    with pytest.raises(InputError, match="not the data"):
        jepalab.train(tmp_path / "b.npz", out=tmp_path / "run", resume=True)
    assert jepalab.train(out=tmp_path / "run", resume=True)["finished"]
    assert len({str(runs.read_record(tmp_path / x)["sha256"]) for x in ("whole", "run")}) == 1


@pytest.mark.slow
def test_recipes_are_compared_by_their_means_over_seeds(tmp_path):
    np.savez(data := tmp_path / "a.npz", **waves(150))
    seeds = train(data, tmp_path / "fast", steps=40, seeds=2)
    alone = jepalab.report(seeds["run"], out=tmp_path / "a.html")["verdict"]
    assert alone.startswith(
        f"These runs are all of one recipe: probe_acc_pct is {seeds['probe_acc_pct']:.2f}"
    )
    seen, settings = [], SMALL | {"widths": [8, 8]}
    other = train(
        data, tmp_path / "lejepa", recipe="lejepa", settings=settings, steps=40, watch=seen.append
    )
    assert (
        sum(seen[-1].terms.values()) == pytest.approx(seen[-1].loss) and "sigreg" in seen[-1].terms
    )
    both = jepalab.report(seeds["run"], other["run"], out=tmp_path / "a.html")["verdict"]
    assert "has the best mean" in both and "may be luck" in both
    assert "Training loss: sigreg" in (tmp_path / "a.html").read_text()


@pytest.mark.parametrize(
    ("recipe", "shape", "backend"),
    [
        ("fast", (70, 60, 1), "jax"),
        ("ijepa", (50, 2), "jax"),
        pytest.param("fast", (9, 3), "mlx", marks=needs_mlx),
        pytest.param("lejepa", (8, 11, 3), "mlx", marks=needs_mlx),
        pytest.param("ijepa", (9, 8, 3), "mlx", marks=needs_mlx),
    ],
)
@pytest.mark.slow
def test_each_recipe_lowers_its_loss_and_embeds_alike_on_any_backend(
    recipe, shape, backend, tmp_path
):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40, *shape)).cumsum(axis=1) + 3 * rng.normal(size=(40, *[1] * len(shape)))
    settings = {"batch": 16, "width": 16, "encoder_depth": 1, "rate": 0.01}
    if recipe != "ijepa":
        settings = (SERIES if len(shape) == 2 else IMAGES) | {"batch": 16}
    options = {
        "recipe": recipe,
        "settings": settings,
        "backend": backend,
        "size": 64 if shape[0] == 70 else None,
    }
    losses = []
    train(x, tmp_path / "run", steps=60, watch=lambda now: losses.append(now.loss), **options)
    assert losses[-1] < losses[0]
    ours, theirs = (jepalab.load(tmp_path / "run", name).embed(x) for name in (backend, "jax"))
    np.testing.assert_allclose(ours, theirs, atol=2e-3)


def test_the_estimator_works_in_a_pipeline_and_survives_pickle(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (x, y), (new, truth) = waves(150).values(), waves(60, seed=1).values()
    steps = jepalab.JEPA(steps=np.int64(100), settings=SERIES), StandardScaler(), RidgeClassifier()
    pipeline = clone(make_pipeline(*steps)).set_output(transform="pandas").fit(pd.DataFrame(x), y)
    assert pipeline.score(new, truth) > 0.9 and not list(tmp_path.iterdir())
    frame = pipeline[0].transform(pd.DataFrame(new, index=range(5, 65)))
    assert (frame.columns[0], frame.index[0]) == ("jepa0", 5)
    assert (pickle.loads(pickle.dumps(pipeline))[0].transform(new).values == frame.values).all()
    with pytest.raises(Exception, match="not fitted"):
        jepalab.JEPA().transform(new)


@pytest.mark.slow
def test_train_on_clojure_is_code_train(project, trained_on_project, tmp_path, refused):
    scores = jepalab.train(project, settings=TINY["real"], steps=500, out=tmp_path / "run")
    assert scores["val_nonbracket_acc_pct"] == trained_on_project["val_nonbracket_acc_pct"]
    assert "not on series or images" in refused(
        "classify", scores["run"], project, "--examples", project
    )
    assert "give the DATA" in refused("train")


@pytest.mark.slow
def test_research_on_a_signal_file_tells_a_recipe_no_label(tmp_path):
    data = waves(100)
    order = np.argsort(data["labels"])
    table = {"v": data["series"][order].ravel(), "shape": np.repeat(data["labels"][order], 64)}
    pd.DataFrame(table).to_csv(tmp_path / "a.csv", index=False)
    jepalab.research.init(
        lab := tmp_path / "lab", data=tmp_path / "a.csv", window=64, labels="shape", seconds=0.2
    )

    task = open_workspace(lab).task()
    assert (
        sum(map(len, task.parts.values()))
        == len({x for part in task.parts.values() for x in part.chosen})
        == 100
    )
    sent = pickle.dumps(task.only("training"))
    assert b"a.csv" not in sent and "sine".encode("utf-32-le") not in sent
    assert len(pickle.loads(sent).parts["training"].items.inputs) == len(task.parts["training"])
    with (lab / "train_jepa.py").open("a") as file:
        file.write("\ndef embed(be, s, state, x):\n    return 0 * x[:, :, 0] + 1\n")
    (lab / "plan.md").write_text("Embed nothing.")
    assert "collapsed" in jepalab.research.try_edit(lab)["reason"]


def test_a_report_scores_each_run_at_its_own_size(photos, tmp_path):
    data = Path(photos["run"]).parent / "data"
    small = train(data, tmp_path / "small", size=8, settings=IMAGES)
    first, second = (jepalab.load(one["run"]).task for one in (photos, small))
    second.borrow(first)
    assert (first.items.inputs.shape[1], second.items.inputs.shape[1]) == (16, 8)


def test_resuming_takes_the_first_command_again_and_no_other_reading(series):
    given = {"out": series["run"], "resume": True, "settings": SERIES}
    assert jepalab.train(**given)["probe_acc_pct"] == series["probe_acc_pct"]
    with pytest.raises(InputError, match="without this `window=`"):
        jepalab.train(**given, window=32)
    with pytest.raises(InputError, match="need data"):
        jepalab.train(window=32)


def test_another_tools_run_json_hides_no_data(photos, tmp_path):
    (stripes(tmp_path / "new", 6) / "run.json").write_text('{"epoch": 3}')
    shutil.copytree(photos["run"], tmp_path / "new" / "run")
    stripes(tmp_path / "new" / "run", 2)
    assert len(jepalab.embed(photos["run"], tmp_path / "new")[0]) == 6
