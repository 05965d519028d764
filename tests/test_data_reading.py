"""Series and images as people have them, and the splits that keep their scores honest."""

import numpy as np
import pandas as pd
import pytest
import soundfile
from PIL import Image
from sklearn.linear_model import RidgeCV

from jepalab import InputError
from jepalab.data import probes
from jepalab.data.items import Reading
from jepalab.data.reading import read
from jepalab.data.reading.sources import find, is_code
from jepalab.data.task import task_on

RNG = np.random.default_rng


def items(data, like=None, **options):
    return read(find(data, reading := Reading(**options), like), reading, like)


def picture(seed=0, shape=(48, 64, 3)):
    coarse = RNG(seed).integers(256, size=(4, 4, 3), dtype=np.uint8)
    return np.asarray(Image.fromarray(coarse).resize(shape[1::-1], Image.Resampling.BICUBIC))


def test_a_picture_is_the_same_however_it_is_saved(tmp_path, caplog):
    image = Image.fromarray(picture())
    image.save(tmp_path / "0.png")
    image.convert("RGBA").save(tmp_path / "1.PNG")
    image.resize((640, 480), Image.Resampling.BICUBIC).save(tmp_path / "2.jpg", quality=95)
    (exif := Image.Exif())[0x0112] = 6
    image.rotate(90, expand=True).save(tmp_path / "3.jpeg", exif=exif, quality=95)
    image.convert("CMYK").save(tmp_path / "10.tif")
    (tmp_path / "4.jpg").write_bytes((tmp_path / "2.jpg").read_bytes()[:900])
    (tmp_path / "._0.png").write_text("a Mac's leftover")
    found = items(tmp_path)
    assert [
        x["file"].rpartition("/")[2] for x in found.origins
    ] == "0.png 1.PNG 2.jpg 3.jpeg 10.tif".split()
    assert np.abs(found.inputs - found.inputs[0].astype(float)).mean(axis=(1, 2, 3)).max() < 2
    assert len(found.skipped) == 1 and "4.jpg: not a readable image" in caplog.text


def test_depths_and_axis_orders_give_one_scale(tmp_path):
    grey = picture(shape=(16, 16, 3))[..., 0]
    Image.fromarray(grey).save(tmp_path / "a.png")
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "b.png")
    found = items(tmp_path)
    assert found.layout.shape == (16, 16, 1)
    np.testing.assert_allclose(found.inputs[..., 0], [grey, grey], atol=0.01)
    for array in (grey[None] / 255, grey[None, None].astype(np.float32), [grey]):
        np.testing.assert_allclose(items(array, found.layout).inputs[0, ..., 0], grey, atol=0.01)


def test_a_drawing_on_nothing_still_shows():
    drawing = np.zeros((16, 16, 4), np.uint8)
    drawing[4:8, :, 3] = 255
    assert np.ptp(items([Image.fromarray(drawing)] * 2).inputs[0, ..., :3]) > 100


def test_a_subfolder_is_a_label_and_a_project_is_code(tmp_path, project):
    for name in ("train/cat/1", "train/dog/more/2", "test/cat/3"):
        (path := tmp_path / f"{name}.png").parent.mkdir(parents=True)
        Image.fromarray(picture()).save(path)
    assert items(tmp_path).labels.tolist() == ["cat", "cat", "dog"]
    assert is_code(project) and not is_code(tmp_path)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (np.zeros((20, 28, 28)), "`kind=images` or `kind=series`"),
        ({"series": np.zeros((20, 30)), "labels": np.zeros(19)}, r"`labels` has shape \[19\]"),
        ({"x": np.zeros((20, 30))}, "either `images` or `series`, .* it has x"),
        ({"series": np.zeros((20, 5))}, "at least 8 rows"),
        ({"images": np.full((20, 8, 8), np.nan)}, "image 0 has NaN"),
        ({"series": np.full((20, 30), np.nan)}, "series 0 has no values"),
        ("nowhere", "no such file"),
    ],
)
def test_a_doubt_is_refused_with_its_cause(data, cause):
    with pytest.raises(InputError, match=cause):
        items(data)


def test_gaps_are_bridged_and_lengths_may_differ():
    ramp = np.arange(100.0)
    holed = np.where(np.isin(ramp, (5, 6)), np.nan, ramp)
    found = items([holed[:20], ramp[:20], ramp[:10], ramp[:20], ramp[:50]])
    assert found.layout.shape == (20, 1) and found.owner.tolist() == [0, 1, 2, 3, 4, 4, 4]
    assert (found.inputs[0] == found.inputs[1]).all() and set(found.inputs[4:].ravel()) == set(
        range(50)
    )
    padded = np.where(np.arange(50) < np.array([[20], [20], [10], [20], [50]]), ramp[:50], np.nan)
    assert (items({"series": padded}).inputs == found.inputs).all()


def test_a_signal_file_is_cut_and_its_labels_are_no_channel(tmp_path):
    frame = pd.DataFrame(RNG(0).normal(size=(400, 2)).round(4), columns=["Flow", "Heat"])
    frame["state"], frame["time"] = (
        np.repeat(["idle", "busy"], 200),
        pd.date_range("2024-03-01", periods=400, freq="min"),
    )
    frame.to_csv(tmp_path / "a.csv", index=False)
    frame.iloc[100:, ::-1].rename(columns=str.upper).to_csv(
        tmp_path / "b.csv", index=False, sep=";", decimal=","
    )
    found = items(tmp_path / "a.csv", window=50, labels="state")
    assert (
        found.layout.channels == ("Flow", "Heat")
        and found.labels.tolist() == ["idle"] * 4 + ["busy"] * 4
    )
    assert (found.origins[1]["start"], found.origins[1]["end"]) == (50, 99)
    assert (
        found.origins[1]["start_time"].startswith("2024-03-01")
        and "00:50" in found.origins[1]["start_time"]
    )
    assert (items(tmp_path / "b.csv", found.layout).inputs == found.inputs[2:]).all()


def test_a_sound_is_much_the_same_at_any_rate(tmp_path):
    for name, rate, hertz in (("a", 16_000, 440), ("b", 16_000, 2000), ("c", 44_100, 440)):
        soundfile.write(
            tmp_path / f"{name}.wav", 0.5 * np.sin(2 * np.pi * hertz * np.arange(rate) / rate), rate
        )
    low, high, resampled = items(tmp_path).inputs.mean(axis=1)
    assert low.argmax() == resampled.argmax() < high.argmax()
    assert abs(low.max() - resampled.max()) < 0.1
    with pytest.raises(InputError, match="where sound is needed"):
        items(pd.DataFrame({"flow": RNG(0).normal(size=99)}), items(tmp_path).layout)


def sides(data, **options):
    parts = task_on(data, Reading(**options)).parts
    return parts["training"].chosen, parts["validation"].chosen


def test_groups_and_near_copies_stay_on_one_side():
    x, groups = RNG(0).normal(size=(300, 40)), np.arange(300) % 10
    training, held = sides({"series": x, "groups": groups})
    assert len(held) == 60 and not set(groups[training]) & set(groups[held])
    originals = np.stack([picture(seed, (16, 16, 3)) for seed in range(100)]) * 0.8
    copies = np.concatenate(
        [originals, originals + 9 + RNG(1).normal(size=originals.shape), originals]
    )
    training, held = sides(copies.clip(0, 255).astype(np.uint8))
    assert len(held) > 40 and not set(training % 100) & set(held % 100)


@pytest.mark.parametrize("by_user", [False, True])
def test_windows_that_overlap_stay_on_one_side(by_user):
    rows, starts = RNG(0).normal(size=4000), np.arange(0, 3961, 10)
    if by_user:
        starts = RNG(1).permutation(starts)
    windows = rows[starts[:, None] + np.arange(40)]
    training, held = sides(windows) if by_user else sides(rows, window=40, hop=10)
    shared = 40 - np.abs(starts[training][:, None] - starts[held]).min()
    assert len(held) > 30 and shared < (12 if by_user else 1)


@pytest.mark.parametrize("count", [30, 400])
def test_the_probe_is_scikit_learns_ridge(count):
    x = RNG(0).normal(size=(count, 50)).astype(np.float32)
    y = x[:, :3] + RNG(1).normal(size=(count, 3))
    mean, spread = probes.standardiser(x)
    theirs = RidgeCV(count * 10 ** np.arange(-4, 3.1, 0.5)).fit((x - mean) / spread, y)
    np.testing.assert_allclose(
        probes.ridge(x, y)[0](x), theirs.predict((x - mean) / spread), atol=1e-3
    )


def test_chances_are_as_sure_as_the_probe_is_right():
    labels = RNG(0).integers(3, size=3000)
    x = (np.eye(3, 8)[labels] + RNG(1).normal(size=(3000, 8))).astype(np.float32)
    chances = probes.Classifier(x[:300], labels[:300].astype(str)).chances(x[300:])
    assert abs(chances.max(axis=1).mean() - (chances.argmax(axis=1) == labels[300:]).mean()) < 0.06


def test_halves_match_only_if_they_share_something():
    a, b = RNG(0).normal(size=(2, 600, 8)).astype(np.float32)
    assert probes.matches((a[:300], a[:300, ::-1]), (a[300:], a[300:, ::-1])).all()
    assert probes.matches((a[:300], b[:300]), (a[300:], b[300:])).mean() < 0.04
    assert not probes.matches((0 * a[:300], 0 * b[:300]), (0 * a[300:], 0 * b[300:])).any()
