"""The HTML report, in a real browser."""

import itertools
import os
import re
import shutil
import subprocess
from dataclasses import replace

import pytest

from tuner import Floor, MatMul, Table
from tuner.device.capabilities import Capabilities
from tuner.measure.outcome import Measurement, Outcome, Timing
from tuner.measure.peaks import Peaks
from tuner.measure.work import Arithmetic, Work
from tuner.ops.core.family import complete, default_config
from tuner.report.analysis import best_by_pair, importances, leading_family
from tuner.report.page import report_page
from tuner.report.roofline import Product, roofline
from tuner.search.journal import Journal, Trial
from tuner.table.entry import Entry
from tuner.workloads import Workload

MARKUP = "</script><script>console.error(1)</script><a href=x>link</a>"
DEVICE = Capabilities(MARKUP, driver="1")
PRODUCT = MatMul(100, 100, 100)


def config(family="direct", **values):
    return complete({"family": family, **values}, PRODUCT)


TIMES = {config(m0=m0, n0=n0, k0=k0): 8000 / n0**2 / m0 for m0, n0, k0 in itertools.product((1, 2, 4), repeat=3)}
ENTRIES = (
    Entry(PRODUCT, config(m0=4, n0=4), 125, 500, driver="1"),
    Entry(Floor(10**6), default_config(Floor(10**6), DEVICE), 100, None, driver="1"),
)


@pytest.fixture
def table(tmp_path):
    Table(DEVICE, {entry.problem: entry for entry in ENTRIES}).save(tmp_path / "t.json")


def opened(page):
    """The document after its scripts have run, and what they wrote to the console. No host can be reached."""
    browser = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not browser:
        (pytest.fail if "CI" in os.environ else pytest.skip)("needs Chromium")
    options = ("--headless", "--no-sandbox", "--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND")
    profile = f"--user-data-dir={page.parent / 'profile'}"
    command = (browser, *options, profile, "--enable-logging=stderr", "--dump-dom", page.as_uri())
    done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120)
    body = done.stdout.partition("<body>")[2].partition("<script>")[0]
    return body, [line for line in done.stderr.splitlines() if "CONSOLE" in line]


def test_every_chart_is_drawn_offline_and_names_and_logs_stay_text(cltune, table, tmp_path):
    with Journal(tmp_path / "t.journal.sqlite") as journal:
        for setting, time_us in TIMES.items():
            journal.add(DEVICE, Trial(PRODUCT, setting, Measurement(Outcome.OK, Timing(time_us)), "f"))
        failed = Measurement(Outcome.BUILD_ERROR, message=f"the log\nits second line {MARKUP}")
        journal.add(DEVICE, Trial(PRODUCT, config(m0=9), failed, "f"))
    (tmp_path / "w.csv").write_text(f"name,m,n,k,count\n<a href=x>fc</a>,100,100,100,8\n{MARKUP},1,2,3,1\n")
    cltune("report", "t.json", "--for", "w.csv", "-o", "r.html")

    body, console = opened(tmp_path / "r.html")
    assert console == []
    marks = {"roofline": "trace scatter", "gains": "trace bars", "progress": "trace scatter"}
    marks |= {"parameters": "trace bars", "heat": "hm"}
    drawn = dict(zip(marks, re.split(f'<div id="(?:{"|".join(marks)})"', body)[1:], strict=True))
    assert [name for name, mark in marks.items() if f'class="{mark}' not in drawn[name]] == []
    assert "&lt;a href=x&gt;fc" in drawn["gains"]
    assert not re.search("<a [^>]*href", body)
    assert "build_error: 1" in body
    assert "its second line &lt;/script&gt;" in body
    assert "<b>4 ms</b>with the defaults" in body


def test_without_a_journal_the_report_says_what_is_missing(cltune, table, tmp_path):
    assert "no journal" in cltune("report", "t.json").stderr
    body, console = opened(tmp_path / "t.html")
    assert console == []
    assert "missing from this report" in body
    assert body.count("js-plotly-plot") == 2
    assert not (tmp_path / "t.journal.sqlite").exists()


def test_a_models_report_shows_what_was_left_out_and_the_scatter():
    workload, entry = Workload(), replace(ENTRIES[0], default_time_us=130)
    workload.add(PRODUCT)
    workload.leave_out("Mystery", "cltune has no such operator", "<node>")
    trial = Trial(PRODUCT, entry.config, Measurement(Outcome.OK, Timing(125, 0.073)), "f")
    body = report_page(Table(DEVICE, {PRODUCT: entry}), {PRODUCT: [trial]}, workload).partition("<script>")[0]
    assert re.search("(?s)Left out.*Mystery.*no such operator.*&lt;node&gt;", body)
    assert re.search("(?s)7.3%</b>scatter.*\u00b17.3%.*within the scatter", body)


def test_parameters_are_ranked_by_their_effect_and_an_idle_one_has_none():
    shares = importances(TIMES)
    assert list(shares) == ["n0", "m0", "k0"]
    assert shares["k0"] == 0


def test_a_cell_of_the_heat_map_is_the_best_over_the_other_parameters():
    assert best_by_pair(TIMES, "n0", "k0")[2, 1] == 8000 / 4 / 4


def test_one_lucky_trial_of_another_family_does_not_hide_the_parameters():
    assert leading_family(TIMES | {config("tiled"): 1.0}) == TIMES


def test_the_roof_is_the_devices_peak_and_without_it_the_best_entry():
    rate, bandwidth = 50_000, 10_000
    product = Product("", Work(8000, 1000, (arithmetic := Arithmetic("float32"),)), 2, 4)
    roof, default, tuned = roofline([product], Peaks(bandwidth, {arithmetic: rate}))["data"]
    assert (roof["x"][1], roof["y"]) == (5, [25, 50, 50])
    assert (tuned["x"], tuned["y"], default["y"]) == ((8,), (4,), (2,))
    assert max(roofline([product], None)["data"][0]["y"]) == 4
