import numpy as np
import pytest
from sklearn.linear_model import Ridge

from jepalab import linear, measures
from jepalab.code.renaming import triples
from jepalab.code.synthetic.interpreter import evaluate, show
from jepalab.cube.experiments.fitting import PUBLISHED
from jepalab.cube.experiments.prediction import verdict
from jepalab.cube.experiments.songs import songs, variations
from jepalab.measures import mse


def test_songs_have_the_published_power():
    assert measures.mse(0, songs(np.random.default_rng(0), 4000, 256)) == pytest.approx(
        0.47, abs=0.015
    )


def test_a_variation_of_a_sine_is_a_clean_sine_of_nearby_pitch():
    sine = np.sin(0.15 * np.arange(2048), dtype=np.float32)[None]
    for x in variations(np.random.default_rng(0), sine, 20, 1280):
        gain = x[1:-1] @ (x[2:] + x[:-2]) / (x[1:-1] @ x[1:-1])
        assert np.abs(x[2:] + x[:-2] - gain * x[1:-1]).max() < 2e-4
        assert 0.8 < np.arccos(gain / 2) / 0.15 < 1.25


@pytest.mark.parametrize(("rows", "noise"), [(200, 0.01), (60, 2.0), (20, 0.5)])
def test_ridge_picks_the_fit_that_scikit_learn_would(rows, noise):
    rng = np.random.default_rng(rows)
    x = rng.normal(size=(2, rows, 30)) * np.geomspace(1, 1e-3, 30)
    y = x @ rng.normal(size=(30, 4)) + rng.normal(0, noise, (2, rows, 4))
    scale = x[0].var(axis=0).sum() / min(rows, 30) * rows
    fits = [Ridge(scale * 10.0**power, solver="svd").fit(x[0], y[0]) for power in range(-10, 2)]
    expected = min((fit.predict(x[1]) for fit in fits), key=lambda guess: mse(guess, y[1]))
    np.testing.assert_allclose(linear.ridge((x[0], y[0]), (x[1], y[1]))(x[1]), expected, atol=1e-5)


def test_ridge_recovers_a_line_and_shrinks_when_there_is_none():
    x, other, y = np.random.default_rng(0).standard_normal((3, 60, 20))
    line = linear.ridge((x, 2 * x + 1), (other, 2 * other + 1))
    np.testing.assert_allclose(line.matrix, 2 * np.eye(20), atol=1e-6)
    np.testing.assert_allclose(line.offset, 1, atol=1e-6)
    assert np.abs(linear.ridge((x, y), (other, y)).matrix).mean() < 0.02


@pytest.mark.parametrize(
    ("noise", "content", "expected"),
    [
        (0.1, 1, "filter"),
        (0.2, 1, "copy"),
        (0.3, 1, "amplifier"),
        (0, 0.005, "dead"),
        (0, 0, "dead"),
    ],
)
def test_noise_verdicts(noise, content, expected):
    zero = np.zeros((4, 3))
    reading = measures.noise_against_content(
        [zero, zero + noise, zero + content], [zero, zero + 0.2, zero + 1]
    )
    assert reading["verdict"] == expected


def test_prediction_verdicts():
    assert [verdict(error, 1, 1) for error in (0.5, 1, 2)] == ["learned", "persistence", "worse"]
    assert verdict(0, 0.001, 1) == "static"


def test_the_encoder_meter_gives_the_published_table_and_the_baselines_that_theory_does(cli):
    result = cli("meter", "encoder", "--json").json
    assert result["field_ratio"] == pytest.approx(0.2113, rel=0.03)
    for row, published in zip(result["rows"], (0.397, 0.403, 0.409), strict=True):
        assert row["rel"] == pytest.approx(published, rel=0.1)
        assert row["verdict"] == "filter"
    baselines = {row["name"]: row for row in result["baselines"] if row["k"] == 6}
    assert baselines["raw crop"]["rel"] == pytest.approx(1, abs=0.06)
    assert baselines["random projection"]["rel"] == pytest.approx(1, abs=0.06)
    assert baselines["block averages"]["rel"] == pytest.approx(0.5, abs=0.02)
    assert baselines["PCA"]["rel"] == pytest.approx(
        (baselines["PCA"]["size"] / 256) ** 0.5, abs=0.01
    )


@pytest.mark.parametrize(
    ("options", "expected"),
    [("--leak 1", "copy"), ("--input-scale 0", "dead"), ("--leak 0", "dead")],
)
def test_the_encoder_meter_can_say_no(options, expected, cli):
    assert f"At k 7: {expected}," in cli("meter", "encoder", "--k", 7, *options.split()).out


def test_the_filter_preset_damps_more_noise_and_loses_no_more(cli):
    classic, preset = (
        cli("meter", "encoder", "--preset", name, "--seed", 3, "--json").json["rows"]
        for name in ("classic", "filter")
    )
    for theirs, ours in zip(classic, preset, strict=True):
        assert ours["rel"] < 0.85 * theirs["rel"]
        assert ours["reconstruction_mse"] < 1.1 * theirs["reconstruction_mse"]


def test_the_predictor_meter(cli):
    result = cli("meter", "predictor", "--k", 5, "--json")
    scores = result.json
    assert (result.status, scores["ok"], scores["verdict"]) == (0, True, "learned")
    assert scores["test_over_identity"] == pytest.approx(scores["test_mse"] / scores["identity"])
    assert [row["name"] for row in scores["baselines"]] == ["copy-last", "zero", "ridge"]
    still = cli("meter", "predictor", "--k", 4, "--input-scale", 0, "--epochs", 30)
    assert "Verdict: static" in still.out and "`ok` is not the score" in still.out


def test_a_meter_whose_training_fails_exits_with_1(cli, monkeypatch):
    monkeypatch.setitem(PUBLISHED, "rate", 0)
    result = cli("meter", "predictor", "--k", 4, "--epochs", 1, "--json")
    assert (result.status, result.json["ok"]) == (1, False)


@pytest.mark.slow
def test_both_world_recipes_beat_ridge_on_the_same_test_pairs(cli):
    classic, fast = (
        cli("meter", "world", "--k", 6, *options.split(), "--json").json
        for options in ("--recipe classic --epochs 150", "--steps 1500")
    )
    assert classic["baselines"] == fast["baselines"]
    assert fast["test_mse"] < classic["test_mse"] < classic["baselines"][2]["test_mse"]
    assert "MLP" in fast["method"] and "LCN" in classic["method"]


@pytest.mark.slow
def test_both_compression_recipes(cli):
    classic, fast = (
        cli("meter", "compression", "--k", 5, *options.split(), "--json").json
        for options in ("--recipe classic --epochs 60", "")
    )
    assert fast["test_mse"] < 0.0365 / 2 < classic["test_mse"] < classic["field_power"] / 2
    assert fast["verdict"] == "kept"


def test_renaming_keeps_the_meaning_and_content_stays_in_the_family():
    rows, renamed, others = triples(np.random.default_rng(0))
    assert list(map(show, evaluate(rows))) == list(map(show, evaluate(renamed)))
    assert (rows != renamed).any(axis=1).all() and (rows != others).any(axis=1).all()
    assert (rows[:, :2] == others[:, :2]).mean() > 0.95


def test_the_code_meter(trained, cli):
    result = cli("meter", "code", trained["run"], "--json").json
    untrained, counts = result["baselines"]
    assert (counts["rel"], counts["verdict"]) == (pytest.approx(1), "copy")
    assert result["rel"] != untrained["rel"] and result["effective_rank"] > 2
    assert f"Verdict: {result['verdict']}," in cli("meter", "code", trained["run"]).out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("encoder --k 8", "k must be less than dim"),
        ("encoder --dim 20", "from 2 to 12"),
        ("encoder --dim 99", "from 1 to 24"),
        ("encoder --noise 0", "noise"),
        ("encoder --leak nan", "leak"),
        ("encoder --preset best", "classic or filter"),
        ("predictor --hop 0", "hop"),
        ("world --recipe slow", "fast or classic"),
        ("world --epochs 3", "--steps"),
        ("compression --k 0", "k must be from 1"),
        ("code nowhere", "not a run"),
    ],
)
def test_bad_options(arguments, cause, refused):
    assert cause in refused("meter", *arguments.split())


def test_predictor_stores_its_result_and_overwrites_only_when_forced(cli, tmp_path):
    command = ("meter", "predictor", "--k", 4, "--epochs", 1, "--json", "--out", tmp_path / "kept")

    def stored():
        return {path.name: path.read_bytes() for path in (tmp_path / "kept").iterdir()}

    error = cli(*command).json["test_mse"]
    first = stored()
    assert any(repr(error).encode() in content for content in first.values())
    cli(*command, "--seed", 1)
    assert stored() == first
    cli(*command, "--seed", 1, "--force")
    assert stored() != first
