"""The manual's examples work as printed.

A page's ``python`` blocks, and the ``curemix`` lines of its ``sh`` blocks, run in order in an empty
folder. A command in a ``shell`` block is too slow for that, and is only parsed.
"""

import re
import shlex
import shutil
import sys
from pathlib import Path
from types import ModuleType

import matplotlib.pyplot as plt
import pytest
from typer.main import get_command
from typer.testing import CliRunner

import curemix as cm
from curemix.cli.app import app
from curemix.validation import candidates

ROOT = Path(__file__).resolve().parents[1]
README, DOCS = ROOT / "README.md", ROOT / "docs"
PAGES = [README, *sorted(DOCS.glob("*.md"))]
# These also name the options of scripts.
BENCHMARK_PAGES = ("speed", "study")
COMMANDS = get_command(app).commands
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def command_lines(block):
    lines = (shlex.split(line, comments=True) for line in block.replace("\\\n", "").splitlines())
    return [words[1:] for words in lines if words[:1] == ["curemix"]]


@pytest.fixture
def script(tmp_path, monkeypatch):
    """The namespace of a new script in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    # The whole set of 60 has a test of its own.
    monkeypatch.setattr(candidates, "STANDARD_FAMILIES", ("lognormal", "spline-odds-1"))
    # A dataclass looks up the module that defines it.
    monkeypatch.setitem(sys.modules, "example", module := ModuleType("example"))
    plt.switch_backend("agg")
    yield vars(module)
    plt.close("all")


def run(page, script, languages=("python",)):
    text = page.read_text(encoding="utf-8")
    for block in BLOCK.finditer(text):
        language, code = block.groups()
        if language in languages:
            # Blank lines in front, so that a traceback gives the page's own line.
            padding = "\n" * text.count("\n", 0, block.start(2))
            exec(compile(padding + code, page, "exec"), script)
            continue
        for words in command_lines(code):
            if language == "sh":
                result = CliRunner().invoke(app, words, catch_exceptions=False)
                assert result.exit_code == 0, result.output
            else:
                COMMANDS[words[0]].make_context(words[0], words[1:])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_examples_run(page, script):
    run(page, script)


def test_the_readme_shows_what_its_example_prints(script, capsys):
    run(README, script)
    shown = dict(BLOCK.findall(README.read_text(encoding="utf-8")))["text"]
    assert capsys.readouterr().out.startswith(shown.removesuffix("…\n"))


def test_examples_on_the_data_of_r_packages_agree_with_r(script, shared):
    for name in ("colondc.csv", "dk_rates.csv", "episodes.csv"):
        shutil.copy(shared / name, name)
    run(DOCS / "from-r.md", script, languages=("python", "py"))


def test_the_guide_to_a_submission_runs_on_the_uk_life_table(script, shared, monkeypatch):
    families = "lognormal", "loglogistic", "spline-odds-2"
    monkeypatch.setattr(candidates, "STANDARD_FAMILIES", families)
    shutil.copy(shared / "life_tables" / "ons_uk.xlsx", "ons_uk.xlsx")
    run(DOCS / "extrapolation.md", script, languages=("python", "py"))


def prose(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def test_options_in_the_text_exist():
    options = [option for command in COMMANDS.values() for option in command.params]
    real = {flag for option in options for flag in (*option.opts, *option.secondary_opts)}
    for page in PAGES:
        named = set(re.findall(r"`(--[a-z-]+)", prose(page)))
        assert named - real <= {"--help"} or page.stem in BENCHMARK_PAGES, page.name


def test_the_reference_has_every_public_name():
    listed = re.findall(r"^::: curemix\.(\w+)", prose(DOCS / "reference.md"), re.MULTILINE)
    assert set(listed) >= set(cm.__all__)


def test_names_in_the_text_exist():
    for page in PAGES:
        for name in re.findall(r"`cm\.([\w.]+)", prose(page)):
            found = cm
            for part in name.split("."):
                assert hasattr(found, part), f"{page.name}: cm.{name}"
                found = getattr(found, part)


def test_the_readme_links_to_every_page():
    links = set(re.findall(r"\]\(([^)#]+)", prose(README)))
    assert all((ROOT / link).exists() for link in links)
    assert links >= {f"docs/{page.name}" for page in PAGES[1:] if page.stem != "index"}
