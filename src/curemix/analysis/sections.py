"""The findings in reading order. The terminal, the page and JSON all show these same words."""

from collections.abc import Callable
from dataclasses import dataclass

from curemix.analysis.findings import Findings
from curemix.analysis.wording import checks, effects, models, opening
from curemix.display import Block


@dataclass(frozen=True)
class Section:
    """One part of the memo.

    Attributes
    ----------
    key
        One of ``answer``, ``data``, ``treatment``, ``comparison``, ``coefficients``, ``drivers``,
        ``checks`` and ``failures``. A section with nothing to say is absent.
    blocks
        Paragraphs and tables. The lines of a paragraph that start with "- " make a list, and a
        paragraph that starts with "Warning: " is one.
    """

    key: str
    title: str
    blocks: tuple[Block, ...]


_WRITERS = {
    "answer": ("The answer", opening.answer),
    "data": ("The data", opening.data),
    "treatment": ("The treatment", effects.treatment),
    "comparison": ("Models compared", models.comparison),
    "coefficients": ("Coefficients", effects.coefficients),
    "drivers": ("What drives cure and timing", effects.drivers),
    "checks": ("Checks", checks.checks),
    "failures": ("What could not be done", checks.failures),
}


def write_sections(found: Findings, spell: Callable[[str], str]) -> tuple[Section, ...]:
    def spelled(block: Block) -> Block:
        return spell(block) if isinstance(block, str) else block

    written = (
        Section(key, title, tuple(map(spelled, write(found))))
        for key, (title, write) in _WRITERS.items()
    )
    return tuple(section for section in written if section.blocks)
