"""The diagnosis of each of several competing events."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from curemix.competing.summary import lifetime_blocks
from curemix.display import Block, Printable
from curemix.errors import unknown
from curemix.model.competing_curves import CompetingCurves

if TYPE_CHECKING:
    from curemix.diagnosis.result import Diagnosis


@dataclass(frozen=True, repr=False, eq=False)
class CauseDiagnoses(Printable):
    """What `curemix.diagnose` returns for competing events. ``result["relapse"]`` is one cause's.

    Attributes
    ----------
    causes
        The `Diagnosis` of each event that has a cure fraction, which is a net one.
    """

    causes: "Mapping[Any, Diagnosis]"
    curves: CompetingCurves

    @property
    def identified(self) -> bool:
        """Whether every cause's net cure fraction is."""
        return all(one.identified for one in self.causes.values())

    @property
    def verdict(self) -> str:
        each = self.causes.items()
        return "\n".join(f"For {event}, net of the other events: {d.verdict}" for event, d in each)

    def __getitem__(self, event: Any) -> "Diagnosis":
        if event not in self.causes:
            raise unknown("event with a cure fraction", event, self.causes)
        return self.causes[event]

    def blocks(self) -> Iterator[Block]:
        yield from lifetime_blocks(self.curves)
        for event, one in self.causes.items():
            yield f"THE NET CURE OF {event}"
            yield from one.blocks()
