"""Reports, as a headless browser shows them."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from urllib.parse import unquote

import pytest
from conftest import needs, train_tiny
from test_research import attempt

import jepalab
from jepalab.signal import pump

BROWSER = shutil.which("chromium") or shutil.which("chromium-browser")
NASTY = "<img src=x onerror=alert(1)>&$\\frac$"
QUIET = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
QUIET += " --disable-component-update --disable-sync --allow-file-access-from-files"
# The report allows no script, so an outer page looks at it through frames of two widths.
INSPECTOR = """<iframe src="report.html" width=1200></iframe>
<iframe src="report.html" width=360></iframe>
<script>onload = () => document.body.textContent = encodeURIComponent(JSON.stringify(
  [...document.querySelectorAll("iframe")].map(({contentDocument: page}) => ({
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    images: [...page.images].map(image => image.naturalWidth > 0 && image.src.startsWith("data:")),
    text: page.body.textContent,
    active: page.querySelectorAll("script, [onerror], a, iframe").length}))))</script>"""


@pytest.fixture(scope="module")
def everything(tmp_path_factory, trained, trained_on_project):
    root = tmp_path_factory.mktemp("reported")
    frame = pump.frame().select("time", **{NASTY: "pressure"})
    jepalab.signal.anomalies(frame, out=root / "runs/anomalies")
    jepalab.signal.forecast(frame.head(1000), 10, backtest=True, out=root / "runs/forecast")
    jepalab.signal.fit(frame.head(2000), out=root / "runs/normal")
    train_tiny(root / "runs" / NASTY, task="value")
    jepalab.research.init(root / "lab")
    attempt(root / "lab", f"GAIN = 5 # </pre>{NASTY}", plan=f"{NASTY}\n<script>alert(1)</script>")
    released = Path(__file__).parent / "released" / "format-1"
    folders = (
        trained["run"],
        trained_on_project["run"],
        root / "runs",
        root / "lab",
        f"{released}/world-model",
        f"{released}/fast-on-files",
    )
    result = jepalab.report(*folders, out=root / "report.html")
    assert len(result["chapters"]) == 10 and "different tasks" in result["verdict"]
    return root


@needs(BROWSER, "Chromium is not installed")
def test_in_a_browser_it_fits_shows_every_picture_and_keeps_text_as_text(everything, tmp_path):
    (everything / "inspector.html").write_text(INSPECTOR)
    flags = [*QUIET.split(), *["--no-sandbox"] * (os.geteuid() == 0), f"--user-data-dir={tmp_path}"]
    flags.append("--host-resolver-rules=MAP * ~NOTFOUND")
    page = subprocess.check_output(
        [BROWSER, *flags, "--dump-dom", (everything / "inspector.html").as_uri()],
        text=True,
        timeout=120,
    )
    views = json.loads(unquote(re.search(r"<body>(.*)</body>", page, re.DOTALL)[1]))
    assert len(views) == 2
    for view in views:
        assert view["overflow"] == 0 and view["active"] == 0
        assert len(view["images"]) > 25 and all(view["images"])
        assert f"+GAIN = 5 # </pre>{NASTY}" in view["text"] and f"in {NASTY}." in view["text"]


def test_nothing_is_fetched_and_nothing_is_unescaped(everything):
    page = (everything / "report.html").read_text()
    assert all(x.startswith("data:") for x in re.findall(r'(?:src|href)="([^"]*)', page))
    assert "<img src=x" not in page and "<script" not in page


def test_it_leads_with_the_verdict(trained, tmp_path, cli):
    out = "--out", tmp_path / "a.html", "--json"
    verdict = cli("report", trained["run"], *out).json["verdict"]
    assert verdict.startswith(
        f"This model has learned: it gets {trained['val_class_acc_pct']:.1f} %"
    )
    assert f"<h1>{verdict}</h1>" in (tmp_path / "a.html").read_text()
    run = jepalab.code.load(trained["run"])
    assert run.curves[-1]["steps"] == run.clock.steps
    weak = train_tiny(tmp_path / "weak", steps=1)["run"]
    compared = cli("report", weak, trained["run"], *out).json["verdict"]
    assert re.match(r"fast \(batch=256, .*1500 steps\) has the best mean", compared)
    cli("meter", "encoder", "--dim", 6, "--out", tmp_path / "meter")
    assert "PCA has a lower rel" in cli("report", tmp_path / "meter", *out).json["verdict"]


def test_it_replaces_only_a_report(trained, tmp_path, refused):
    (mine := tmp_path / "index.html").write_text("mine")
    assert "--force" in refused("report", trained["run"], "--out", mine)
    assert "holds no run" in refused("report", tmp_path, "--out", tmp_path / "a.html")
    assert [path.name for path in tmp_path.iterdir()] == ["index.html"]
