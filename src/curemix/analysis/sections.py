"""The findings in reading order. The terminal, the page and JSON all show these same words."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from curemix.analysis.findings import Findings
from curemix.display import Block
from curemix.model.sentences import cure_sentences, data_sentences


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


def _answer(found: Findings) -> Iterator[Block]:
    yield from [found.diagnosis.verdict] if found.diagnosis else []
    yield " ".join(cure_sentences(found.model))


_WRITERS: dict[str, tuple[str, Callable[[Findings], Iterable[Block]]]] = {
    "answer": ("The answer", _answer),
    "data": ("The data", lambda found: data_sentences(found.model)),
    "comparison": ("Models compared", lambda f: f.comparison.blocks() if f.comparison else ()),
    "coefficients": ("Coefficients", lambda found: [found.coefficients]),
    "drivers": ("What drives cure", lambda f: f.importance.blocks() if f.importance else ()),
    "checks": ("Checks", lambda f: f.diagnosis.blocks() if f.diagnosis else ()),
    "failures": ("What could not be done", lambda found: found.failures.values()),
}


def write_sections(found: Findings) -> tuple[Section, ...]:
    written = (Section(key, title, tuple(write(found))) for key, (title, write) in _WRITERS.items())
    return tuple(section for section in written if section.blocks)
