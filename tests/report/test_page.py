import copy
import html
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import matplotlib
import numpy as np
import pytest
from report.browser import chromium

import curemix as cm
from curemix.report import page

SCRIPT, SUM, CALL = "<script>alert(1)</script>", "=1+1", "__import__('os')"
LONG = "a_name_with_no_space_" * 8


@pytest.fixture(scope="module")
def rows():
    rows = cm.simulate(1, 400, 0)
    kinds = np.array([SCRIPT, SUM, "$a$ & $b$"])[np.digitize(rows["z2"], [-0.4, 0.4])]
    return rows.assign(**{CALL: kinds, SCRIPT: rows["z1"], LONG: rows.index % 2})


@pytest.fixture(scope="module")
def found(rows):
    options = {"covariates": [SCRIPT, LONG], "treatment": CALL, "learners": [], "cv": 2}
    found = cm.analyze(rows, time="time", event="event", **options)
    return replace(found, source=f"{SCRIPT}.csv", command=f"curemix analyze '{SCRIPT}.csv'")


@pytest.fixture(scope="module")
def written(found, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    cm.write_report(found, path)
    return path


@pytest.fixture(scope="module")
def text(written):
    return written.read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def plain(rows):
    return cm.analyze(rows, time="time", event="event", cv=2)


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    if os.name != "posix" or not (program := shutil.which("chromium")):
        pytest.skip("no chromium on PATH")
    with chromium(program, tmp_path_factory.mktemp("profile")) as tab:
        yield tab


def test_every_sentence_of_the_analysis_is_on_the_page_in_order(found, text):
    shown, place = html.unescape(text), 0
    blocks = [b for s in found.sections for b in (s.title, *s.blocks) if isinstance(b, str)]
    for line in "\n".join([*blocks, found.command, found.versions["numpy"]]).split("\n"):
        place = shown.index(line.removeprefix("- "), place)
    assert shown.index(f"{found.cure.fraction:.1%}") < shown.index("<svg")
    assert "could not be drawn" not in shown


def test_a_figure_takes_the_place_of_the_table_that_it_draws(text):
    assert len(re.findall(r"</details>\s*<figure", text)) == 4


def test_ids_are_unique_and_every_reference_finds_one(text):
    ids = re.findall(r' id="([^"]*)"', text)
    assert len(ids) == len(set(ids))
    assert set() < set(re.findall(r'(?:href="|url\()#([^")]*)', text)) <= set(ids)
    assert "://" not in text


def test_no_subject_is_listed(rows, text):
    values = rows[["time", "z1"]].to_numpy().ravel()
    assert not [value for value in values if f"{value:.7f}"[:-1] in text and value % 1 > 1e-3]


def test_a_failed_fit_is_not_called_supported(plain):
    model = copy.copy(plain.model)
    model._state = replace(model._state, fit=replace(model._fitted.fit, converged=False))
    shown = page.render(replace(plain, model=model))
    assert "Supported by the data" not in shown
    assert re.search(r"<text[^>]*>The fit did not converge", shown)


def test_the_users_style_neither_shows_nor_changes(plain):
    with matplotlib.rc_context({"text.color": "#123456", "svg.fonttype": "path"}):
        shown = page.render(plain)
        assert matplotlib.rcParams["svg.fonttype"] == "path"
    assert shown == page.render(plain)


def test_a_failure_leaves_the_old_report(plain, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    (path := tmp_path / "report.html").write_text("old")
    monkeypatch.setattr(page, "inline_svg", interrupt)
    with pytest.raises(KeyboardInterrupt):
        cm.write_report(plain, path)
    assert [one.read_text() for one in tmp_path.iterdir()] == ["old"]


def test_a_fresh_process_finds_the_plots_and_never_loads_pyplot():
    code = (
        "import sys, curemix as cm; cm.plot.forest; from curemix.report.page import inline_svg;"
        "rows = cm.simulate(1, 50, 0); outcome = dict(time='time', event='event');"
        "draw = lambda ax: cm.plot.kaplan_meier(None, rows, ax=ax, **outcome);"
        "inline_svg(draw, (4, 4), 'a', '');"
        "assert 'matplotlib.pyplot' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_browser_asks_for_nothing_and_shows_names_as_text(tab, written):
    tab.open(written, 1100)
    asked = {event["request"]["url"] for event in tab.seen("Network.requestWillBeSent")}
    assert asked - {"data:,"} == {written.as_uri()}
    assert not tab.seen("Log.entryAdded")
    assert tab.evaluate("document.querySelectorAll('script, svg:not([aria-label])').length") == 0
    assert tab.evaluate("document.title") == f"Cure analysis: {SCRIPT}.csv"
    labels = tab.evaluate("[...document.querySelectorAll('svg text')].map(t => t.textContent)")
    assert {SCRIPT, SUM, CALL, "$a$ & $b$"} <= set(labels)


def test_a_phone_needs_no_sideways_scroll_and_can_read_the_figures(tab, written):
    tab.open(written, 390)
    assert tab.evaluate("document.documentElement.scrollWidth") == 390
    sizes = tab.evaluate(
        """[...document.querySelectorAll('svg text')].filter(t => t.getBBox().width).map(t => {
            const scale = t.ownerSVGElement.getScreenCTM().a;
            return scale * parseFloat(getComputedStyle(t).fontSize)})"""
    )
    assert min(sizes) >= 10
