"""The findings in reading order. The terminal, the page and JSON all show these same words."""

from collections.abc import Callable, Iterable, Iterator, Mapping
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
    written = {key: (title, write(found)) for key, (title, write) in _WRITERS.items()}
    return as_sections(written, spell)


def as_sections(
    written: Mapping[str, tuple[str, Iterable[Block]]], spell: Callable[[str], str]
) -> tuple[Section, ...]:
    """A section for each key's title and blocks, unless it has nothing to say."""

    def spelled(block: Block) -> Block:
        return spell(block) if isinstance(block, str) else block

    sections = (
        Section(key, title, tuple(map(spelled, blocks))) for key, (title, blocks) in written.items()
    )
    return tuple(section for section in sections if section.blocks)


def memo_blocks(sections: Iterable[Section]) -> Iterator[Block]:
    for section in sections:
        yield section.title.upper()
        yield from section.blocks
